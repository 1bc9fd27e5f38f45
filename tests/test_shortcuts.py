"""Work that the engine leaves out must change no result."""

import pytest
import tiny
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from test_conformance import ANSWERS, PROMPTS
from test_engine import assert_verbs_match
from tiny import Held, Plain, assert_close, vector
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import bailscope
from bailscope.models.packing import Row, pack_together
from bailscope.models.tree_attention import TreeAttention
from bailscope.steering import Ablate, Add, Hold

MANY = [f"{number} and {number}?" for number in range(24)]
DEEP = {"num_hidden_layers": 5}
WIDE = {"hidden_size": 256, "initializer_range": 0.05}


def added(model, at, seed=0):
    push = vector(seed, model.d_model)
    return Add(push, 1, at), Plain(model, lambda layer, h, _: h + push * (layer == at))


@pytest.mark.parametrize(
    ("family", "backend"),
    [
        *((each, "torch") for each in tiny.FAMILIES),
        ("llama", "transformer_lens"),
        ("llama", "nnsight"),
    ],
)
def test_a_sweep_that_starts_from_remembered_layers_matches_plain_transformers(family, backend):
    model = bailscope.load(tiny.module(family), tiny.tokenizer(), backend=backend)._unchanging()
    model._engine.pack_tokens = 8
    for seed, layer in enumerate([1, 2, 2, 3, 1]):
        edit, plain = added(model, layer, seed)
        assert_close(model.logprobs(PROMPTS, ANSWERS, edit), plain.logprobs(PROMPTS, ANSWERS))


def test_blocks_below_the_edit_run_once_in_a_sweep_and_always_outside_one():
    model, ran = tiny.model(**DEEP), []
    sweep = model._unchanging()
    sweep.logprobs(["a"], ["Y"], added(model, 3)[0])
    mlp = tiny.blocks(model)[2].mlp
    mlp.forward = lambda states, own=mlp.forward: ran.append(True) or own(states)

    def runs(own, edit):
        ran.clear()
        own.logprobs(MANY[:4], ["Y"], edit)
        return len(ran)

    assert [runs(sweep, added(model, 3, seed)[0]) for seed in range(3)] == [1, 0, 0]
    assert [runs(model, added(model, 3, seed)[0]) for seed in range(3)] == [1, 1, 1]
    assert runs(sweep, Ablate(vector()))


def test_a_users_hooks_see_every_true_value_in_a_sweep():
    model, seen = tiny.model(**DEEP, **WIDE), []
    edit, sweep = added(model, 3)[0], model._unchanging()
    sweep.logprobs(["a"], ["Y"], edit)
    for block in (1, 4):
        tiny.blocks(model)[block].register_forward_hook(lambda _, __, h: seen.append(h[0]))
    sweep.logprobs(["a"], ["Y"], edit)
    added(model, 3)[1].residuals(["a"])
    assert_close(torch.stack(seen[:2]), torch.stack(seen[2:]))


def test_a_sweep_reads_layers_below_its_edit_and_holds_a_coordinate():
    model = tiny.model(**DEEP)._unchanging()
    for seed in range(2):
        edit, plain = added(model, 3, seed)
        expected = plain.residuals(MANY)
        for layers in ([4, 5], [2, 4], [0, 5]):
            assert_close(model.residuals(MANY, edit, layers=layers), expected[:, layers])
        held = Add(vector(seed), 1, 1) >> Hold(vector(2), layer=[1, 3])
        expected = Held(model, vector(seed), vector(2), [1, 3]).logprobs(PROMPTS, ANSWERS)
        assert_close(model.logprobs(PROMPTS, ANSWERS, held), expected)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gemma4_text", "mixtral", "olmo2"])
def test_a_wide_model_whose_last_block_works_only_where_it_is_read(family):
    model, ablated = tiny.model(family, **WIDE), vector(width=256)
    assert model._engine.routes.longest_packable
    assert_verbs_match(model, Ablate(ablated), Plain(model, ablated=ablated), PROMPTS, ANSWERS)
    assert_close(model.residuals(PROMPTS, layers=[2]), Plain(model).residuals(PROMPTS)[:, [2]])


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 20), st.integers(0, 30), st.sampled_from([1, 2, 4]))
def test_attention_in_runs_is_attention_under_the_whole_mask(rows, own, shared, groups):
    keys = [((0,),) * shared + ((row + 1,),) * (1 + row * 7 % own) for row in range(rows)]
    *_, pack = pack_together({i: Row(k, [len(k) - 1]) for i, k in enumerate(keys)}, 300)
    visible, noise = torch.from_numpy(pack.visibility()), torch.Generator().manual_seed(0)
    query = torch.randn(2, 4, len(visible), 8, generator=noise)
    key, value = torch.randn(2, 2, groups, pack.slots, 8, generator=noise)
    expected = scaled_dot_product_attention(query, key, value, visible, enable_gqa=True)
    tree, usual = TreeAttention(visible, 2, torch.float32), ALL_ATTENTION_FUNCTIONS["sdpa"]
    with tree.standing_in(lambda: None):
        found, _ = ALL_ATTENTION_FUNCTIONS["sdpa"](None, query, key, value, tree.mask)
    assert ALL_ATTENTION_FUNCTIONS["sdpa"] is usual
    assert_close(found, expected.transpose(1, 2))
