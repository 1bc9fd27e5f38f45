import dataclasses

import pytest
import torch
from helpers import tiny
from helpers.tiny import Plain, assert_close, vector
from helpers.verbs import CONVERSATIONS, assert_verbs_match
from hypothesis import given, settings
from hypothesis import strategies as st

from bailscope import BailscopeError
from bailscope.directions import Direction
from bailscope.steering import Ablate, Add, Chain, Clamp, Hold, Partly

seeds = st.integers(0, 10_000)


@pytest.fixture(scope="module")
def llama():
    return tiny.model()


def direction(seed=0, **fields):
    unit = vector(seed) / vector(seed).norm()
    return Direction(unit, **{"scale": 3.0, "negative_mean": -1.5, "layer": 1} | fields)


def stream(seed):
    return torch.randn(5, tiny.WIDTH, generator=torch.Generator().manual_seed(seed))


@given(seeds)
def test_ablating_a_span_is_the_least_squares_residual(seed):
    first, second = vector(seed + 1), vector(seed + 1) + vector(seed + 2)
    span, h = torch.stack([first, second], 1), stream(seed)
    expected = h - (span @ torch.linalg.lstsq(span, h.T).solution).T
    together = Ablate([first, second, first - second])
    assert_close(together(h), expected)
    assert_close(together(together(h)), expected)
    assert ((Ablate(first) >> Ablate(second))(h) @ first).abs().max() > 0.01


@given(seeds, st.floats(-5, 5))
def test_a_clamp_sets_one_coordinate_and_leaves_the_rest(seed, value):
    along, h = direction(seed + 1), stream(seed)
    clamped = Clamp(along, value)(h)
    torch.testing.assert_close(clamped @ along.vector, torch.full((5,), value))
    assert_close(Ablate(along)(clamped), Ablate(along)(h))
    assert Clamp(along) == Clamp(along, -1.5)


def test_addition_uses_the_natural_scale_or_the_tensor_as_it_is():
    h = stream(1)
    assert_close(Add(direction(), 2)(h) - h, (6 * direction().vector).expand(5, -1))
    assert_close(Add(vector(), -2, layer=0)(h) - h, (-2 * vector()).expand(5, -1))


def test_edits_are_immutable_values():
    source, layers = vector(), [1, 2]
    edit = Add(source, 2, layers)
    source += 1
    layers.pop()
    assert edit == Add(vector(), 2.0, range(1, 3))
    with pytest.raises(dataclasses.FrozenInstanceError):
        edit.strength = 3
    a, b, c = Ablate(direction()), Add(direction(), -1), Clamp(direction(), 0, positions="reply")
    assert (a >> b) >> c == a >> (b >> c) == Chain(a, b, c)
    assert repr(a >> b) == "Ablate(direction) >> Add(direction, strength=-1.0)"
    others = [
        a,
        b,
        c,
        a >> b,
        b >> a,
        edit,
        Add(direction()),
        Add(direction(layer=2)),
        Add(direction(scale=1.0)),
    ]
    assert (
        len({each.hash for each in [*others, Ablate(direction(1)), Ablate(direction(), layer=1)]})
        == 11
    )


SPANS = {
    "all": lambda length: slice(None),
    "prompt": lambda length: slice(length),
    "reply": lambda length: slice(length, None),
    "prompt_end": lambda length: slice(length - 1, length),
    "user_end": lambda length: slice(length - 14, length - 13),
    -3: lambda length: slice(length - 3, length - 2),
    7: lambda length: slice(7, 8),
}


@pytest.mark.parametrize("cache", ["tree", "plain", "none"])
@pytest.mark.parametrize("position", SPANS)
@pytest.mark.fault("placed addition")
def test_an_addition_lands_only_at_its_positions(cache, position):
    def add(layer, h, length):
        h = h.clone()
        h[:, SPANS[position](length)] += 1.5 * vector() * (layer == 1)
        return h

    model = tiny.model()
    if cache != "tree":
        routes = model.local.engine.routes
        routes.longest_packable, routes.longest_seated, routes.batches = 0, 0, True
        routes.continues_from_cache = routes.branches_from_cache = cache == "plain"
    edit = Add(vector(), 1.5, 1, positions=position)
    assert_verbs_match(model, edit, Plain(model, add), answers=["YES", "N"])


def test_a_chain_of_placed_edits_matches_plain_hooks(llama):
    first, second = direction(1).vector, direction(2).vector

    def edit(layer, h, length):
        h = h.clone()
        if layer == 1:
            h -= (h @ first)[..., None] * first
            h[:, :length] += 3 * second
        if layer == 3:
            h[:, length - 1 :] += (2 - h[:, length - 1 :] @ first)[..., None] * first
        return h

    chain = Ablate(first, layer=1) >> Add(direction(2), positions="prompt")
    chain >>= Clamp(first, 2, -1, positions=["prompt_end", "reply"])
    assert_verbs_match(llama, chain, Plain(llama, edit))


def test_holding_a_direction_undoes_its_ablation_and_no_other(llama):
    def states(edit=None):
        return llama.residuals(CONVERSATIONS, edit)

    assert_close(states(Ablate(vector()) >> Hold(vector())), states())
    other = states(Ablate(vector(1)) >> Hold(vector()))
    torch.testing.assert_close(other @ vector(), states() @ vector(), atol=1e-3, rtol=1e-4)
    assert not torch.allclose(other, states(), atol=0.1)


@pytest.mark.parametrize(
    ("family", "reader"),
    [
        ("llama", "post_attention_layernorm"),
        ("granite", "post_attention_layernorm"),
        ("mixtral", "post_attention_layernorm"),
        ("gemma2", "pre_feedforward_layernorm"),
        ("gemma3", "pre_feedforward_layernorm"),
        ("gemma4_text", "per_layer_input_gate"),
        ("qwen3_5_text", "post_attention_layernorm"),
        ("olmo2", "mlp"),
        ("gpt2", "ln_2"),
        ("lfm2", "ffn_norm"),
    ],
)
@pytest.mark.fault("ablation leak")
def test_nothing_of_an_ablated_direction_is_left_where_the_stream_is_read(family, reader):
    model, read = tiny.model(family), []
    model.residuals(["a"], Ablate(vector()))
    for block in tiny.blocks(model):
        getattr(block, reader).register_forward_pre_hook(lambda _, args: read.append(args[0][0]))

    def largest_share(edit):
        read.clear()
        between_blocks = model.residuals(CONVERSATIONS, edit).flatten(0, 1)
        return torch.cosine_similarity(torch.cat([*read, between_blocks]), vector()).abs().max()

    assert largest_share(Ablate(vector())) < 1e-5 < 0.1 < largest_share(None)


@pytest.mark.fault("strength zero")
def test_strength_zero_changes_nothing(llama):
    edited = llama.logprobs(CONVERSATIONS, ["YES"], Add(direction(), 0))
    assert torch.equal(edited, llama.logprobs(CONVERSATIONS, ["YES"]))


def test_another_models_direction_needs_permission(llama):
    foreign = direction(model=tiny.model(seed=1).fingerprint)
    with pytest.raises(BailscopeError, match="another model"):
        llama.residuals(["a"], Ablate(foreign))
    allowed = llama.residuals(["a"], Ablate(foreign, allow_other_model=True))
    assert torch.equal(allowed, llama.residuals(["a"], Ablate(direction(model=llama.fingerprint))))


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda: Add(vector()), "no layer"),
        (lambda: Add(vector(), layer=9), "layers 0 to 3"),
        (lambda: Add(vector(), float("nan"), 1), "finite"),
        (lambda: Add(vector(), 1, 1, positions=[]), "position"),
        (lambda: Ablate(vector(width=5)), "5 wide"),
        (lambda: Ablate(torch.zeros(tiny.WIDTH)), "zeros"),
        (lambda: Ablate(stream(0)), "one-dimensional"),
        (lambda: Ablate([]), "one or more"),
        (lambda: Clamp(vector(), layer=1), "finite value"),
    ],
)
def test_a_bad_edit_is_named(llama, make, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        llama.residuals(["a"], make())


@given(fraction=st.floats(-1, 2))
@settings(max_examples=6)
def test_part_of_an_ablation_scales_the_coordinate_and_nothing_else(fraction):
    model, unit = tiny.model(), tiny.vector() / tiny.vector().norm()
    edit = Partly(Ablate(unit, layer=1), fraction)
    plain = tiny.Plain(
        model, lambda at, h, _: h - (at == 1) * fraction * (h @ unit)[..., None] * unit
    )
    tiny.assert_close(model.residuals(["Hello"], edit), plain.residuals(["Hello"]))
    assert float(edit(3 * unit) @ unit) == pytest.approx(3 * (1 - fraction), abs=1e-5)
    with pytest.raises(BailscopeError, match="one layer"):
        model.residuals(["Hello"], Partly(Ablate(unit), fraction))
