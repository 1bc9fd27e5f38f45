"""Work that the engine leaves out must change no result."""

import pytest
import torch
from helpers import tiny
from helpers.conformance import ANSWERS, PROMPTS
from helpers.tiny import Held, Plain, assert_close, vector
from helpers.verbs import assert_verbs_match, tokens_run
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.functional import scaled_dot_product_attention
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

import bailscope
from bailscope import data, evals
from bailscope.comparison import controls
from bailscope.models.engine import cpu, norms, pace
from bailscope.models.engine.attention import TreeAttention, sight_in, standing_in
from bailscope.models.engine.packing import Row, pack_together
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
    model = bailscope.Model(
        bailscope.load(tiny.module(family), tiny.tokenizer(), backend=backend).host.for_sweep()
    )
    model.local.engine.pack_tokens = 8
    for seed, layer in enumerate([1, 2, 2, 3, 1]):
        edit, plain = added(model, layer, seed)
        assert_close(model.logprobs(PROMPTS, ANSWERS, edit), plain.logprobs(PROMPTS, ANSWERS))


def test_blocks_below_the_edit_run_once_in_a_sweep_and_always_outside_one():
    model, ran = tiny.model(**DEEP), []
    sweep = bailscope.Model(model.host.for_sweep())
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
    edit, sweep = added(model, 3)[0], bailscope.Model(model.host.for_sweep())
    sweep.logprobs(["a"], ["Y"], edit)
    for block in (1, 4):
        tiny.blocks(model)[block].register_forward_hook(lambda _, __, h: seen.append(h[0]))
    sweep.logprobs(["a"], ["Y"], edit)
    added(model, 3)[1].residuals(["a"])
    assert_close(torch.stack(seen[:2]), torch.stack(seen[2:]))


def test_a_sweep_reads_layers_below_its_edit_and_holds_a_coordinate():
    model = bailscope.Model(tiny.model(**DEEP).host.for_sweep())
    for seed in range(2):
        edit, plain = added(model, 3, seed)
        expected = plain.residuals(MANY)
        for layers in ([4, 5], [2, 4], [0, 5]):
            assert_close(model.residuals(MANY, edit, layers=layers), expected[:, layers])
        held = Add(vector(seed), 1, 1) >> Hold(vector(2), layer=[1, 3])
        expected = Held(model, vector(seed), vector(2), [1, 3]).logprobs(PROMPTS, ANSWERS)
        assert_close(model.logprobs(PROMPTS, ANSWERS, held), expected)


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gemma4_text", "mixtral", "olmo2"])
@pytest.mark.parametrize("onednn", [False, True][: 1 + torch.backends.mkldnn.is_available()])
def test_a_wide_model_whose_last_block_works_only_where_it_is_read(family, onednn, monkeypatch):
    monkeypatch.setattr(cpu, "_suits_onednn", lambda: onednn)
    model, ablated = tiny.model(family, **WIDE), vector(width=256)
    assert model.local.engine.routes.longest_packable
    assert_verbs_match(model, Ablate(ablated), Plain(model, ablated=ablated), PROMPTS, ANSWERS)
    assert_close(model.residuals(PROMPTS, layers=[2]), Plain(model).residuals(PROMPTS)[:, [2]])


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 20), min_size=1, max_size=2), st.booleans())
def test_a_product_is_right_for_any_number_of_rows(shape, has_bias):
    drawn = torch.Generator().manual_seed(0)
    rows, weight = torch.randn(*shape, 6, generator=drawn), torch.randn(5, 6, generator=drawn)
    bias = torch.randn(5, generator=drawn) if has_bias else None
    assert_close(cpu._blas(rows, weight, bias), torch.nn.functional.linear(rows, weight, bias))


def mixed_edits():
    return [
        *(Ablate(vector(seed)) for seed in range(3)),
        *(Add(vector(seed), 1, 1, positions=["prompt_end", "reply"]) for seed in range(3)),
        Ablate(vector(4), positions="user_end") >> Add(vector(5), 2, 0, positions="reply"),
        Ablate(vector(6), positions="prompt") >> Add(vector(7), 1, 2),
        Add(vector(8), 1, 2),
        Add(vector(9), 1, 1) >> Hold(vector(10)),
    ]


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "lfm2"])
@pytest.mark.parametrize(
    "behaviour",
    [
        evals.Refusal(exact=True),
        evals.Refusal(max_new_tokens=5),
        evals.Refusal(max_new_tokens=4, rollouts=2, temperature=1.0),
    ],
    ids=["exact", "greedy", "sampled"],
)
def test_edits_in_one_batch_give_what_each_gives_alone(family, behaviour):
    model, items = tiny.model(family), [data.Item.of(text) for text in MANY[:3]]
    edits = {f"arm{number}": edit for number, edit in enumerate(mixed_edits())}
    together, trials = evals.run(model, behaviour, items, edits), behaviour.trials(model, items)
    for arm, edit in edits.items():
        rows, alone = together[together["arm"] == arm], behaviour.measure(model, trials, edit)
        if behaviour.exact:
            assert list(rows["score"]) == pytest.approx([row["score"] for row in alone], abs=1e-4)
        else:
            assert list(rows["output"]) == [row["output"] for row in alone]
    assert together.groupby("arm")["score" if behaviour.exact else "output"].first().nunique() > 3


def test_damage_in_one_batch_is_each_edits_own():
    model, items = tiny.model(), [data.Item.of(text) for text in MANY[:3]]
    alone = [float(model.divergence(MANY[:3], edit).mean()) for edit in mixed_edits()]
    assert controls.kls(model, items, mixed_edits()) == pytest.approx(alone, abs=1e-4)
    alone = [controls.losses(model, 1, [edit])[0] for edit in mixed_edits()]
    assert controls.losses(model, 1, mixed_edits()) == pytest.approx(alone, abs=1e-4)


def test_ablations_share_a_pass_and_late_edits_share_the_tokens_before_them():
    model, items = tiny.model(), [data.Item.of(text) for text in MANY[:3]]
    size, exact = model.count_tokens(MANY[:3]), evals.Refusal(exact=True)

    def passes(edit):
        edits = {f"{seed}": edit(vector(seed)) for seed in range(4)}
        return tokens_run(model, lambda: evals.run(model, exact, items, edits))[1]

    unedited, ablated = passes(Ablate)
    assert ablated == 4 * unedited
    late = passes(lambda each: Add(each, 1, 1, positions=["prompt_end", "reply"]))
    assert late == [unedited, unedited + 3 * (unedited - size + len(items))]


def test_additions_start_from_the_unedited_arms_stream():
    model, ran = tiny.model(**DEEP), []
    items, edits = [data.Item.of("a")], {f"{seed}": added(model, 3, seed)[0] for seed in range(2)}
    assert model.local.engine.routes.starts_at(3)
    mlp = tiny.blocks(model)[2].mlp
    mlp.forward = lambda states, own=mlp.forward: ran.append(True) or own(states)
    evals.run(model, evals.Refusal(exact=True), items, edits)
    assert len(ran) == 1


def test_a_long_sequence_is_cut_into_packs():
    model, long = tiny.model(), ["a" * 150, "a" * 100 + "b" * 60, "c"]
    model.local.engine.pack_tokens = 16
    scores, counts = tokens_run(model, lambda: model.logprobs(long, ["Y"], Ablate(vector())))
    assert_close(scores, Plain(model, ablated=vector()).logprobs(long, ["Y"]))
    assert max(counts) <= 48 and sum(counts) == model.count_tokens(long)
    assert_close(model.residuals(long), Plain(model).residuals(long))


@settings(max_examples=25)
@given(st.integers(1, 40), st.integers(1, 20), st.integers(0, 30), st.sampled_from([1, 2, 4]))
def test_attention_in_runs_is_attention_under_the_whole_mask(rows, own, shared, groups):
    keys = [((0,),) * shared + ((row + 1,),) * (1 + row * 7 % own) for row in range(rows)]
    *_, pack = pack_together({i: Row(k, [len(k) - 1]) for i, k in enumerate(keys)}, 300)
    visible, _, runs = sight_in(pack, None, pace.CPU, torch.device("cpu"))
    noise = torch.Generator().manual_seed(0)
    query = torch.randn(2, 4, len(visible), 8, generator=noise)
    key, value = torch.randn(2, 2, groups, pack.slots, 8, generator=noise)
    expected = scaled_dot_product_attention(query, key, value, visible, enable_gqa=True)
    tree, usual = TreeAttention(visible, 2, torch.float32, runs), ALL_ATTENTION_FUNCTIONS["sdpa"]
    with standing_in([tree], lambda: None):
        found, _ = ALL_ATTENTION_FUNCTIONS["sdpa"](None, query, key, value, tree.mask)
    assert ALL_ATTENTION_FUNCTIONS["sdpa"] is usual
    assert_close(found, expected.transpose(1, 2))


@given(
    st.lists(
        st.tuples(st.text("ab", min_size=1, max_size=7), st.integers(0, 6), st.integers(0, 7))
    ),
    st.integers(1, 12),
)
def test_a_token_sees_its_own_prefix_whatever_was_kept_or_recalled(drawn, budget):
    rows, known, slots = {}, [], []
    for number, (text, read, count) in enumerate(drawn):
        own = [text[: at + 1] for at in range(len(text))][:count]
        reads = [min(read, len(text) - 1), len(text) - 1]
        rows[number] = Row(tuple(zip(text)), reads, range(len(known), len(known) + len(own)))
        known += own
    for pack in pack_together(rows, budget):
        slots = [*(slots[each] for each in pack.kept), *(known[each] for each in pack.recalled)]
        letters = [each[-1] for each in slots] + [key[0] for key in pack.keys]
        visible, near, _ = sight_in(pack, 2, pace.CPU, torch.device("cpu"))
        positions = pack.layout().positions

        def spelled(mask, letters=letters, positions=positions):
            seen = sorted(mask.nonzero()[:, 0].tolist(), key=positions.__getitem__)
            return "".join(letters[each] for each in seen)

        slots += map(spelled, visible)
        assert list(map(spelled, visible if near is None else near)) == [
            each[-2:] for each in slots[pack.held :]
        ]
        for row, path in pack.paths.items():
            text = drawn[row][0]
            assert [slots[each] for each in path] == [text[: at + 1] for at in range(len(text))]
            assert min(pack.new_tokens(row, rows[row].reads)) >= 0


def test_only_plain_norms_are_fused_and_they_give_the_same():
    stream = torch.randn(2, 5, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    fused = norms.fused(tiny.module().model.layers)
    assert len(fused) == 2 * tiny.DEPTH
    for part, forward in fused.items():
        assert_close(forward(stream), part(stream))
    for family in "gemma2", "cohere", "gpt2":
        assert not norms.fused(tiny.module(family))
