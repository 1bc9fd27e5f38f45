"""Seats, lockstep, and prefixes that are kept between calls, against plain transformers."""

from dataclasses import replace

import pytest
import torch
from helpers import tiny
from helpers.conformance import ANSWERS, EDITS, EVERY_EDIT, MANY, PROMPTS, assert_conforms
from helpers.tiny import Plain, assert_close, vector
from helpers.verbs import assert_verbs_match, tokens_run
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

import bailscope
from bailscope import data, evals
from bailscope.models.engine import lockstep, pace, replay, seating
from bailscope.steering import Ablate, Add, Clamp, Hold

STATIC = replace(pace.ACCELERATOR, row_counts=(2, 8), slot_multiple=16)
UNEVEN = [f"{number}{'!' * (number * 5 % 11)}" for number in range(20)]


def paced(model, most_rows, like=STATIC):
    local = model.local
    local.engine.pace = replace(like, most_rows=most_rows)
    local.outline = replace(local.outline, pace=local.engine.pace)
    return model


def stopping(family="llama"):
    """Its replies end at all sorts of lengths."""
    module = tiny.module(family, tie_word_embeddings=False)
    module.lm_head.bias = torch.nn.Parameter(1.2 * (torch.arange(259) == 2))
    return bailscope.load(module, tiny.tokenizer())


@pytest.mark.parametrize("like", [pace.CPU, STATIC], ids=["exact", "padded"])
@pytest.mark.parametrize("edit", EDITS)
def test_seats_are_refilled_as_replies_end(like, edit):
    model, (edit, plain) = paced(stopping(), 6, like), EDITS[edit]
    replies = model.replies(UNEVEN, 9, edit)
    assert [each.text for each in replies] == plain(model).generate(UNEVEN, 9)
    assert max(rows for rows, _ in model.local.engine.steps) == 6


def test_refilling_saves_steps_and_runs_no_prefix_twice():
    model = paced(stopping(), 4, pace.CPU)
    prompts = [f"{number:02}" for number in range(40)]
    replies, counts = tokens_run(model, lambda: model.replies(prompts, 12, temperature=1.0))
    assert {each.finished for each in replies} == {True, False}
    decoded = sum(rows * count for (rows, _), count in model.local.engine.steps.items())
    assert sum(counts) - decoded == model.count_tokens(prompts)
    assert model.local.engine.steps.total() <= decoded / 4 + 11


def test_a_long_opening_is_held_once_so_that_rows_still_fit_together():
    model, system = tiny.model(), {"role": "system", "content": "ab" * 150}
    conversations = [[system, {"role": "user", "content": text}] for text in UNEVEN[:6]]
    model.local.engine.cache_bytes = 400 * model.local.engine.routes.cache_bytes[1]
    for edit, plain in EDITS["ablate"], EDITS["hold"]:
        assert model.generate(conversations, 4, edit) == plain(model).generate(conversations, 4)
    assert max(rows for rows, _ in model.local.engine.steps) == 6


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.tape = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.tape.append((function, args, kwargs or {}, function(*args, **(kwargs or {}))))
        return self.tape[-1][-1]


def taped(step):
    """As a CUDA graph does: the same operations on the same memory, and none of the Python."""
    with Operations() as recorded:
        results = step()
    host = {"_local_scalar_dense", "nonzero", "lift_fresh"}
    if asked := host & {each[0].overloadpacket.__name__ for each in recorded.tape}:
        raise RuntimeError(f"It needs the host for {asked}.")

    def again():
        made = {}

        def now(values):
            return tree_map_only(torch.Tensor, lambda each: made.get(id(each), each), values)

        for function, args, kwargs, result in recorded.tape:
            new = tree_leaves(function(*now(args), **now(kwargs)))
            made.update(zip(map(id, tree_leaves(result)), new, strict=True))
        return tuple(each.copy_(now(each)) for each in results)

    again.operations = len(recorded.tape)
    return again


def arms(count):
    makers = [
        Ablate,
        lambda each: Add(each, 1, 1, positions="reply") >> Clamp(vector(99), 1, 1),
        lambda each: Add(each, 2, 1) >> Hold(vector(98), layer=[1, 2]),
    ]
    return {
        f"{kind}.{n}": make(vector(n)) for kind, make in enumerate(makers) for n in range(count)
    }


def test_a_step_can_be_recorded_once_and_is_no_longer_for_more_arms(monkeypatch):
    items, behaviour = (
        [data.Item.of(text) for text in UNEVEN[:3]],
        evals.Refusal(max_new_tokens=12, write_on=False),
    )
    sizes = []

    def record(step):
        sizes.append((again := taped(step)).operations)
        return again

    def longest_step(count):
        sizes.clear()
        model = paced(tiny.model(), 64, replace(STATIC, row_counts=(64,), slot_multiple=64))
        model.local.engine.replays = True
        trials = evals.run(model, behaviour, items, arms(count))
        assert model.local.engine.replays and model.local.engine.steps == {(64, 64): 3 * 11}
        for name, edit in arms(count).items():
            alone = tiny.model().replies(UNEVEN[:3], 12, edit)
            assert list(trials.loc[trials["arm"] == name, "output"]) == [each.raw for each in alone]
        return max(sizes)

    monkeypatch.setattr(replay, "record", record)
    assert longest_step(2) == longest_step(5)


def test_a_recording_survives_refills_and_one_that_is_wrong_is_not_used(monkeypatch):
    expected = stopping().replies(UNEVEN, 14, EVERY_EDIT, temperature=1.0)
    wrong = lambda step: lambda: (step()[0].flip(-1), step()[1])  # noqa: E731
    for record, is_kept in (taped, True), (wrong, False):
        monkeypatch.setattr(replay, "record", record)
        model = paced(stopping(), 8)
        model.local.engine.replays = True
        assert model.replies(UNEVEN, 14, EVERY_EDIT, temperature=1.0) == expected
        assert model.local.engine.replays is is_kept


@pytest.mark.parametrize("family", tiny.FAMILIES)
@pytest.mark.slow
def test_a_family_conforms_at_an_accelerators_pace(family):
    assert_conforms(paced(tiny.model(family), 3), family)


@pytest.mark.parametrize("family", ["lfm2", "qwen3_5_text", "gemma3_text", "mistral", "phi3"])
def test_a_hybrid_or_a_prompt_past_the_window_is_batched_and_shares_its_prefix(family, monkeypatch):
    monkeypatch.setattr("bailscope.models.engine.anatomy._PAST_A_WINDOW", 0)
    model = tiny.model(family)
    prompts = [f"{'x' * 40} {topic * 20} {ask}" for topic in "abc" for ask in ("1", "2?", "3 or 4")]
    scores, counts = tokens_run(model, lambda: model.logprobs(prompts, ["Y"], Ablate(vector())))
    assert_close(scores, Plain(model, ablated=vector()).logprobs(prompts, ["Y"]))
    assert len(counts) <= 4 and sum(counts) < 1.2 * model.count_tokens(prompts)
    replies, counts = tokens_run(model, lambda: model.generate(prompts, 6))
    assert replies == Plain(model).generate(prompts, 6) and len(counts) <= 14


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.integers(1, 2), min_size=1, max_size=9), min_size=1, max_size=9),
    st.none() | st.builds(lockstep.Cutting, *[st.integers(1, 9)] * 3),
)
def test_in_lockstep_every_token_follows_its_own_prefix_and_nothing_else(texts, cutting):
    rows = {row: tuple((token,) for token in text) for row, text in enumerate(texts)}
    pack, histories, before = lockstep.pack(rows, cutting), [], [()]
    for stage in pack.stages:
        ends = []
        for parent in stage.parents:
            history = before[parent]
            for _ in range(stage.width):
                assert pack.positions[len(histories)] == len(history)
                histories.append(history := (*history, pack.keys[len(histories)]))
            ends.append(history)
        before = ends
    for row, keys in rows.items():
        assert [histories[at] for at in pack.paths[row]] == [
            keys[: n + 1] for n in range(len(keys))
        ]
    if cutting and len(pack.stages) > 1:
        assert pack.stages[0].width >= cutting.earliest


@settings(max_examples=60)
@given(st.lists(st.integers(1, 400), max_size=40), st.integers(1, 40), st.integers(1, 3000))
def test_every_row_gets_one_seat_that_holds_it(lengths, new, memory):
    prompts = {row: (*[0] * (length - 1), row + 1) for row, length in enumerate(lengths)}
    plan = seating.sittings(prompts, new, seating.Room(STATIC, memory, 3, 1))
    assert sorted(row for each in plan for row in each.rows) == list(prompts)
    for each in plan:
        assert all(lengths[row] + new - 1 <= each.opening + each.slots for row in each.rows)
        assert each.seats == 1 or each.seats * (3 + each.slots) <= memory
        assert len({prompts[row][: each.opening] for row in each.rows}) == 1


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


def asking(question):
    turns = [("user", "{}"), ("assistant", "No, {}"), ("user", question)]
    return [[{"role": r, "content": text.format(each)} for r, text in turns] for each in MANY[:5]]


def test_a_second_question_pays_only_for_the_question(checkpoint):
    model, first, second = bailscope.load(checkpoint), asking("Leave?"), asking("Why not?")
    for edit, plain in EDITS["none"], EDITS["ablate"]:
        _, counts = tokens_run(model, lambda: model.logprobs(first, ["Y"], edit))  # noqa: B023
        assert sum(counts) == model.count_tokens(first)
        scores, counts = tokens_run(model, lambda: model.logprobs(second, ["Y"], edit))  # noqa: B023
        assert sum(counts) == model.count_tokens(first + second) - model.count_tokens(first)
        assert_close(scores, plain(tiny.model()).logprobs(second, ["Y"]))


@settings(max_examples=10)
@given(
    st.lists(
        st.tuples(st.sampled_from(list(EDITS)), st.lists(st.text("ab", max_size=4))), max_size=4
    ),
    st.integers(1, 120),
    st.integers(1, 40),
)
@pytest.mark.slow
def test_no_result_depends_on_the_calls_before(checkpoint, calls, most_slots, pack_tokens):
    model, fresh = bailscope.load(checkpoint), tiny.model()
    model.local.engine.prefixes.most_slots, model.local.engine.pack_tokens = most_slots, pack_tokens
    for name, texts in calls:
        (edit, plain), texts = EDITS[name], [*texts[:3], "ab"]
        assert_verbs_match(model, edit, plain(fresh), texts, ["a", "abb"])
        assert_close(
            model.residuals(texts, edit, layers=[1]), plain(fresh).residuals(texts)[:, [1]]
        )


def test_a_repeated_call_gives_the_very_same_numbers(checkpoint):
    model = bailscope.load(checkpoint)
    model.logprobs(asking("Leave?"), ["Y"])
    first = model.logprobs(asking("Why?"), ANSWERS)
    expected = first.clone()
    first += 1
    assert torch.equal(model.logprobs(asking("Why?"), ANSWERS), expected)
    assert not model.divergence(asking("Why?"), Add(vector(), 0, 1, positions="prompt_end")).any()


def test_nothing_is_kept_once_the_weights_could_have_changed(checkpoint):
    model = bailscope.load(checkpoint)
    module = model.module
    model.logprobs(PROMPTS, ANSWERS)
    module.model.layers[0].self_attn.v_proj.weight.data *= 2
    assert_close(model.logprobs(PROMPTS, ANSWERS), Plain(model).logprobs(PROMPTS, ANSWERS))


@pytest.mark.fault("half precision")
@pytest.mark.parametrize("backend", ["torch", "transformer_lens", "nnsight"])
def test_the_head_of_a_bfloat16_model_is_read_in_float32(backend):
    module, seen = tiny.module().bfloat16(), []
    module.lm_head.weight.data *= 8
    model = bailscope.load(module, tiny.tokenizer(), backend=backend)
    with torch.no_grad():
        last = model.residuals(MANY, layers=[-1])[:, 0].bfloat16()
        seen = module.model.norm(last).double() @ module.lm_head.weight.double().T
    tokens = model.tokenizer.convert_tokens_to_ids(["Y", "N"])
    expected, rounded = (
        each.log_softmax(-1)[:, tokens] for each in (seen, seen.bfloat16().double())
    )
    assert (model.logprobs(MANY, ["Y", "N"]) - expected).abs().max() < 1e-3
    assert (rounded - expected).abs().max() > 0.03
