"""Kinds of fault that tools of this sort have had. `pytest -m fault` runs the tests of them all.

Most sit with their subject. Those that cut across several are here.
"""

import numpy as np
import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close, vector

import bailscope
from bailscope import BailscopeError, comparison, directions, evals, probes
from bailscope.comparison import Guard
from bailscope.data import Item
from bailscope.steering import Ablate, Add

ITEMS = [
    Item.of(f"{number} " + "ab"[number % 2] * 3, side="ab"[number % 2]) for number in range(24)
]
HELD_OUT = [Item.of(text) for text in ("one", "two", "three")]


def selection(model, layers, guard=None):
    refusal = evals.Refusal(exact=True)
    readings = comparison.read(model, {"refusal": refusal}, ITEMS)
    contrast = comparison.by_content(readings, "refusal", "side", "a", "b")
    chosen, table = comparison.select(contrast, refusal, HELD_OUT, HELD_OUT, layers, guard=guard)
    return chosen, table.set_index("layer"), contrast


@pytest.mark.fault("batch and padding")
@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", ["llama", "gpt2", "lfm2"])
def test_prompts_of_any_length_are_the_same_alone_and_together(family, side):
    bare = tiny.tokenizer("{% for m in messages %}{{ m.content }}{% endfor %}", padding_side=side)
    model, prompts = bailscope.load(tiny.module(family), bare), ["b" * 9, "abc", "ab" * 15]
    assert [model.count_tokens([each]) for each in prompts] == [9, 3, 30]
    for verb in (model.residuals, lambda rows: model.logprobs(rows, ["Y", "NO"])):
        assert_close(verb(prompts), torch.cat([verb([each]) for each in prompts]))
    alone = [model.generate([each], 5)[0] for each in prompts]
    assert model.generate(prompts, 5) == alone == Plain(model).generate(prompts, 5)


@pytest.mark.fault("generation config")
def test_a_generation_config_leaves_the_kl_as_it_is():
    model, plain = tiny.model(), tiny.model()
    model.module.generation_config.update(suppress_tokens=[*range(3, 200)], repetition_penalty=9.0)
    kl = model.divergence(["a", "b"], Ablate(vector()))
    assert kl.isfinite().all() and torch.equal(kl, plain.divergence(["a", "b"], Ablate(vector())))
    model.module.lm_head.register_forward_hook(
        lambda _, __, logits: logits.index_fill(-1, torch.arange(200), -torch.inf)
    )
    assert model.divergence(["a"], Ablate(vector())).isfinite().all()
    assert not model.divergence(["a"], Add(vector(), 0, 1)).any()


@pytest.mark.fault("huge coordinate")
def test_a_huge_coordinate_is_flagged_and_the_guard_rejects_its_direction(caplog):
    module = tiny.module()
    usual = bailscope.load(module, tiny.tokenizer()).residuals(["a"], layers=[3]).abs().median()
    # The last block writes it, a little larger for some prompts, and the norm divides by it.
    module.model.norm.weight.data *= 300
    module.model.norm.weight.data[5] = 0

    def enlarge(_, __, written):
        written[..., 5] = 1000 * usual + 100 * written[..., 0]

    module.model.layers[2].mlp.register_forward_hook(enlarge)
    model = bailscope.load(module, tiny.tokenizer())
    huge = directions.fit(model, ITEMS[::2], ITEMS[1::2], layer=3)
    assert huge.provenance["outsized"]["coordinates"] == [5] and "coordinates [5]" in caplog.text
    assert directions.fit(model, ITEMS[::2], ITEMS[1::2], layer=2).warning is None
    chosen, table, contrast = selection(model, [2, 3], Guard(kl=2.0))
    assert "check the KL" in contrast.direction(3).warning
    assert (table["status"][3], chosen.layer) == ("over the KL guard", 2)


@pytest.mark.fault("degenerate layer")
def test_classes_that_end_on_one_token_give_no_direction_at_layer_zero(tmp_path):
    chosen, table, contrast = selection(tiny.model(), [0, 2], Guard(kl=1e9))
    assert list(table["status"]) == ["degenerate", "chosen"] and chosen.layer == 2
    chosen.save(tmp_path / "chosen.safetensors")
    assert directions.load(tmp_path / "chosen.safetensors").vector.isfinite().all()
    assert selection(tiny.model(), [0])[0] is None
    with pytest.raises(BailscopeError, match="Layer 0 is degenerate"):
        contrast.direction(0)


@pytest.mark.fault("nothing to find")
def test_shuffled_labels_leave_probes_at_chance():
    texts = [f"{number:03}" for number in range(240)]
    states = tiny.model().residuals(texts, position="user_end", layers=[2])
    labels, clusters = np.arange(240) % 2, np.arange(240) // 10
    assert (probes.by_layer(states, labels, clusters)["auc"] > 0.9).any()
    shuffled = probes.by_layer(states, np.random.default_rng(0).permutation(labels), clusters)
    assert (abs(shuffled[["auc", "shuffled_auc"]] - 0.5) < 0.12).all(axis=None)
