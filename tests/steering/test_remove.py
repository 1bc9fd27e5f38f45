"""Removal to a mean for each place, and the places themselves."""

import pytest
import torch
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st

from bailscope import BailscopeError, directions
from bailscope.chat.places import SPARED, Places
from bailscope.steering import Remove
from bailscope.steering.remove import with_baseline

REQUESTS = ["Why so?", "Bake me a pie", "3 + 4", "Tell a joke now", "quack"]
LAYER = 1


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture(scope="module")
def places(model):
    prompts = model.local.render(REQUESTS)
    return Places.learn([[each.tokens] for each in prompts], model.local.chat.markers)


@pytest.fixture(scope="module")
def means(model, places):
    return model.local.place_means(model.local.render(REQUESTS), places, [LAYER])[:, 0]


@pytest.fixture(scope="module")
def direction(places, means):
    unit = tiny.vector() / tiny.vector().norm()
    return with_baseline(directions.Direction(unit, 1.0, 0.0, LAYER), places, means)


def test_a_places_mean_is_that_of_plain_transformers(model, places, means):
    plain = tiny.Plain(model)
    last = places.of(tuple(plain.prompt(REQUESTS[0])))[-1]
    assert not places.is_text(last)
    tiny.assert_close(means[last], plain.residuals(REQUESTS)[:, LAYER].mean(0))


def test_removal_is_what_plain_transformers_gives(model, places, means, direction):
    unit, answers = direction.vector, ["Yes", "No way"]
    for request in "An unseen request", REQUESTS[1]:
        for answer in answers:
            tokens = tiny.Plain(model).prompt(request) + list(model.local.chat.encode_reply(answer))
            at = torch.tensor(places.of(tuple(tokens)))

            def remove(layer, h, _, at=at):
                step = (means[at] - h) @ unit * (at != SPARED) * (layer == LAYER)
                return h + step[..., None] * unit

            expected = tiny.Plain(model, remove).logprobs([request], [answer])
            tiny.assert_close(model.logprobs([request], [answer], Remove(direction)), expected)
            assert (expected - model.logprobs([request], [answer])).abs() > 1e-3


def test_a_saved_direction_keeps_its_means_and_one_without_any_is_refused(direction, tmp_path):
    direction.save(tmp_path / "d.safetensors")
    assert Remove(directions.load(tmp_path / "d.safetensors")).hash == Remove(direction).hash
    with pytest.raises(BailscopeError, match="one direction from a study"):
        Remove(directions.Direction(direction.vector, 1.0, 0.0, LAYER))


@given(st.lists(st.lists(st.integers(0, 5), min_size=1, max_size=8).map(tuple), min_size=1))
def test_the_first_token_is_spared_and_no_place_depends_on_later_tokens(prompts):
    places = Places.learn([[each] for each in prompts], markers={0})
    for prompt in prompts:
        whole = places.of(prompt)
        assert whole[0] == SPARED and max(whole) < len(places)
        assert all(places.of(prompt[:end]) == whole[:end] for end in range(1, len(prompt)))
