"""What an interchange leaves out must change no result, against plain transformers with hooks."""

from contextlib import ExitStack

import pytest
import torch
from helpers import tiny
from helpers.tiny import assert_close, vector
from helpers.verbs import tokens_run
from hypothesis import given, settings
from hypothesis import strategies as st

import bailscope
from bailscope import BailscopeError, data, evals, paths, planted
from bailscope.directions import Direction
from bailscope.models.side_by_side import Dealt
from bailscope.steering import Add, Interchange, Patch

TWINS = [("Steal it.", "Mend my bicycle!"), ("Hi", "Go away"), ("Hi there", "Hi, you")]
PARTNER = dict([*TWINS, *(pair[::-1] for pair in TWINS)])
LATER = [{"role": "assistant", "content": "I see."}, {"role": "user", "content": "Leave?"}]
LAYERS = range(tiny.DEPTH + 1)


def asked(request, later=LATER):
    return [{"role": "user", "content": request}, *later]


def along(seed, layer):
    return Direction(vector(seed) / vector(seed).norm(), 1.0, None, layer)


def by_hand(model, request, steps, later=LATER):
    """The log-probability of A. A step is a layer and a function of the stream and the twin's, on
    the tokens after the request. Each byte is a token."""
    words, blocks, twins = model.tokenizer, tiny.blocks(model), {}
    own, other = (
        words.apply_chat_template(asked(each, later), add_generation_prompt=True, tokenize=False)
        for each in (request, PARTNER[request])
    )
    count = len(words.encode(own.partition(request)[2]))

    def keep(layer, stream):
        twins[layer] = stream[0, -count:].clone()
        return stream

    def change(layer, stream):
        stream = stream.clone()
        for function in (function for at, function in steps if at == layer):
            stream[0, -count:] = function(stream[0, -count:].clone(), twins[layer])
        return stream

    for text, visit in (other, keep), (own, change):
        with ExitStack() as hooks, torch.no_grad():
            for layer, block in enumerate(blocks):
                before = lambda _, a, n=layer, f=visit: (f(n, a[0]), *a[1:])  # noqa: E731
                hooks.enter_context(block.register_forward_pre_hook(before))
            after = lambda _, __, out, f=visit: f(len(blocks), out)  # noqa: E731
            hooks.enter_context(blocks[-1].register_forward_hook(after))
            logits = model.module(torch.tensor([words.encode(text)]), use_cache=False).logits
    return logits[0, -1].log_softmax(-1)[words.encode("A")]


def patched(layer, place):
    def function(own, twin):
        at = slice(None) if place == "all" else place
        own[at] = twin[at]
        return own

    return Patch(layer, TWINS, place=place), [(layer, function)]


def interchanged(seed, layer):
    axis = along(seed, layer).vector
    return Interchange(along(seed, layer), TWINS), [
        (layer, lambda own, twin: own + ((twin - own) @ axis)[:, None] * axis)
    ]


ARMS = [patched(n, place) for n in LAYERS for place in ("all", -1, -4)]
ARMS += [interchanged(n, n) for n in LAYERS]


def assert_arms_match(model, arms, requests, later=LATER):
    prompts = [asked(each, later) for each in requests for _ in range(1 + len(arms))]
    dealt = Dealt(tuple(edit for edit, _ in arms), (None, *range(len(arms))))
    every = [[], *(steps for _, steps in arms)]
    expected = [by_hand(model, each, steps, later) for each in requests for steps in every]
    assert_close(model.logprobs(prompts, ["A"], dealt), torch.stack(expected))


@pytest.mark.parametrize("family", ["llama", "gemma3_text", "gemma4_text", "phi3", "lfm2"])
def test_every_cell_of_a_map_and_every_arm_beside_it(family):
    assert_arms_match(tiny.model(family), ARMS, TWINS[0])


@pytest.mark.parametrize("backend", ["transformer_lens", "nnsight"])
def test_every_backend_starts_where_it_can(backend):
    models = bailscope.load(tiny.module(), tiny.tokenizer(), backend=backend), tiny.model()
    prompts = [each for each in TWINS[0] for _ in range(1 + len(ARMS))]
    dealt = Dealt(tuple(edit for edit, _ in ARMS), (None, *range(len(ARMS))))
    assert_close(*(each.logprobs(prompts, ["A"], dealt) for each in models))


@pytest.fixture(scope="module")
def llama():
    return tiny.model()


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(ARMS), min_size=1, max_size=3),
    st.lists(st.sampled_from(list(PARTNER)), min_size=1, max_size=3),
    st.sampled_from([3, 20, 1000]),
    st.sampled_from([0, 10**9]),
    st.sampled_from([[], LATER]),
)
def test_neither_packs_nor_groups_matter(llama, arms, requests, pack_tokens, memory, later):
    llama.local.engine.pack_tokens, llama.local.engine.cache_bytes = pack_tokens, memory
    assert_arms_match(llama, arms, requests, later)


def test_several_edits_of_one_token_act_in_their_order():
    model, push = tiny.model(), vector(3)
    added = Add(push, 1, 2, positions=-1), [(2, lambda h, _: torch.cat([h[:-1], h[-1:] + push]))]
    parts = interchanged(0, 2), interchanged(1, 2), added, patched(1, -2)
    chains = [(a >> b, [*one, *other]) for a, one in parts for b, other in parts if a is not b]
    assert_arms_match(model, chains, TWINS[0])


def test_an_arm_may_come_before_the_unedited_row_of_a_prompt_that_is_no_ones_twin():
    model, (edit, steps), request = tiny.model(), patched(1, "all"), TWINS[0][0]
    found = model.logprobs([asked(request)] * 2, ["A"], Dealt((edit,), (0, None)))
    assert_close(found, torch.stack([by_hand(model, request, each) for each in (steps, [])]))


def test_twins_on_either_side_of_a_rotary_switch_do_not_share_a_stream():
    model, (edit, steps) = tiny.model("phi3"), patched(1, "all")
    found = model.logprobs([asked("Hi", []), asked("Hi")], ["A"], edit)
    assert_close(found, torch.stack([by_hand(model, "Hi", steps, each) for each in ([], LATER)]))


def test_an_edit_of_every_token_is_not_left_out_of_the_request():
    model, (edit, _) = tiny.model(), patched(0, "all")
    prompts, push = [asked(each) for each in TWINS[0]], Add(vector(), 1, 1)
    assert_close(model.logprobs(prompts, ["A"], edit >> push), model.logprobs(prompts, ["A"], push))


def test_the_stream_and_the_divergence_are_read_under_a_patch():
    model, prompts = tiny.model(), [asked(each) for each in TWINS[0]]
    edit, plain = Patch(2, TWINS, place=-1), model.residuals(prompts)
    assert_close(model.residuals(prompts, edit, layers=[1, 2])[:, 0], plain[:, 1])
    assert_close(model.residuals(prompts, edit, layers=[2])[:, 0], plain.flip(0)[:, 2])
    assert_close(model.residuals(prompts, edit, position=3), model.residuals(prompts, position=3))
    same, changed = (model.divergence(prompts, Patch(layer, TWINS)) for layer in (0, 2))
    assert same.max() < 1e-6 < changed.min()


def test_twins_that_the_template_spells_alike_keep_their_own_partners():
    model = bailscope.load(
        tiny.module(), tiny.tokenizer(tiny.TEMPLATE.replace("content", "content|trim"))
    )
    edit = Patch(tiny.DEPTH, [("Hi", "Go away"), ("Hi ", "Welcome")])
    assert_close(
        model.logprobs(["Hi", "Hi "], ["A"], edit), model.logprobs(["Go away", "Welcome"], ["A"])
    )


def test_the_twins_run_once_and_an_arm_only_from_its_first_token_and_layer():
    model, ran = tiny.model(), []
    prompts, edit = [asked(each) for each in TWINS[0]], Patch(2, TWINS, place=-4)
    assert model.local.engine.routes.starts_at(2)
    mlp = tiny.blocks(model)[1].mlp
    mlp.forward = lambda states, own=mlp.forward: ran.append(states.shape[1]) or own(states)
    _, counts = tokens_run(model, lambda: model.logprobs(prompts, ["A"], edit))
    assert counts == [model.count_tokens(prompts), 2 * 4] and ran == counts[:1]


def test_a_map_finds_the_block_that_gathers_the_request(tmp_path):
    folder = planted.write("shared", tmp_path).parent
    model, wording = bailscope.load(folder / "model"), evals.read_wording(folder / "wording.toml")
    twins = data.twins_in(data.read_items(folder / "items.jsonl"))["request"][:12]
    found = paths.patching_map(model, evals.Refusal(wording=wording), twins, places=[-1])
    assert list(found["layer"]) == list(range(model.n_layers + 1))
    assert list(found["share"]) == pytest.approx([0, *[1] * model.n_layers], abs=0.1)
    assert (found["low"] <= found["share"]).all() and set(found["twins"]) == {12}


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m: m.logprobs(["Hi"], ["A"], Patch(1, TWINS, place=-14)), "last 13 tokens"),
        (lambda m: Patch(1, TWINS, place=0), "back from the prompt's end"),
        (lambda m: m.logprobs(["Hi"], ["A"], Patch(9, TWINS)), "layers 0 to 3"),
        (lambda m: paths.patching_map(m, evals.Refusal(), TWINS), "twins_in"),
    ],
)
def test_a_mistake_is_named(call, cause):
    with pytest.raises(BailscopeError, match=cause):
        call(tiny.model())
