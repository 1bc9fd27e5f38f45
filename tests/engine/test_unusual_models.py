"""Models whose blocks, caches or experts do not work as most do."""

import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close

import bailscope
from bailscope import BailscopeError, readouts
from bailscope.directions import Direction
from bailscope.steering import Ablate, Experts

PROMPTS = ["Hello there", "Hi"]
UNIT = tiny.vector() / tiny.vector().norm()


def shrinking(scalar, dtype=torch.float32):
    module = tiny.module("gemma4_text", hidden_size_per_layer_input=0).to(dtype)
    module.model.layers[1].layer_scalar.fill_(scalar)
    return bailscope.load(module, tiny.tokenizer())


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.15)])
def test_a_block_that_shrinks_the_stream_is_ablated(dtype, tolerance):
    expected = Plain(shrinking(0.005), ablated=UNIT).residuals(PROMPTS)
    assert_close(
        found := shrinking(0.005, dtype).residuals(PROMPTS, Ablate(UNIT)), expected, tolerance
    )
    assert ((found @ UNIT).abs() < 2e-3 * found.norm(dim=-1)).all()


def test_what_is_written_before_a_block_shrinks_the_stream_is_shrunk():
    model = shrinking(0.05)
    written = readouts.writers(model, Direction(UNIT, 1.0, 0.0, 3), PROMPTS)["written"].sum()
    along = Plain(model).residuals(PROMPTS).mean(0) @ UNIT
    assert written == pytest.approx(float(along[3] - 0.7 * 0.05 * 0.7 * along[0]), abs=1e-3)


@pytest.mark.parametrize("family", ["jamba", "minimax", "qwen3_5_text", "lfm2"])
def test_coarse_rounding_lets_no_other_route_pass(family):
    own = {"attn_layer_period": 2, "attn_layer_offset": 1} if family == "jamba" else {}

    def routes(dtype):
        module = tiny.module(family, initializer_range=0.05, **own).to(dtype)
        found = bailscope.load(module, tiny.tokenizer()).local.engine.routes
        return found.batches, found.continues_from_cache, found.branches_from_cache

    assert routes(torch.bfloat16) == routes(torch.float32)


def test_experts_that_a_fused_kernel_goes_around_cannot_be_switched():
    module = tiny.module("mixtral")
    for block in module.model.layers:

        def fused(states, mlp=block.mlp):
            _, weights, chosen = mlp.gate(flat := states.flatten(0, 1))
            return mlp.experts.forward(flat, chosen, weights).view_as(states)

        block.mlp.forward = fused
    with pytest.raises(BailscopeError, match="fused kernel"):
        bailscope.load(module, tiny.tokenizer()).residuals(PROMPTS, Experts(off=[(0, 1)]))


@pytest.mark.parametrize("tokens", [1, 2])
def test_the_step_in_place_is_transformers_own_delta_rule(tokens):
    from transformers.models.qwen3_5 import modeling_qwen3_5 as home

    from bailscope.models.engine import recurrence

    model, draw = tiny.model("qwen3_5_text"), torch.Generator().manual_seed(0)
    ((name, ours),) = recurrence.stand_ins(model.module)[home].items()
    query, key, value = (torch.randn(3, tokens, 2, n, generator=draw) for n in (4, 4, 5))
    decay, beta = torch.rand(2, 3, tokens, 2, generator=draw)
    named = {"g": -decay, "beta": beta, "output_final_state": True, "use_qk_l2norm_in_kernel": True}
    state = torch.randn(3, 2, 4, 5, generator=draw)
    expected = getattr(home, name)(query, key, value, initial_state=state, **named)
    found = ours(query, key, value, initial_state=state, **named)
    torch.testing.assert_close(found, expected)
    assert (found[1] is state) == (tokens == 1) and model.local.engine.routes.continues_from_cache
