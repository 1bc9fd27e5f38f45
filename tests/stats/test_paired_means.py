import math
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers.machine import ROOT
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg, stats

from bailscope.base.errors import BailscopeError
from bailscope.stats.means import cluster_mean

CHANGE = (-1, 1)


def by_matrices(values, clusters):
    """Bell and McCaffrey's standard error and degrees of freedom, from their definitions."""
    n = len(values)
    residual_maker = np.eye(n) - 1 / n
    columns = []
    for cluster in np.unique(clusters):
        rows = clusters == cluster
        adjustment = linalg.inv(linalg.sqrtm(residual_maker[np.ix_(rows, rows)]))
        columns.append(residual_maker[:, rows] @ adjustment @ np.full(rows.sum(), 1 / n))
    scores = np.column_stack(columns)
    eigenvalues = np.linalg.eigvalsh(scores.T @ scores)
    return np.linalg.norm(values @ scores), eigenvalues.sum() ** 2 / (eigenvalues**2).sum()


def flipped(items, changed, size):
    values = np.arange(items) < changed
    return cluster_mean(values, np.arange(items) // size, bounds=CHANGE)


@given(st.lists(st.integers(1, 9), min_size=2, max_size=10), st.integers(0, 999))
def test_the_t_interval_is_the_one_that_the_matrices_define(sizes, seed):
    random = np.random.default_rng(seed)
    clusters = random.permutation(np.repeat(np.arange(len(sizes)), sizes))
    values = random.normal(0.5, 1, len(clusters))
    error, freedom = by_matrices(values, clusters)
    found = cluster_mean(values, clusters)
    assert (found.low, found.high) == pytest.approx(
        stats.t.interval(0.95, freedom, values.mean(), error)
    )
    assert found.p == pytest.approx(2 * stats.t.sf(abs(values.mean()) / error, freedom))


def test_equal_clusters_give_the_t_test_on_their_means():
    values = np.random.default_rng(0).normal(0.3, 1, (9, 4))
    expected = stats.ttest_1samp(values.mean(axis=1), 0)
    found = cluster_mean(values.ravel(), np.repeat(list("abcdefghi"), 4))
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert (found.p, found.n, found.clusters) == (pytest.approx(expected.pvalue), 36, 9)


@pytest.mark.parametrize(("yes", "n"), [(0, 6), (1, 12), (3, 6), (5, 40), (11, 12), (12, 12)])
def test_a_sparse_rate_of_independent_items_gets_wilsons_interval(yes, n):
    found = cluster_mean(np.arange(n) < yes, range(n), bounds=(0, 1))
    expected = stats.binomtest(yes, n).proportion_ci(method="wilson")
    assert (found.low, found.high) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize(("up", "down", "n"), [(0, 0, 9), (1, 0, 12), (4, 1, 20), (0, 5, 6)])
def test_sparse_changes_of_independent_items_get_tangos_interval(up, down, n):
    def tango(null):
        linear = -up - down + (2 * n - up + down) * null
        rate_down = (math.sqrt(linear**2 + 8 * n * down * null * (1 - null)) - linear) / (4 * n)
        return (up - down - n * null) / math.sqrt(n * (2 * rate_down + null * (1 - null)))

    found = cluster_mean([1] * up + [-1] * down + [0] * (n - up - down), range(n), bounds=CHANGE)
    assert (tango(found.low), -tango(found.high)) == pytest.approx([stats.norm.ppf(0.975)] * 2)
    assert found.p == pytest.approx(stats.chi2.sf((up - down) ** 2 / max(up + down, 1), 1))


@pytest.mark.parametrize("clusters", [6, 12, 36])
@pytest.mark.parametrize("size", [1, 2, 3])
def test_no_item_one_item_or_every_item_changes(clusters, size):
    items = clusters * size
    none, one, most, every = (flipped(items, k, size) for k in (0, 1, items - 1, items))
    unseen = stats.binomtest(0, clusters).proportion_ci(method="wilson").high
    assert (none.low, none.high, none.p) == pytest.approx((-unseen, unseen, 1))
    assert none.low < one.low < 0 and none.high < one.high
    assert 0 < most.low < most.high < every.high == 1
    assert 0 < every.p < 0.05 and every.low == pytest.approx(1 - 2 * unseen)


def test_cluster_means_that_nearly_agree_by_chance_give_no_tiny_interval():
    found = cluster_mean([1, 0] * 6 + [0], [*np.arange(12) // 2, 5], bounds=CHANGE)
    independent = stats.binomtest(6, 13).proportion_ci(method="wilson")
    assert found.low <= independent.low and independent.high <= found.high


def test_one_small_change_is_not_taken_for_precision():
    assert cluster_mean([0.25] + [0] * 11, range(12), bounds=CHANGE).high > 0.24


@given(st.lists(st.tuples(st.sampled_from([-1, 0, 0, 0, 0.25, 1]), st.integers(0, 9)), max_size=30))
def test_the_interval_agrees_with_the_test_and_mirrors_with_the_values(rows):
    values, clusters = np.array([(0, 0), (1, 1), *rows]).T
    found, mirrored = (cluster_mean(each, clusters, bounds=CHANGE) for each in (values, -values))
    assert -1 <= found.low < found.estimate < found.high <= 1
    assert (found.p < 0.05) == (not found.low <= 0 <= found.high)
    assert (-found.high, -found.low, found.p) == pytest.approx(
        (mirrored.low, mirrored.high, mirrored.p), abs=1e-7
    )


@pytest.mark.parametrize(
    ("values", "clusters", "note"),
    [
        ([], [], "nothing"),
        ([1, 2], ["a", "a"], "one cluster"),
        ([0.1] * 9, range(9), "same value"),
        ([0.1, 0.2, -0.3, 0.3, -0.1, -0.2], [0, 0, 0, 1, 1, 1], "same value"),
    ],
)
def test_what_gives_no_interval_says_why(values, clusters, note):
    found = cluster_mean(values, clusters)
    assert np.isnan([found.low, found.high, found.p]).all() and note in found.note


def test_p_does_not_underflow():
    assert cluster_mean(np.linspace(9, 10, 2000), range(2000)).p > 0
    assert flipped(2000, 2000, 1).p > 0


@pytest.mark.parametrize(
    ("values", "clusters", "bounds"),
    [
        ([1, math.nan], [0, 1], None),
        (pd.array([1, None], "Int64"), [0, 1], None),
        ([1, 2, 3], ["a", "b", math.nan], None),
        ([1, 2], [0], None),
        (["x", "y"], [0, 1], None),
        (np.ones((2, 2)), [0, 1], None),
        ([0, 2], [0, 1], (0, 1)),
        ([0, 1], [0, 1], (0, math.inf)),
    ],
)
def test_bad_input(values, clusters, bounds):
    with pytest.raises(BailscopeError):
        cluster_mean(values, clusters, bounds=bounds)


@pytest.mark.parametrize("name", ["LogOdds", "Refusals"])
def test_twelve_unequal_clusters_are_calibrated_where_the_naive_test_is_not(name):
    bench = runpy.run_path(str(ROOT / "benchmarks" / "calibration.py"))
    rejects, _, naive, _ = bench["simulate"](bench[name](), bench["unequal"], 12, 0, 1000, seed=0)
    assert 0.03 <= rejects <= 0.07 and naive > 0.2
