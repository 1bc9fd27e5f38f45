import json

import numpy as np
import pytest
import safetensors.torch
import statsmodels.api as sm
import torch
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold

from bailscope import BailscopeError, directions, probes
from bailscope.data import Item
from bailscope.probes.span import Span


def noise(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def test_a_direction_is_the_difference_of_plain_transformers_means():
    model = tiny.model()
    positive, negative = ["no!", "never", "stop"], ["yes", "go on"]
    items = [Item.of(text, cluster="c") for text in positive]
    fitted = directions.fit(model, items, negative, layer=-2)
    means = [tiny.Plain(model).residuals(texts)[:, 2].mean(0) for texts in (positive, negative)]
    tiny.assert_close(fitted.scale * fitted.vector, means[0] - means[1])
    assert fitted.negative_mean == pytest.approx(float(means[1] @ fitted.vector), abs=1e-4)
    assert (fitted.layer, fitted.model) == (2, model.fingerprint)
    assert set(fitted.clusters) == {"c", *(Item.of(text).cluster for text in negative)}
    with pytest.raises(BailscopeError, match="degenerate"):
        directions.fit(model, positive, negative, layer=0)


@given(st.integers(0, 1000))
def test_strata_keep_a_confound_out_as_regression_does(seed):
    strata = np.arange(60) < 30
    labels = (np.arange(60) % 5 == 0) ^ strata
    states = noise(60, 4, seed=seed)
    states[:, 0] += 20 * torch.from_numpy(strata)
    within = directions.from_residuals(states, labels, layer=1, strata=strata)
    design = sm.add_constant(np.column_stack([labels, strata]).astype(float))
    expected = [sm.OLS(column, design).fit().params[1] for column in states.double().numpy().T]
    np.testing.assert_allclose(within.scale * within.vector, expected, atol=1e-5)
    assert directions.from_residuals(states, labels, layer=1).scale > 5 * within.scale


def test_a_missing_label_is_not_a_positive_one():
    with pytest.raises(BailscopeError, match="0 or 1"):
        directions.from_residuals(noise(3, 4), [1, 0, np.nan], layer=1)


@pytest.mark.fault("nothing to find")
def test_one_class_is_reported_with_its_counts():
    with pytest.raises(BailscopeError, match="0 positive and 3 negative"):
        directions.from_residuals(noise(3, 4), [0, 0, 0], layer=1)


def test_a_direction_comes_back_whole_from_its_file(tmp_path):
    about = {"name": "bail", "model": "f00", "clusters": ("a", "é"), "provenance": {"seed": 3}}
    saved = directions.from_residuals(
        noise(4, 8), [1, 0, 1, 0], layer=np.int64(2), position=-2, **about
    )
    saved.save(tmp_path / "d.safetensors")
    loaded = directions.load(tmp_path / "d.safetensors")
    assert torch.equal(
        safetensors.torch.load_file(tmp_path / "d.safetensors")["vector"], saved.vector
    )
    assert torch.equal(loaded.vector, saved.vector)
    assert torch.equal(loaded.spread, saved.spread)
    tensors = {"vector": None, "spread": None}
    assert vars(loaded) | tensors == vars(saved) | tensors


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        (None, "not written by bailscope"),
        ({"bailscope": json.dumps({"format_version": 99})}, "version 99"),
    ],
)
def test_a_foreign_or_newer_file_is_refused(tmp_path, metadata, complaint):
    safetensors.torch.save_file({"vector": torch.ones(1)}, tmp_path / "d", metadata)
    with pytest.raises(BailscopeError, match=complaint):
        directions.load(tmp_path / "d")


def test_probes_find_the_planted_layer_only():
    labels = np.arange(120) % 2
    states = noise(120, 2, 200)
    states[:, 1, 0] += 6 * torch.from_numpy(labels)
    table = probes.by_layer(states, labels, np.arange(120) // 4).set_index("layer")
    assert set(table["kind"]) == {"logistic", "mass_mean"}
    assert table.loc[1, "auc"].min() > 0.99
    assert (table.loc[0, "auc"] - 0.5).abs().max() < 0.17
    assert (table["shuffled_auc"] - 0.5).abs().max() < 0.12


def test_probes_cannot_score_by_remembering_clusters():
    clusters = np.arange(240) // 4
    labels, states = clusters % 2, noise(60, 1, 300)[clusters] + 0.1 * noise(240, 1, 300, seed=1)
    assert probes.by_layer(states, labels, np.arange(240))["auc"].min() > 0.9
    assert probes.by_layer(states, labels, clusters)["auc"].max() < 0.7


def test_cross_validation_in_the_span_equals_a_plain_loop_at_full_width():
    labels, clusters = np.arange(40) % 2, np.arange(40) // 2
    states = noise(40, 1, 90) + 0.25 * torch.from_numpy(labels)[:, None, None]
    table = probes.by_layer(states, labels, clusters).set_index("kind")
    folds = list(GroupKFold(5, shuffle=True, random_state=0).split(labels, groups=clusters))
    for kind in ("logistic", "mass_mean"):
        fitted = [probes.fit(states[train, 0], labels[train], kind) for train, _ in folds]
        aucs = [
            roc_auc_score(labels[test], probe(states[test, 0]))
            for probe, (_, test) in zip(fitted, folds, strict=True)
        ]
        assert table.loc[kind, "pairs"] == 5 * 4 * 4
        assert table.loc[kind, "auc"] == pytest.approx(np.mean(aucs), abs=0.015)


@given(st.integers(0, 1000), st.sampled_from([3, 30, 200]), st.sampled_from([0.0, 0.5, 20.0]))
def test_probes_solved_together_are_scikit_learns(seed, width, separation):
    random = np.random.default_rng(seed)
    labels = np.arange(48) % 3 == 0
    features = random.normal(size=(48, width)) * np.arange(1, width + 1) ** -1.0
    features += separation * labels[:, None] / width
    features -= features.mean(0)
    train = np.arange(48)[:, None] % 4 != np.arange(4)
    together = Span(features).logistic(np.tile(labels[:, None], 4), train)
    for scores, rows in zip(together.T, train.T, strict=True):
        scaled = features / np.sqrt(features[rows].var(0).sum())
        alone = LogisticRegression(C=100, class_weight="balanced", solver="newton-cg", tol=1e-9)
        expected = alone.fit(scaled[rows], labels[rows]).decision_function(scaled)
        np.testing.assert_allclose(scores, expected, atol=0.01, rtol=1e-3)


def test_identical_residuals_are_at_chance():
    table = probes.by_layer(torch.ones(20, 1, 8), np.arange(20) % 2, np.arange(20) // 2)
    assert (table["auc"] == 0.5).all()


@pytest.mark.parametrize("kind", ["logistic", "mass_mean"])
def test_a_saved_probe_splits_the_classes_at_zero(tmp_path, kind):
    labels = np.arange(40) < 10
    states = 100 + noise(40, 6) + 5 * torch.from_numpy(labels)[:, None]
    probes.fit(states, labels, kind).save(tmp_path / "p.safetensors")
    assert ((probes.load(tmp_path / "p.safetensors")(states) > 0).numpy() == labels).all()
    with pytest.raises(BailscopeError, match="not hold a direction"):
        directions.load(tmp_path / "p.safetensors")
