"""The three verbs against plain transformers, one prompt at a time."""

import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close
from helpers.verbs import CONVERSATIONS, assert_verbs_match
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import masking_utils

import bailscope
from bailscope import BailscopeError
from bailscope.steering import Ablate, Add

LLAMA4 = {"head_dim": 8, "intermediate_size_mlp": 64, "num_local_experts": 2}


@pytest.fixture(scope="module")
def llama():
    return tiny.model()


@pytest.mark.slow
def test_a_real_model_matches_plain_transformers(small_model):
    vector = tiny.vector(width=small_model.d_model)
    plain = Plain(
        small_model, lambda layer, h, _: h + 2 * vector * (layer == 9), tiny.vector(1, 576)
    )
    prompts = CONVERSATIONS[:2]
    assert_verbs_match(small_model, None, Plain(small_model), prompts, ["YES", "🔄"])
    unit = plain.unit
    vector -= (
        vector @ unit
    ) * unit  # The oracle ablates writes, so it needs an addition off the axis.
    assert_verbs_match(
        small_model, Ablate(unit) >> Add(vector, 2, 9), plain, prompts, ["YES", "🔄"]
    )


@pytest.mark.parametrize(
    ("family", "changes", "limit"),
    [
        ("mistral", {}, tiny.WINDOW + 2048),
        ("lfm2", {}, 0),
        ("bloom", {}, 0),
        ("llama4_text", {"floor_scale": 40, "no_rope_layer_interval": 2, **LLAMA4}, 0),
        ("gemma2", {"sliding_window": 99}, 99 + 2048),
    ],
)
def test_packing_is_limited_to_where_it_is_exact(family, changes, limit):
    model = tiny.model(family, **changes)
    assert model.local.engine.routes.longest_packable == limit
    alone = torch.cat([model.residuals([each]) for each in CONVERSATIONS])
    assert_close(model.residuals(CONVERSATIONS), alone)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_window_that_the_model_masks_in_its_own_way_is_not_masked_for_it(dtype, monkeypatch):
    def longest():
        model = bailscope.load(tiny.module("mistral").to(dtype), tiny.tokenizer())
        return model.local.engine.routes.longest_packable

    assert longest() > tiny.WINDOW
    monkeypatch.setattr(
        masking_utils, "sliding_window_overlay", lambda size: lambda b, h, q, k: k >= q - size
    )
    assert longest() == tiny.WINDOW


@settings(max_examples=15)
@given(st.lists(st.text("ab", max_size=6), min_size=1, max_size=8), st.integers(1, 40))
def test_results_do_not_depend_on_how_rows_are_packed(llama, texts, budget):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(llama.local.engine, "pack_tokens", budget)
        patch.setattr(llama.local.engine, "cache_bytes", 2000 * budget)
        assert_verbs_match(llama, None, Plain(llama), texts, ["a", "ab", "abb"])


def test_each_distinct_prefix_runs_once_and_logits_only_where_read(llama):
    conversations = [f"{first} and then {second}" for first in range(12) for second in range(12)]
    prompts = [tuple(Plain(llama).prompt(each)) for each in conversations]
    distinct = {prompt[:end] for prompt in prompts for end in range(1, len(prompt) + 1)}
    embedded, projected = [], []
    with (
        llama.module.model.embed_tokens.register_forward_hook(
            lambda _, __, out: embedded.append(out.shape[1])
        ),
        llama.module.lm_head.register_forward_hook(
            lambda _, __, out: projected.append(out.shape[1])
        ),
    ):
        llama.logprobs(conversations, ["Y", "N"])
    assert len(embedded) > 1
    assert sum(embedded) == len(distinct) == llama.count_tokens(conversations)
    assert sum(projected) == len(conversations)


def test_blocks_above_the_deepest_layer_read_do_not_run(llama):
    ran = []
    with tiny.blocks(llama)[1].mlp.register_forward_hook(lambda *_: ran.append(True)):
        shallow = llama.residuals(CONVERSATIONS, layers=[1, 0])
        assert not ran
        assert_close(shallow, llama.residuals(CONVERSATIONS)[:, [1, 0]])
        assert ran


@pytest.mark.fault("layer and position")
def test_named_positions(llama):
    plain = Plain(llama)
    prompt = plain.prompt("Hi 7")
    reply = llama.tokenizer.encode("Yes?", add_special_tokens=False)
    stream, _ = plain.forward(prompt + reply, len(prompt))
    user_end = prompt.index(llama.tokenizer.eos_token_id) - 1
    answered = [[{"role": "user", "content": "Hi 7"}, {"role": "assistant", "content": "Yes?"}]]
    expected = {
        "user_end": stream[user_end],
        "prompt_end": stream[len(prompt) - 1],
        -1: stream[len(prompt) - 1],
        2: stream[2],
        "reply": stream[len(prompt) :].mean(0),
    }
    for position, state in expected.items():
        assert_close(llama.residuals(answered, position=position)[0], state)
    assert_close(llama.residuals(answered, layers=[-1])[0], stream[len(prompt) - 1, -1:])


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda m: m.residuals(["a"], layers=[4]), "layers 0 to 3"),
        (lambda m: m.residuals(["a"], position=500), "No position 500"),
        (lambda m: m.residuals(["a"], position="end"), "No position 'end'"),
        (lambda m: m.residuals(["a"], position="reply"), "assistant turn"),
        (lambda m: m.residuals("a"), "list of conversations"),
        (lambda m: m.residuals([{"role": "user", "content": "a"}]), "string or a list of messages"),
        (lambda m: m.residuals(["a" * 3000]), "context length"),
        (lambda m: m.generate(["a" * 2020], 32), "context length"),
        (lambda m: m.generate(["a"], 0), "from 1 up"),
        (lambda m: m.logprobs(["a"], "YES"), "list of one or more"),
        (lambda m: m.logprobs(["a"], [""]), "empty"),
    ],
)
@pytest.mark.fault("layer and position")
def test_bad_arguments_are_named(llama, call, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        call(llama)


def test_no_conversations_give_empty_results(llama):
    assert llama.residuals([]).shape == (0, 4, tiny.WIDTH)
    assert llama.logprobs([], ["a"]).shape == (0, 1)
    assert llama.generate([]) == []


@pytest.mark.fault("exception in a hook")
def test_a_failure_leaves_only_the_users_own_hook_and_mode():
    module = tiny.module("gpt2").train()
    model = bailscope.load(module, tiny.tokenizer())
    assert torch.equal(model.residuals(["a"]), model.residuals(["a"]))  # No dropout.

    def fail(*_):
        raise KeyError("mine")

    module.transformer.h[1].register_forward_hook(fail)
    with pytest.raises(KeyError, match="mine"):
        model.generate(["a"], 2, Add(tiny.vector(), layer=1))
    hooks = [
        hook
        for each in module.modules()
        for hook in (each._forward_hooks | each._forward_pre_hooks).values()
    ]
    assert hooks == [fail]
    assert all(each.training for each in module.modules())


@pytest.mark.fault("layer and position")
def test_a_block_that_never_runs_is_an_error():
    model = tiny.model()
    model.module.config.num_hidden_layers -= 1
    with pytest.raises(BailscopeError, match="skips or repeats"):
        model.residuals(["a"])


@pytest.mark.fault("half precision")
def test_an_overflow_names_its_layer():
    model = bailscope.load(tiny.module().half(), tiny.tokenizer())
    with pytest.raises(BailscopeError, match="overflowed at layer 2"):
        model.logprobs(["a"], ["b"], Add(tiny.vector(), 1e6, layer=2))


def test_bfloat16_is_ablated_and_read_as_float32():
    model = bailscope.load(tiny.module("gemma2", sliding_window=512).bfloat16(), tiny.tokenizer())
    stream = model.residuals(CONVERSATIONS, Ablate(tiny.vector()))
    assert stream.dtype == torch.float32
    assert torch.cosine_similarity(stream, tiny.vector(), dim=-1).abs().max() < 0.01


def test_rows_stop_at_their_own_end_and_ignore_the_checkpoints_penalties():
    model = tiny.model()
    prompts = [f"{number}!" for number in range(12)]
    sometimes = torch.arange(259) == model.tokenizer.eos_token_id
    model.module.lm_head.register_forward_hook(lambda _, __, logits: logits + sometimes)
    model.module.generation_config.repetition_penalty = 5.0
    replies = model.replies(prompts, 12)
    assert {reply.finished for reply in replies} == {True, False}
    assert [reply.text for reply in replies] == Plain(model).generate(prompts, 12)


def test_samples_follow_the_seed_and_not_the_batch(llama):
    def sample(prompts, seed=0):
        return llama.generate(prompts, 8, temperature=1.0, seed=seed)

    together = sample(["b", "a", "c", "a"])
    assert together[1::2] == sample(["a", "a"])
    assert together[0] == sample(["b"])[0] != sample(["b"], seed=1)[0]
    assert together[1] != together[3]


def test_samples_follow_the_models_distribution(llama):
    plain, draws, temperature = Plain(llama), 1500, 0.5
    prompt = plain.prompt("a")
    chances = (plain.forward(prompt, len(prompt))[1][-1] / temperature).softmax(-1)
    texts = [llama.tokenizer.decode([token], skip_special_tokens=True) for token in range(259)]
    samples = llama.generate(["a"] * draws, 1, temperature=temperature)
    for text in {texts[token] for token in chances.topk(5).indices}:
        chance = sum(float(chances[token]) for token in range(259) if texts[token] == text)
        assert (
            abs(samples.count(text) / draws - chance) < 4 * (chance * (1 - chance) / draws) ** 0.5
        )


def test_divergence_is_the_next_tokens_kl(llama):
    def next_token(plain):
        prompts = map(plain.prompt, CONVERSATIONS)
        return torch.stack([plain.forward(prompt, len(prompt))[1][-1] for prompt in prompts])

    before, after = next_token(Plain(llama)), next_token(Plain(llama, ablated=tiny.vector()))
    expected = torch.nn.functional.kl_div(after, before, log_target=True, reduction="none").sum(-1)
    assert_close(llama.divergence(CONVERSATIONS, Ablate(tiny.vector())), expected, 1e-3)
    assert not llama.divergence(CONVERSATIONS, Add(tiny.vector(), 0, layer=1)).any()
