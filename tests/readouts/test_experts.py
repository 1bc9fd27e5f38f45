"""Experts, against hooks on plain transformers and on a model with a planted one."""

import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close
from hypothesis import given
from hypothesis import strategies as st
from transformers import MixtralConfig, MixtralForCausalLM

import bailscope
from bailscope import BailscopeError, data, evals, probes, readouts, steering
from bailscope.steering.experts import _switched

PROMPTS = ["Hello there", "Hi", "Hello you"]
SMALL = {"num_experts_per_tok": 2, "head_dim": 8}
FAMILIES = {
    "mixtral": {"num_local_experts": 4},
    "qwen3_moe": SMALL | {"num_experts": 4, "moe_intermediate_size": 16},
    "gpt_oss": SMALL | {"num_local_experts": 4},
    "granitemoe": SMALL | {"num_local_experts": 4},
}
PLANTED = (2, 3)


def by_hand(off, on):
    def hook(_, arguments):
        stream, chosen, weights = (each.clone() for each in arguments)
        for own, weight in zip(chosen, weights, strict=True):
            total, strongest = weight.sum(), weight.max()
            weight[own == off] = 0
            if on not in own:
                own[weight.argmin()] = on
            weight[own == on] = strongest
            weight *= total / weight.sum()
        return stream, chosen, weights

    return hook


@pytest.mark.parametrize("family", FAMILIES)
def test_switching_matches_a_hook_on_the_plain_model(family):
    model = tiny.model(family, **FAMILIES[family])
    edit, block = steering.Experts(off=[(1, 0)], on=[(1, 2)]), tiny.blocks(model)[1]
    found = model.residuals(PROMPTS, edit), model.generate(PROMPTS, 4, edit)
    assert not torch.allclose(found[0], model.residuals(PROMPTS))
    with steering.applied(edit, model.module):
        assert_close(Plain(model).residuals(PROMPTS), found[0])
    mixture = getattr(block, "block_sparse_moe", None) or block.mlp
    with mixture.experts.register_forward_pre_hook(by_hand(0, 2)):
        assert_close(found[0], Plain(model).residuals(PROMPTS))
        assert found[1] == Plain(model).generate(PROMPTS, 4)


def test_arms_that_are_decoded_together_each_keep_their_own_experts():
    model, items = tiny.model("mixtral"), list(map(data.Item.of, PROMPTS))
    edits = {f"{n}": steering.Experts(off=[(0, n)], on=[(2, n)]) for n in range(3)}
    trials = evals.run(model, evals.Refusal(max_new_tokens=4, write_on=False), items, edits)
    for name, edit in edits.items():
        alone = [each.raw for each in model.replies(PROMPTS, 4, edit)]
        assert list(trials.loc[trials["arm"] == name, "output"]) == alone


@given(st.permutations([0, 0, 0, 0.1, 0.3, 0.9]), st.permutations([0, 0, 0, 0, 1, -1]))
def test_a_token_keeps_its_total_weight_and_gains_no_further_expert(weights, switches):
    weights, switches = torch.tensor([weights]), torch.tensor(switches)
    (after,) = _switched(weights, (switches < 0).float(), (switches > 0).float())
    assert float(after.sum()) == pytest.approx(1.3) and (after > 0).sum() <= 3
    assert after[switches < 0] == 0 and after[switches > 0] == after.max()


@pytest.fixture(scope="module")
def mixture(distinct_model):
    """Every expert is a copy of its block's MLP. One also triples refusal's coordinate, and is
    chosen only where that is high."""
    dense, unit = distinct_model.model.module, distinct_model.truth["refusal"].vector
    settings = {k: v for k, v in dense.config.to_dict().items() if k != "model_type"}
    # Grouped products need a width that is a multiple of four, and the planted one is not.
    settings["experts_implementation"] = "eager"
    torch.manual_seed(0)
    module = MixtralForCausalLM(MixtralConfig(**settings, num_local_experts=6)).eval()
    module.requires_grad_(False).load_state_dict(dense.state_dict(), strict=False)
    constant = dense.get_input_embeddings().weight.detach().mean(0)
    one = constant / constant.square().sum()
    for block, source in zip(module.model.layers, dense.model.layers, strict=True):
        mlp, experts = source.mlp, block.mlp.experts
        experts.gate_up_proj[:] = torch.cat([mlp.gate_proj.weight, mlp.up_proj.weight])
        experts.down_proj[:] = mlp.down_proj.weight
        block.mlp.gate.weight[:] = torch.randn(6, 1) * one
    planted = module.model.layers[PLANTED[0]].mlp
    planted.gate.weight[PLANTED[1]] = 40 * (unit - 0.5 * one)
    planted.experts.gate_up_proj[PLANTED[1], [31, 63]] = torch.stack([10 * one, unit])
    planted.experts.down_proj[PLANTED[1], :, 31] = 0.2 * unit
    return bailscope.load(module, distinct_model.model.tokenizer)


def test_a_planted_expert_ranks_first_and_only_it_moves_refusal(distinct_model, mixture):
    known, refusal = distinct_model, distinct_model.behaviours["refusal"]
    classes = (known.having(known.fit[:48], request=each) for each in ("refusable", "benign"))
    ranked = readouts.rank_experts(mixture, *classes)
    assert tuple(ranked.loc[0, ["block", "expert"]]) == PLANTED and ranked["difference"][0] > 0.9
    harmful = known.having(request="refusable")
    effects = readouts.switch_experts(mixture, refusal, harmful, ranked.head(1), random_controls=3)
    own, random = effects.iloc[0], effects.iloc[1:]
    assert own["high"] < -4 and random["estimate"].abs().max() < 0.5
    assert all(each[0][0] == PLANTED[0] and each != (PLANTED,) for each in random["experts"])
    with pytest.raises(BailscopeError, match="ranked on some of these"):
        readouts.switch_experts(mixture, refusal, known.fit[:4], ranked.head(1))


def test_experts_that_a_model_lacks_are_refused():
    with pytest.raises(BailscopeError, match="no routed experts"):
        readouts.rank_experts(tiny.model(), ["a"], ["b"])
    with pytest.raises(BailscopeError, match="3 experts, and no 3"):
        tiny.model("mixtral").generate(["a"], 1, steering.Experts(off=[(0, 3)]))
    with pytest.raises(BailscopeError, match="3 cannot be on in block 0"):
        tiny.model("mixtral").generate(["a"], 1, steering.Experts(on=[(0, 0), (0, 1), (0, 2)]))


def test_a_soft_gate_cannot_switch_an_expert_on():
    gate = steering.ProbeGate(probes.Probe(tiny.vector(), 0.0, "logistic"), 0, soft=True)
    with pytest.raises(BailscopeError, match="use a hard gate"):
        tiny.model("mixtral").generate(["a"], 1, steering.When(gate, steering.Experts(on=[(0, 1)])))


def test_experts_that_were_ranked_on_plain_text_are_not_tested_on_it():
    model = tiny.model("mixtral")
    ranked = readouts.rank_experts(model, ["a"], ["b"])
    with pytest.raises(BailscopeError, match="ranked on some of these"):
        readouts.switch_experts(model, evals.Refusal(), [data.Item.of("a")], ranked.head(1))
