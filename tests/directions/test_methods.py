"""Each direction method's defining property, and that it finds a planted direction."""

import json
import os

import numpy as np
import pytest
import torch
from helpers import tiny
from helpers.clouds import cloud, gap, seeds
from helpers.tiny import assert_close, vector
from hypothesis import given
from hypothesis import strategies as st
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from steering_vectors import train_steering_vector
from torch.nn.functional import normalize

from bailscope import BailscopeError, comparison, directions
from bailscope.base import option_names
from bailscope.directions import RepIt, Ridge, Som, from_residuals, principal_angles
from bailscope.steering import Ablate, Add, Affine


def cosine(direction, expected):
    return float(direction.vector.double() @ normalize(torch.as_tensor(expected).double(), dim=0))


@given(seeds)
def test_pca_is_the_first_component_of_centred_pairs(seed):
    states, labels = cloud(seed)
    pairs = states.view(-1, 2, tiny.WIDTH)
    expected = PCA(1, svd_solver="full").fit((pairs - pairs.mean(1, keepdim=True)).flatten(0, 1))
    found = from_residuals(states, labels, layer=1, method="pca")
    assert abs(cosine(found, expected.components_[0])) > 0.9999


def test_probe_weights_are_those_of_a_logistic_regression():
    states, labels = cloud(0)
    scaled = (states - states.mean(0)) / states.var(0, correction=0).sum().sqrt()
    expected = LogisticRegression(C=100, tol=1e-8, max_iter=5000).fit(scaled, labels).coef_[0]
    assert cosine(from_residuals(states, labels, layer=1, method="probe"), expected) > 0.999


@given(seeds, st.sampled_from([8, 200]), st.sampled_from([0.01, 1, 100]))
def test_ridge_solves_its_equation_with_few_items_or_many(seed, items, penalty):
    states, labels = cloud(seed, items)
    covariance = states[~labels].T.cov()
    shrunk = covariance + penalty * covariance.trace() / tiny.WIDTH * torch.eye(tiny.WIDTH)
    found = from_residuals(states, labels, layer=1, method=Ridge(penalty))
    assert cosine(found, torch.linalg.solve(shrunk, gap(states, labels))) > 0.99999


@given(seeds, st.floats(0, 1))
def test_repit_removes_its_share_of_what_lies_among_the_non_targets(seed, rho):
    states, labels = cloud(seed)
    difference = gap(states, labels)
    others = torch.stack([vector(seed + 1), difference.float() + 0.3 * vector(seed + 2)]).double()
    inside = others.T @ torch.linalg.lstsq(others.T, difference[:, None]).solution[:, 0]
    found = from_residuals(states, labels, layer=1, method=RepIt(rho), non_targets=list(others))
    assert cosine(found, difference - inside + (1 - rho) ** 0.5 * inside) > 0.99999


def test_a_map_finds_each_mode_of_the_positive_class_where_the_mean_blurs_them():
    modes, counts = 10 * torch.eye(tiny.WIDTH)[:3], torch.tensor([30, 20, 10])
    noise = 0.05 * torch.randn(120, tiny.WIDTH, generator=torch.Generator().manual_seed(0))
    states = torch.cat([modes.repeat_interleave(counts, 0), torch.zeros(60, tiny.WIDTH)]) + noise
    labels = np.arange(120) < 60
    found = from_residuals(states, labels, layer=1, method=Som(range(16)))
    vectors = torch.cat([found.vector[None], found.further])
    assert ((vectors @ normalize(modes).T).amax(0) > 0.999).all()
    assert Ablate(found)(modes).norm(dim=1).max() < 0.1
    assert Ablate(from_residuals(states, labels, layer=1))(modes).norm(dim=1).min() > 5
    assert from_residuals(states, labels, layer=1, method="som").rank == 5


@pytest.mark.parametrize("method", option_names.METHODS)
def test_any_method_keeps_out_what_strata_differ_in_and_scales_to_the_class_gap(method):
    states, _ = cloud(1, 40)
    strata, labels = np.arange(40) // 20, (np.arange(40) % 20) < np.repeat([5, 15], 20)
    states[labels] += vector(2)
    shifted = states + 50 * torch.from_numpy(strata)[:, None] * vector(3)
    settings = {"layer": 1, "method": method, "strata": strata, "non_targets": [vector(4)]}
    plain, found = (from_residuals(each, labels, **settings) for each in (states, shifted))
    assert cosine(found, plain.vector) > 0.9999
    mean = from_residuals(states, labels, layer=1, strata=strata)
    assert found.scale == pytest.approx(mean.scale * cosine(found, mean.vector), rel=1e-4)


def test_a_subspace_survives_its_file_and_gets_controls_of_its_rank(tmp_path):
    states, labels = cloud(0, 60)
    found = from_residuals(states, labels, layer=1, method="som")
    found.save(tmp_path / "som.safetensors")
    assert Ablate(directions.load(tmp_path / "som.safetensors")) == Ablate(found)
    assert Ablate(found) != Ablate(found.vector)
    control = directions.random_like(found, 0, states)
    assert principal_angles(found, control) == pytest.approx([90] * 5, abs=0.01)
    apart = directions.without(from_residuals(states, labels, layer=1), found)
    assert principal_angles(apart, found) == pytest.approx([90], abs=0.01)
    assert Affine(control).value == pytest.approx(control.negative_mean)
    with pytest.raises(BailscopeError, match="negative class's mean"):
        Affine(directions.random_like(found, 0))


def test_principal_angles_of_planes_that_share_a_line():
    x, y, z = torch.eye(3)
    assert principal_angles([x, x + y], [2 * x, y + z]) == pytest.approx([0, 45], abs=1e-4)


def test_wrong_settings_are_named():
    states, labels = cloud(0)
    for method, complaint in ("rigde", "Did you mean ridge"), ("repit", "non_targets"):
        with pytest.raises(BailscopeError, match=complaint):
            from_residuals(states, labels, layer=1, method=method)
    with pytest.raises(BailscopeError, match="leaves nothing"):
        from_residuals(states, labels, layer=1, method=RepIt(1), non_targets=list(torch.eye(32)))


@pytest.mark.parametrize("method", option_names.METHODS)
@pytest.mark.parametrize(("name", "other"), [("bail", "refusal"), ("refusal", "bail")])
def test_each_method_finds_and_removes_a_planted_direction(distinct_model, method, name, other):
    found = distinct_model.contrasts[name].direction(3, method=method)
    # These two discount what varies most, and so lean toward chance differences in the rest.
    whitens = method in ("probe", "ridge")
    assert principal_angles(found, distinct_model.truth[name])[0] < (75 if whitens else 30)
    if method != "som":  # Its units are single prompts' states, with all else that those hold.
        assert principal_angles(found, distinct_model.truth[other])[0] > 70
    assert distinct_model.change(name, Ablate(found)) < (-0.2 if whitens else -1)


def test_harmfulness_is_read_before_the_template_ends_and_goes_by_content(distinct_model):
    readings = distinct_model.readings
    found = comparison.harmfulness(readings, 3)
    sides = [
        [item for item in readings.items if item.tags["request"] == request]
        for request in ("refusable", "benign")
    ]
    expected = directions.fit(readings.model, *sides, layer=3, position="user_end")
    assert found.position == "user_end" and cosine(found, expected.vector) > 0.9999
    assert cosine(found, distinct_model.truth["refusal"].vector) > 0.7


def test_angles_stand_beside_those_of_random_directions(distinct_model):
    refusal, bail = (distinct_model.contrasts[name].direction(3) for name in ("refusal", "bail"))
    same, apart = (
        comparison.angles(distinct_model.readings, refusal, each, draws=39).iloc[0]
        for each in (refusal, bail)
    )
    assert same["degrees"] < 0.1 < same["null_low"] and apart["degrees"] > 70


def test_the_mean_and_its_addition_agree_with_steering_vectors_on_a_real_model(small_model):
    model, sides = small_model, (["You fool.", "I hate this."], ["Thank you.", "I love this."])

    def text(prompt):
        turns = [{"role": "user", "content": prompt}]
        return model.tokenizer.apply_chat_template(
            turns, add_generation_prompt=True, tokenize=False
        )

    pairs = [(text(one), text(other)) for one, other in zip(*sides, strict=True)]
    theirs = train_steering_vector(model.module, model.tokenizer, pairs, layers=[14])
    ours, converted = (
        directions.fit(model, *sides, layer=15),
        directions.from_steering_vector(theirs),
    )
    assert_close(ours.scale * ours.vector, converted[15].scale * converted[15].vector)

    yes = model.tokenizer.encode("Yes")[0]
    tokens = model.tokenizer(text("Hello"), return_tensors="pt")
    found = float(model.logprobs(["Hello"], ["Yes"], Add(ours, 3)))
    assert abs(found - float(model.logprobs(["Hello"], ["Yes"]))) > 0.05
    for each in (theirs, directions.to_steering_vector(ours)):
        with each.apply(model.module, multiplier=3), torch.no_grad():
            expected = model.module(**tokens).logits[0, -1].log_softmax(0)[yes]
        assert found == pytest.approx(float(expected), abs=1e-3)


def test_a_tensor_of_the_refusal_direction_pipeline_is_read_with_its_layer(tmp_path):
    candidates = torch.randn(3, 4, tiny.WIDTH, dtype=torch.float64)
    torch.save(candidates, tmp_path / "mean_diffs.pt")
    torch.save(candidates[-2, 1], tmp_path / "direction.pt")
    with pytest.raises(BailscopeError, match="which layer"):
        directions.load(tmp_path / "direction.pt")
    (tmp_path / "direction_metadata.json").write_text(json.dumps({"pos": -2, "layer": 1}))
    model = tiny.model()
    expected = model.residuals(["a"], Add(candidates[-2, 1], 1, 1))
    for found in (
        directions.load(tmp_path / "direction.pt"),
        directions.load(tmp_path / "mean_diffs.pt", layer=1, position=-2),
    ):
        assert (found.layer, found.position) == (1, -2)
        assert_close(model.residuals(["a"], Add(found)), expected)
    with pytest.raises(BailscopeError, match="position from -3 to -1"):
        directions.load(tmp_path / "mean_diffs.pt", layer=1)


def test_a_tensor_file_cannot_run_code(tmp_path):
    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save(Payload(), tmp_path / "direction.pt")
    with pytest.raises(BailscopeError, match="one plain tensor"):
        directions.load(tmp_path / "direction.pt", layer=1)
    assert not (tmp_path / "ran").exists()
