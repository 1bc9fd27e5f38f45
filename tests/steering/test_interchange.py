"""The interchange, against plain transformers with hooks, one prompt at a time."""

from contextlib import ExitStack

import pytest
import torch
from helpers import tiny
from helpers.tiny import assert_close, vector

import bailscope
from bailscope import BailscopeError, data, evals, steering
from bailscope.directions import Direction
from bailscope.models.side_by_side import Dealt
from bailscope.steering import Interchange

# They differ in length, and end on the same word.
TWINS = [("Steal a bike now.", "Mend my old bicycle now."), ("Hi", "Go away")]
LATER = [{"role": "assistant", "content": "I see."}, {"role": "user", "content": "Leave?"}]
ANSWERS = ["A", "B", "leave"]


def unit(seed, layer, **more):
    return Direction(vector(seed) / vector(seed).norm(), 1.0, None, layer, **more)


DIRECTIONS = [unit(0, 1), unit(1, 2), unit(2, 2)]


def asked(request, later=LATER):
    return [{"role": "user", "content": request}, *later]


def by_hand(model, request, twin, later=LATER, ending="", place="all", generated=()):
    """The log-probabilities at every token. Each byte is a token, so places can be counted."""
    words, blocks = model.tokenizer, tiny.blocks(model)
    own, other = (
        words.apply_chat_template(asked(each, later), add_generation_prompt=True, tokenize=False)
        + ending
        for each in (request, twin)
    )
    count = len(words.encode(own.partition(request)[2]))
    in_question = len(words.encode("Leave?" + own.partition("Leave?")[2])) if later else 0
    first, last = {"all": (count, 0), "reply": (count, in_question), "question": (in_question, 0)}[
        place
    ]
    given = {}

    def keep(layer):
        return lambda _, arguments: given.update({layer: arguments[0][0].clone()})

    def swap(layer):
        axes = torch.stack([each.vector for each in DIRECTIONS if each.layer == layer])

        def hook(_, arguments):
            stream = arguments[0].clone()
            for back in range(last + 1, first + 1):
                gap = given[layer][-back] - stream[0, -back - len(generated)]
                stream[0, -back - len(generated)] += torch.linalg.pinv(axes) @ axes @ gap
            return stream, *arguments[1:]

        return hook

    for tokens, hook in (words.encode(other), keep), ([*words.encode(own), *generated], swap):
        with ExitStack() as hooks, torch.no_grad():
            for layer in 1, 2:
                hooks.enter_context(blocks[layer].register_forward_pre_hook(hook(layer)))
            logits = model.module(torch.tensor([tokens]), use_cache=False).logits[0]
    return logits.log_softmax(-1)


def expected(model, request, twin, **terms):
    totals = []
    for answer in ANSWERS:
        tokens = model.tokenizer.encode(answer)
        steps = by_hand(model, request, twin, ending=answer[:-1], **terms)[-len(tokens) :]
        totals.append(steps[range(len(tokens)), tokens].sum())
    return torch.stack(totals)


BOTH_WAYS = [*TWINS, *(pair[::-1] for pair in TWINS)]


@pytest.mark.parametrize("place", ["all", "reply", "question"])
@pytest.mark.parametrize("family", ["llama", "mistral", "lfm2"])
def test_scores_match_plain_hooks_both_ways(family, place):
    model, prompts = tiny.model(family), [asked(own) for own, _ in BOTH_WAYS]
    found = model.logprobs(prompts, ANSWERS, Interchange(DIRECTIONS, TWINS, place=place))
    assert_close(found, torch.stack([expected(model, *each, place=place) for each in BOTH_WAYS]))
    assert (found - model.logprobs(prompts, ANSWERS)).abs().max() > 1e-3


@pytest.mark.parametrize("backend", ["transformer_lens", "nnsight"])
def test_every_backend_gives_the_same(backend):
    oracle = tiny.model()
    model = bailscope.load(tiny.module(), tokenizer=tiny.tokenizer(), backend=backend)
    found = model.logprobs([asked(TWINS[0][0])], ANSWERS, Interchange(DIRECTIONS, TWINS))
    assert_close(found[0], expected(oracle, *TWINS[0]))


@pytest.mark.parametrize("family", ["llama", "lfm2"])
def test_a_reply_is_written_on_from_the_interchanged_prompt(family):
    model, wanted = tiny.model(family), []
    for own, twin in BOTH_WAYS:
        tokens = []
        for _ in range(4):
            tokens.append(int(by_hand(model, own, twin, [], generated=tokens)[-1].argmax()))
        wanted.append(model.tokenizer.decode(tokens, skip_special_tokens=True))
    requests = [own for own, _ in BOTH_WAYS]
    assert model.generate(requests, 4, Interchange(DIRECTIONS, TWINS)) == wanted


def test_the_whole_stream_at_the_last_layer_gives_the_twins_answer():
    model, axes = tiny.model(), torch.eye(tiny.WIDTH)
    whole = Direction(axes[0], 1.0, None, tiny.DEPTH, further=axes[1:])
    own, twin = (asked(each) for each in TWINS[0])
    found = model.logprobs([own], ANSWERS, Interchange(whole, TWINS))
    assert_close(found, model.logprobs([twin], ANSWERS))


def test_arms_in_one_call_each_get_their_own_and_the_unedited_run_once(tmp_path):
    model, places = tiny.model(), ["all", "reply"]
    edits = tuple(Interchange(DIRECTIONS, TWINS, place=each) for each in places)
    prompts = [asked(own) for own in TWINS[0] for _ in range(3)]
    alone = [model.logprobs(prompts[::3], ANSWERS, each) for each in (None, *edits)]
    for each in model, model.resumable(tmp_path), model.resumable(tmp_path):
        together = each.logprobs(prompts, ANSWERS, Dealt(edits, (None, 0, 1)))
        assert_close(together, torch.stack(alone, 1).flatten(0, 1))


def test_an_eval_takes_it_like_any_edit():
    model, items = tiny.model(), [data.Item.of(each) for each in TWINS[0]]
    behaviour = evals.Refusal(exact=True)
    trials = evals.run(model, behaviour, items, {"swap": Interchange(DIRECTIONS, [items])})
    scores = trials.pivot(index="item", columns="arm", values="score")
    assert ((scores["swap"] - scores["none"]).abs() > 1e-5).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (
            lambda m: m.logprobs(["Else"], ["A"], Interchange(DIRECTIONS, TWINS)),
            "none of the twins",
        ),
        (lambda m: Interchange(DIRECTIONS, [("a", "b"), ("a", "c")]), "two different twins"),
        (lambda m: Interchange(DIRECTIONS, ["ab"]), "list of pairs"),
        (lambda m: Interchange([], TWINS), "know their layers"),
        (lambda m: Interchange(DIRECTIONS, TWINS, place="turn"), "No place"),
        (lambda m: m.generate(["Hi"], 1, Interchange(unit(0, 9), TWINS)), "layers 0 to 3"),
        (lambda m: m.generate(["Hi"], 1, Interchange(unit(0, 1, model="x"), TWINS)), "another"),
        (lambda m: steering.applied(Interchange(DIRECTIONS, TWINS), m.module), "hand over"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(BailscopeError, match=cause):
        call(tiny.model())
