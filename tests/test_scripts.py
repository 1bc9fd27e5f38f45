"""What a script passes either does what was meant or raises, and nothing stale is recalled."""

import json
import shutil
from inspect import unwrap

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import tiny
from hypothesis import given, settings
from hypothesis import strategies as st

import bailscope
from bailscope import BailscopeError, activations, data, directions, evals, probes, steering, study
from bailscope.evals.measuring import identity
from bailscope.models.engine import weights

TEXTS = [f"{number} and {number}?" for number in range(8)]
ITEMS = [data.Item.of(text, cluster=number // 2) for number, text in enumerate(TEXTS)]
LABELS = np.arange(8) % 2
HOLDERS = [tuple, iter, lambda each: pd.Series(each, range(50, 50 + len(each)), dtype=object)]


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.mark.parametrize("hold", HOLDERS)
def test_any_sequence_gives_what_a_list_does(model, hold):
    def results(hold):
        return (
            model.logprobs(hold(TEXTS), hold(["a", "b"])).tolist(),
            model.residuals(hold(TEXTS), layers=hold([1, 2.0])).tolist(),
            model.generate(hold(TEXTS), 2),
            directions.fit(model, hold(ITEMS[:4]), hold(TEXTS[4:]), layer=1).vector.tolist(),
            evals.run(model, evals.Refusal(exact=True), hold(ITEMS))["score"].tolist(),
            data.split(hold(ITEMS)),
        )

    assert results(hold) == results(list)


@pytest.mark.parametrize(
    "wrong",
    [
        pd.DataFrame({"prompt": TEXTS}),
        "Hi",
        {"role": "user", "content": "Hi"},
        set(TEXTS),
        ["\ud83d"],
    ],
)
def test_what_would_be_misread_is_refused(model, wrong, tmp_path):
    for call in (
        model.residuals,
        model.generate,
        model.count_tokens,
        data.split,
        lambda each: unwrap(directions.fit)(model, each, TEXTS, layer=1),
        lambda each: activations.capture(model, each, tmp_path),
        lambda each: evals.run(model, evals.Refusal(), each),
    ):
        with pytest.raises(BailscopeError):
            call(wrong)


def test_a_missing_value_is_no_conversation(model):
    with pytest.raises(BailscopeError, match="string or a list"):
        model.residuals(pd.Series(["Hi", np.nan]))


@settings(max_examples=10)
@given(st.floats(0, 3).filter(lambda each: each % 1) | st.just(float("nan")))
def test_a_layer_or_a_count_is_never_rounded(model, number):
    """Users do not have the checks of annotations that these tests run under."""
    for call in (
        lambda: model.residuals(["a"], layers=[number]),
        lambda: unwrap(directions.fit)(model, ["a"], ["b"], layer=number),
        lambda: unwrap(directions.from_residuals)(torch.eye(8), LABELS, layer=number),
        lambda: model.generate(["a"], number),
        lambda: data.sample(ITEMS, number),
    ):
        with pytest.raises(BailscopeError, match="whole number"):
            call()


def test_residuals_or_clusters_that_are_not_numbers_are_refused(model):
    states = model.residuals(TEXTS)
    with pytest.raises(BailscopeError, match="cluster is missing"):
        probes.by_layer(states, LABELS, [0, 0, 1, 1, 2, 2, np.nan, np.nan])
    states[3] = torch.nan
    for call in (
        lambda: probes.by_layer(states, LABELS, range(8)),
        lambda: probes.fit(states[:, 1], LABELS),
        lambda: directions.from_residuals(states[:, 1], LABELS, layer=1),
    ):
        with pytest.raises(BailscopeError, match="row 3"):
            call()


def test_a_direction_from_stored_activations_keeps_where_they_came_from(model, tmp_path):
    activations.capture(model, ITEMS, tmp_path, position="user_end")
    stored = activations.load(tmp_path)[np.arange(6)]
    for each in stored, stored.at(2):
        found = directions.from_residuals(each, LABELS[:6], layer=2)
        assert (found.model, found.position) == (model.fingerprint, "user_end")
        assert found.clusters == ("0", "1", "2")
    with pytest.raises(BailscopeError, match="was fitted on"):
        evals.run(model, evals.Refusal(), ITEMS, steering.Ablate(found))
    assert probes.fit(stored.at(2), LABELS[:6]).layer == 2
    with pytest.raises(BailscopeError, match="of layer 2"):
        directions.from_residuals(stored.at(2), LABELS[:6], layer=1)


@pytest.mark.fault("stale results")
@settings(max_examples=10)
@given(st.integers(0, 99), st.integers(0, 10**6), st.integers(1, 31))
def test_swapping_any_two_weights_changes_the_key(model, which, place, apart):
    backend, every = model.local.engine.network.backend, list(model.module.parameters())
    flat, before = every[which % len(every)].data.view(-1), weights.checksum(backend)
    pair = [place % len(flat), (place + apart) % len(flat)]
    flat[pair] = flat[pair[::-1]]
    after, differ = weights.checksum(backend), flat[pair[0]] != flat[pair[1]]
    flat[pair] = flat[pair[::-1]]
    assert (after != before) == differ and weights.checksum(backend) == before


class Adapted(torch.nn.Module):
    """It acts only on long prompts, so that no short probe of the logits can tell."""

    def __init__(self, base):
        super().__init__()
        self.base, self.disabled = base, False

    def forward(self, states):
        return self.base(states) * (1 if self.disabled or states.shape[1] < 9 else 3)


@pytest.mark.fault("stale results")
def test_turning_an_adapter_off_is_noticed_even_by_a_model_that_is_already_resumable(tmp_path):
    module = tiny.module()
    adapter = module.model.layers[1].mlp = Adapted(module.model.layers[1].mlp)
    model = bailscope.load(module, tiny.tokenizer())
    kept = model.resumable(tmp_path)
    before = kept.logprobs(TEXTS, ["a"])
    adapter.disabled = True
    for each in kept, model.resumable(tmp_path):
        assert torch.equal(each.logprobs(TEXTS, ["a"]), model.logprobs(TEXTS, ["a"]))
    assert not torch.allclose(kept.logprobs(TEXTS, ["a"]), before)


@pytest.mark.fault("stale results")
def test_a_plan_covers_the_weights_of_a_judge_and_of_a_replys_author():
    for make in lambda m: evals.Refusal(judge=evals.ChatJudge(m)), lambda m: evals.Bail(reply=m):
        first, again, other = (identity(make(tiny.model(seed=seed))) for seed in (0, 0, 1))
        assert first == again != other


def test_a_users_files_in_the_out_folder_are_never_moved_or_written_over(model, tmp_path):
    mine = tmp_path / "directions/refusal.safetensors"
    directions.fit(model, ["a"], ["b"], layer=1).save(mine)
    for seed in 0, 1:
        behaviour = evals.Refusal(exact=True, seed=seed)
        study.evaluate(behaviour, model, items=ITEMS, out=tmp_path, progress=False)
    assert mine.exists() and (tmp_path / "earlier/1/summary.json").exists()
    (theirs := tmp_path / "other/summary.json").parent.mkdir()
    theirs.write_text("{}")
    with pytest.raises(BailscopeError, match="would be written over"):
        study.evaluate(behaviour, model, items=ITEMS, out=theirs.parent)
    assert theirs.read_text() == "{}"


@pytest.mark.slow
def test_a_finished_study_repairs_any_damaged_file(model, tmp_path):
    options = {"preset": "smoke", "out": tmp_path, "progress": False}
    expected = study.run(model, **options).summary
    names = "trials.parquet", "directions/refusal.safetensors", "plan.json", "report.html"
    for path in map(tmp_path.joinpath, names):
        size = path.stat().st_size
        path.write_bytes(path.read_bytes()[: size // 2])
        assert study.run(model, **options).summary == expected
        assert path.stat().st_size > 0.9 * size
    shutil.rmtree(tmp_path / "report-files")
    assert study.run(model, **options).directions and (tmp_path / "report-files").is_dir()


def test_an_adapters_folder_is_named_and_a_processors_template_is_found(tmp_path):
    name = tiny.save(tmp_path, template=None)
    (file := tmp_path / "chat_template.json").write_text(
        json.dumps({"chat_template": tiny.TEMPLATE})
    )
    for loaded in bailscope.load(name), bailscope.load(name, chat_template=file):
        assert loaded.count_tokens(["Hi"]) == tiny.model().count_tokens(["Hi"])
    (tmp_path / "adapter_config.json").write_text("{}")
    with pytest.raises(BailscopeError, match="PEFT adapter"):
        bailscope.load(name)
