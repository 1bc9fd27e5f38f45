from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import tiny

from bailscope import data, directions, steering, study
from bailscope.base.errors import BailscopeError

WIDTH = 200


@pytest.fixture(scope="module")
def model():
    return tiny.model()


def stream(items, seed=0):
    """Its variance falls off as one over the rank."""
    noise = torch.randn(items, WIDTH, generator=torch.Generator().manual_seed(seed))
    return 5 + noise / torch.arange(1, WIDTH + 1) ** 0.5


def moved(direction, states):
    return float((states @ direction.vector).std())


def test_a_direction_fitted_on_coin_flips_does_not_beat_its_controls():
    fresh, wins = stream(500, seed=99), []
    for seed in range(60):
        flips = np.random.default_rng(seed).permutation(64) % 2
        fitted = directions.from_residuals(stream(64, seed), flips, layer=1)
        control = directions.random_like(fitted, seed)
        uniform = replace(fitted, vector=torch.nn.functional.normalize(torch.randn(WIDTH), dim=0))
        wins.append(
            [moved(fitted, fresh) > 1.5 * moved(each, fresh) for each in (control, uniform)]
        )
    over_control, over_uniform = np.mean(wins, 0)
    assert over_control < 0.25 and over_uniform > 0.9


def test_a_control_matches_its_direction_and_follows_its_seed_through_a_file(tmp_path):
    like = directions.from_residuals(stream(40), np.arange(40) % 2, layer=5)
    like.save(tmp_path / "d.safetensors")
    first, other = (directions.random_like(like, seed) for seed in (1, 2))
    again = directions.random_like(directions.load(tmp_path / "d.safetensors"), 1)
    assert (first.layer, first.scale) == (5, like.scale)
    assert torch.equal(first.vector, again.vector) and not torch.equal(first.vector, other.vector)
    assert abs(first.vector @ like.vector) < 1e-5


def test_the_spread_has_the_covariance_of_the_residuals():
    states = stream(400)
    spread = directions.from_residuals(states, np.arange(400) % 2, layer=1).spread
    ratios = spread.square().mean(0) / states.var(0)
    assert ratios.mean() == pytest.approx(1, abs=0.1)


def test_a_streamed_fit_keeps_the_spread_of_a_fit_to_residuals(model):
    prompts = [f"{'a ' * n}word {n}" for n in range(12)]
    streamed = directions.fit(model, prompts[:5], prompts[5:], layer=1)
    states = model.residuals(prompts, layers=[1])[:, 0]
    whole = directions.from_residuals(states, np.arange(12) < 5, layer=1)
    torch.testing.assert_close(streamed.spread, whole.spread)
    torch.testing.assert_close(streamed.vector, whole.vector)


def test_a_direction_with_no_spread_gets_its_controls_from_the_model(model, tmp_path):
    vector = torch.nn.functional.normalize(torch.ones(model.d_model), dim=0)
    imported = directions.Direction(vector, 1.0, None, 1, name="mine")
    with pytest.raises(BailscopeError, match="controls_for"):
        directions.random_like(imported, 0)
    items = data.builtin_conversations()[:4]
    done = study.evaluate(
        "bail", model, ablate=imported, items=items, max_new_tokens=2, out=tmp_path, progress=False
    )
    drawn = directions.controls_for(model, imported, items=items)
    ran = done.trials.groupby("arm")["edit"].first()
    for number, control in enumerate(drawn):
        assert steering.Chain(steering.Ablate([control])).hash in ran[f"ablate:random{number}"]
    methods = done.report.read_text().partition('id="methods-paragraph"')[2].partition("</p>")[0]
    assert "Ablate(mine" in methods and "ablate:random0 and ablate:random1" in methods


def test_a_report_names_no_control_that_was_not_run(model, tmp_path):
    fitted = directions.fit(model, ["a", "b c"], ["d", "e f"], layer=1)
    options = {"limit": 2, "max_new_tokens": 2, "out": tmp_path, "progress": False}
    done = study.evaluate("bail", model, ablate=fitted, random_controls=0, **options)
    page = done.report.read_text().partition("<script")[0]
    assert "grey tick" not in page and "random" not in page
