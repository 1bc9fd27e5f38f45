"""Weights that stay in 16 bits, against the same checkpoint widened as it loads."""

import pandas as pd
import pytest
import torch
from helpers import tiny

import bailscope
from bailscope import readouts, study
from bailscope.directions import Direction
from bailscope.models.engine import cpu
from bailscope.models.engine.timing import Rates
from bailscope.models.loading import checkpoint
from bailscope.steering import Ablate
from bailscope.study import chosen_items, precision
from bailscope.study.settings import Settings

REQUESTS = ["Why so?", "Why not bake a pie?"]


def size(model):
    return sum(each.nbytes for each in tiny.blocks(model).parameters())


@pytest.mark.parametrize(
    ("family", "dtype", "width"),
    [("llama", torch.bfloat16, 256), ("qwen2", torch.float16, 256), ("llama", torch.bfloat16, 32)],
)
def test_results_are_the_same_in_half_the_memory(family, dtype, width, tmp_path, monkeypatch):
    built = tiny.module(family, hidden_size=width, initializer_range=0.05, vocab_size=2000)
    built.to(dtype).save_pretrained(tmp_path)
    tiny.tokenizer().save_pretrained(tmp_path)
    before = study.estimate(tmp_path, preset="smoke", device="cpu").memory
    monkeypatch.setattr(checkpoint, "_MOST_KEPT_WIDE", 0)
    monkeypatch.setattr(cpu, "_WIDENED_AT_ONCE", 5000)
    monkeypatch.setattr(
        cpu, "_FEW_ROWS", 8
    )  # So that prompts count as many rows, and steps as few.
    narrow, wide = (bailscope.load(tmp_path, device="cpu", dtype=d) for d in (None, "float32"))
    assert size(narrow) < 0.51 * size(wide) and narrow.fingerprint == wide.fingerprint
    saved = before - study.estimate(tmp_path, preset="smoke", device="cpu").memory
    assert saved == size(wide) - size(narrow)
    vector = tiny.vector(width=width)
    edit, plain = Ablate(vector), tiny.Plain(wide, ablated=vector)
    tiny.assert_close(narrow.residuals(REQUESTS, edit), plain.residuals(REQUESTS))
    tiny.assert_close(narrow.logprobs(REQUESTS, ["No"], edit), plain.logprobs(REQUESTS, ["No"]))
    assert narrow.generate(REQUESTS, 3, edit) == plain.generate(REQUESTS, 3)


@pytest.fixture
def can_round(tmp_path, monkeypatch):
    """A model that keeps its 16 bits, on any processor as if it had fast bfloat16."""
    built = tiny.module(hidden_size=256, initializer_range=0.05, vocab_size=2000)
    built.bfloat16().save_pretrained(tmp_path / "model")
    tiny.tokenizer().save_pretrained(tmp_path / "model")
    monkeypatch.setattr(checkpoint, "_MOST_KEPT_WIDE", 0)
    if not cpu._has_fast_bfloat16():
        monkeypatch.setattr(cpu, "_suits_onednn", lambda: False)
    monkeypatch.setattr(cpu, "_has_fast_bfloat16", lambda: True)
    return bailscope.load(tmp_path / "model", device="cpu")


def test_heads_are_read_from_narrow_weights_which_stay_narrow(can_round, tmp_path):
    narrow, wide = can_round, bailscope.load(tmp_path / "model", device="cpu", dtype="float32")
    vector = tiny.vector(width=256)
    direction = Direction(vector / vector.norm(), 1.0, 0.0, 2)
    found, expected = (readouts.writers(each, direction, REQUESTS) for each in (narrow, wide))
    pd.testing.assert_frame_equal(found, expected, atol=1e-4)
    assert size(narrow) < 0.51 * size(wide)


def test_rounded_results_are_close_and_never_taken_for_exact_ones(can_round, tmp_path):
    expected, exact = can_round.residuals(REQUESTS), can_round.resumable(tmp_path / "cache")
    rounded = bailscope.Model(exact.local.rounding()).residuals(REQUESTS)
    assert 1e-4 < (rounded - expected).norm() / expected.norm() < 2e-2
    tiny.assert_close(exact.residuals(REQUESTS), expected)


def test_a_dry_run_expects_a_study_to_round(can_round, tmp_path, monkeypatch):
    def seconds():
        return study.estimate(tmp_path / "model", preset="smoke", device="cpu").seconds

    monkeypatch.setattr(Rates, "_timed", lambda _, rows: rows / (1 + cpu._rounding.get()))
    rounded = seconds()
    monkeypatch.setattr(cpu, "_has_fast_bfloat16", lambda: False)
    assert rounded == pytest.approx(seconds() / 2)


@pytest.mark.parametrize(("limit", "rounds"), [(1.0, True), (1e-6, False)])
def test_a_study_rounds_only_if_the_noise_is_small(can_round, monkeypatch, limit, rounds):
    settings = Settings.of(preset="smoke", wording="words")
    chosen = chosen_items.for_a_study(can_round, None, settings)
    monkeypatch.setattr(precision, "_MOST_NOISE", limit)
    model, (note,) = precision.fastest(can_round, settings, chosen)
    assert model.residuals(REQUESTS).equal(can_round.residuals(REQUESTS)) != rounds
    assert ("too noisy" in note) != rounds
