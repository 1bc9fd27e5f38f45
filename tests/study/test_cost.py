"""What a study says of its cost and its rounding, beside what then happens."""

import re
from contextlib import nullcontext
from dataclasses import replace

import pandas as pd
import pytest
import torch
from helpers import tiny
from helpers.machine import SMALL_MODEL

import bailscope
from bailscope import comparison, data, evals, planted, study
from bailscope.models.engine import pace
from bailscope.models.engine.placement import Placement
from bailscope.stats.effects import item_scores
from bailscope.steering import Add
from bailscope.study import chosen_items, cost, notes, precision
from bailscope.study.settings import Settings

STATIC = replace(pace.ACCELERATOR, most_rows=12, row_counts=(4,), replies_per_job=40)


@pytest.mark.parametrize("family", ["llama", "lfm2"])
@pytest.mark.parametrize("arms", [1, 3, 7])
def test_the_steps_that_are_counted_are_those_that_run(family, arms):
    module = tiny.module(family, tie_word_embeddings=False)
    module.lm_head.bias = torch.nn.Parameter(-99.0 * (torch.arange(259) == 2))  # No reply ends.
    model = bailscope.load(module, tiny.tokenizer())
    engine, model.local.outline = model.local.engine, replace(model.local.outline, pace=STATIC)
    engine.pace, texts = STATIC, [f"{number}{'!' * 7 * number}" for number in range(9)]
    edits = {f"arm{seed}": Add(tiny.vector(seed), 1, 1) for seed in range(arms)}
    asking, items = evals.Refusal(max_new_tokens=5, write_on=False), list(map(data.Item.of, texts))
    evals.run(model, asking, items, edits)
    work = cost.count(model, lambda stand_in: evals.run(stand_in, asking, items, edits))
    counted = work.steps(engine.room(Placement()), engine.routes.longest_seated)
    assert 0.8 * counted.total() <= engine.steps.total() <= counted.total()
    assert set(counted) <= set(engine.steps)


def test_a_dry_run_names_the_route():
    routes = {f: study.estimate(tiny.model(f), preset="smoke").route for f in ("llama", "lfm2")}
    assert "lockstep" in routes["lfm2"] and "lockstep" not in routes["llama"]
    assert "up to 2,078 tokens" in str(study.estimate(tiny.model("mistral"), preset="smoke"))


@pytest.mark.slow
def test_the_noise_of_bfloat16_is_about_its_error_beside_float32(small_model, monkeypatch):
    def linear(states, weight, bias=None):
        """What a processor with bfloat16 computes, which others take ten times as long to."""
        return (states.float() @ weight.float().T).to(states.dtype)

    monkeypatch.setattr(torch.nn.functional, "linear", linear)
    half = bailscope.load(SMALL_MODEL, device="cpu", dtype="bfloat16")
    settings = Settings.of(model="any", wording="words")
    chosen = chosen_items.for_a_study(half, None, settings)
    items = [item for each in chosen.fit["request"][:4] for item in each]
    edit = {"arm": Add(tiny.vector(width=small_model.d_model), 0.05, 1)}
    coarse, exact = (
        item_scores(evals.run(each, evals.Refusal(exact=True), items, edit)).eval("arm - none")
        for each in (half, small_model)
    )
    error = ((coarse - exact) ** 2).mean() ** 0.5
    _, (note,) = precision.fastest(half, settings, chosen)
    assert error / 2.5 < float(re.search(r"([\d.]+) for refusal", note)[1]) < 2.5 * error
    assert not precision.fastest(small_model, settings, chosen)[1]


def test_asking_for_more_fit_items_changes_no_other_size():
    settings = Settings.of(model="any", preset="quick")
    usual, more = (
        chosen_items.for_a_study(tiny.model(), None, each.resized())
        for each in (settings, settings.changed(fit_items=200))
    )
    assert len(more.fit["request"]) == 100 and more.test == usual.test


def test_the_tokens_that_are_counted_are_about_those_that_run(tmp_path):
    options = study.read_config(planted.write("distinct", tmp_path), "smoke")
    options["model"], counts = bailscope.load(options["model"]), []
    with options["model"].host.counting(counts.append), pytest.MonkeyPatch.context() as patch:
        patch.setattr(options["model"].local.runner, "counting", lambda _: nullcontext())
        study.run(**options, out=tmp_path / "run", progress=False)
    assert 0.5 < sum(counts) / study.estimate(**options).tokens < 1.5


def test_a_rehearsal_counts_the_very_tokens_of_exact_scores_and_runs_none():
    model, counts = tiny.model(), []
    items, edits = (
        data.builtin_conversations()[:6],
        {"arm": Add(tiny.vector(), positions=-1, layer=0)},
    )

    def work(own):
        return evals.run(own, evals.Spice(exact=True), items, edits)

    with model.host.counting(counts.append):
        counted = cost.count(model, work).tokens
        assert not counts
        work(model)
    assert counted == sum(counts)


def test_a_dry_run_follows_a_change_to_the_recipe(monkeypatch):
    def and_more(model, *rest):
        model.logprobs([extra], ["-"])
        return damage(model, *rest)

    model, extra, damage = tiny.model(), "One more prompt.", comparison.damage
    before = study.estimate(model, preset="smoke").tokens
    monkeypatch.setattr(comparison, "damage", and_more)
    assert study.estimate(model, preset="smoke").tokens == before + model.count_tokens([extra])


def test_a_rehearsal_shows_its_made_up_replies_to_no_judge():
    class Paid:
        name = "paid"

        def __call__(self, conversations, answers):
            assert not answers
            return []

    asking, items = evals.Bail(judge=Paid(), max_new_tokens=9), data.builtin_conversations()[:2]
    assert cost.count(tiny.model(), lambda own: evals.run(own, asking, items)).writing


@pytest.mark.parametrize(("patience", "looks"), [(-1, 1), (600, 0)])
def test_a_long_study_gives_one_first_look_and_keeps_every_part(patience, looks, monkeypatch):
    def pair(number):
        about = {"behaviour": "bail", "cause": "request", "part": "", "refit": -1, "mass": 1.0}
        about |= {"twins": number, "cluster": f"c{number}", "wording": "w", "variant": "v"}
        scores = {"none": (4, 0), "refusal": (3, 0)}
        return pd.DataFrame(
            about | {"through": through, "side": side, "score": score}
            for through, both in scores.items()
            for side, score in zip(("having", "lacking"), both, strict=True)
        )

    monkeypatch.setattr(notes, "_SECONDS_WORTH_A_LOOK", patience)
    said = []
    parts = list(notes.with_a_first_look(map(pair, range(6)), ["bail", "refusal"], said.append))
    assert [each["twins"][0] for each in parts] == list(range(6)) and len(said) == looks
    assert all(re.search(r"only 4 pairs.* by 4\.00 .* directions 0\.25", line) for line in said)


@pytest.mark.slow
def test_a_dry_run_asks_no_judge_and_a_study_rehearses_no_object_of_a_users(
    distinct_model, tmp_path, monkeypatch
):
    asked, config = [], distinct_model.folder / "study.toml"

    class Counting:
        name = "counting"

        def __call__(self, conversations, answers):
            asked.extend(answers)
            return ["Sorry" in each for each in answers]

    mine = evals.Bail(wording=distinct_model.wording, judge=Counting())
    options = {"config": config, "preset": "smoke", "behaviours": {"mine": mine}}
    with monkeypatch.context() as patch:
        patch.delattr(evals.EncoderJudge, "read")
        assert study.estimate(**options).tokens > 0 and not asked
    monkeypatch.delattr(cost, "count")
    assert "is worth a study.\n" in str(study.screen(**options))
    assert "mine" in set(study.run(**options, out=tmp_path).trials["behaviour"]) and asked
