"""Rates, χ², permutation and resampling, against scipy and against theorems."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate
from scipy import stats as scipy_stats
from statsmodels.stats.multitest import multipletests

from bailscope import BailscopeError, stats

NAMES = ("y", "level", "cluster")


def table_of(cells):
    """Rows from (cluster, level, yes, total)."""
    rows = [(c, level, int(i < yes)) for c, level, yes, total in cells for i in range(total)]
    return pd.DataFrame(rows, columns=["cluster", "level", "y"])


def nested(seed, clusters=12, size=8):
    random = np.random.default_rng(seed)
    yes = random.binomial(size, random.beta(1, 1, clusters))
    return table_of((c, "abc"[c % 3], yes[c], size) for c in range(clusters))


def scipy_chi2(table):
    return scipy_stats.chi2_contingency(pd.crosstab(table["level"], table["y"]), correction=False)


@given(st.integers(0, 30), st.integers(1, 30))
def test_wilson_is_scipys(yes, no):
    found = stats.proportions(table_of([(0, "a", yes, yes + no)]), "y").iloc[0]
    expected = scipy_stats.binomtest(yes, yes + no).proportion_ci(method="wilson")
    assert (found["low"], found["high"]) == pytest.approx(tuple(expected), abs=1e-12)


@pytest.mark.parametrize("seed", range(3))
def test_chi_square_and_icc_follow_from_scipy(seed):
    table = nested(seed)
    found, expected = stats.association(table, *NAMES).iloc[0], scipy_chi2(table)
    assert (found["chi2"], found["p"]) == pytest.approx((expected.statistic, expected.pvalue))
    cross = pd.crosstab(table["level"], table["y"])
    assert found["cramers_v"] == pytest.approx(scipy_stats.contingency.association(cross))
    f = scipy_stats.f_oneway(*(rows for _, rows in table.groupby("cluster")["y"])).statistic
    assert found["icc"] == pytest.approx((f - 1) / (f + 7))


def test_copying_each_row_within_its_cluster_adds_no_evidence():
    single = table_of((c, "ab"[c % 2], int(c % 3 == 0 or c % 4 == 1), 1) for c in range(40))
    copied = stats.association(pd.concat([single] * 9), *NAMES).iloc[0]
    assert copied["design_effect"] == pytest.approx(9)
    assert copied["p_adjusted"] == pytest.approx(scipy_chi2(single).pvalue)


def test_a_negative_icc_never_makes_the_adjusted_p_the_smaller():
    table = table_of((c, "ab"[c % 2], 4 + c % 2, 8) for c in range(12))
    found = stats.association(table, *NAMES).iloc[0]
    assert found["icc"] < 0
    assert found["p_adjusted"] == found["p"]


def test_an_overwhelming_effect_never_gives_a_p_of_zero():
    table = table_of(cell for c in range(3000) for cell in ((c, "a", c % 2, 5), (c, "b", 4, 5)))
    for test in stats.association, stats.sign_tests, stats.cluster_logit:
        assert 0 < test(table, *NAMES)["p"][0] < 1e-300


def test_permutation_between_clusters_matches_full_enumeration():
    yes, sizes = [0, 1, 3, 2, 5, 3], [4, 5, 6, 3, 6, 4]

    def arranged(chosen):
        return table_of((c, "ab"[c in chosen], yes[c], sizes[c]) for c in range(6))

    every = [scipy_chi2(arranged(each)).statistic for each in itertools.combinations(range(6), 3)]
    exact = np.mean(np.array(every) >= every[-1] - 1e-9)
    found = stats.cluster_permutation(arranged((3, 4, 5)), *NAMES, draws=20_000)
    assert found["p"][0] == pytest.approx(exact, abs=0.01)


def test_permutation_within_clusters_of_two_levels_is_the_paired_test():
    before, after = np.array([1, 4, 2, 0, 5, 3, 2, 6]), np.array([3, 5, 1, 4, 6, 3, 5, 8])
    cells = [(c, level, k[c], 8) for c in range(8) for level, k in (("a", before), ("b", after))]
    exact = scipy_stats.permutation_test((after - before,), np.sum, permutation_type="samples")
    found = stats.cluster_permutation(table_of(cells), *NAMES, draws=20_000).iloc[0]
    assert found["shuffled"] == "within clusters"
    assert found["p"] == pytest.approx(exact.pvalue, abs=0.006)


@pytest.mark.parametrize("clusters", [4, 6, 10])
@pytest.mark.parametrize("levels", ["abc", "abcde"])
def test_permutation_within_clusters_finds_one_level_that_always_differs(clusters, levels):
    table = table_of((c, each, 4 * (each == "a"), 4) for c in range(clusters) for each in levels)
    exact = len(levels) ** (1 - clusters)  # Only the draws that agree in every cluster are as far.
    found = stats.cluster_permutation(table, *NAMES, draws=10_000)
    assert found["p"][0] == pytest.approx(exact, abs=0.005)


def test_permutation_keeps_its_size_when_levels_are_confounded_with_clusters():
    random, rejected, naive = np.random.default_rng(0), [], []
    for seed in range(200):
        rates = random.beta(2, 2, 24)
        sizes = [(12, 2, 0 if c % 4 else 3) if r > 0.5 else (2, 6, 3) for c, r in enumerate(rates)]
        table = table_of(
            (c, level, random.binomial(size, rates[c]), size)
            for c in range(24)
            for level, size in zip("abc", sizes[c], strict=True)
        )
        rejected.append(
            stats.cluster_permutation(table, *NAMES, draws=99, seed=seed)["p"][0] <= 0.05
        )
        if seed < 20:
            naive.append(scipy_chi2(table).pvalue < 0.05)
    assert 0.015 <= np.mean(rejected) <= 0.09
    assert np.mean(naive) > 0.5


def test_leaving_out_matches_refitting():
    table = nested(1)
    refits = pd.concat(stats.association(table[table["cluster"] != c], *NAMES) for c in range(12))
    found = stats.leave_one_cluster_out(table, *NAMES).set_index("statistic")
    for name in "cramers_v", "p_adjusted":
        expected = [refits[name].min(), refits[name].max()]
        assert list(found.loc[name, ["min", "max"]]) == pytest.approx(expected)


def test_the_bootstrap_keeps_repeats():
    table = nested(2, clusters=150).assign(level="a")
    means = table.groupby("cluster")["y"].mean().to_numpy()
    expected = scipy_stats.bootstrap((means,), np.mean, method="percentile", rng=0)
    found = stats.cluster_bootstrap(table, *NAMES, draws=10_000).iloc[0]
    assert (found["low"], found["high"]) == pytest.approx(expected.confidence_interval, abs=0.003)


def test_sign_tests_use_only_clusters_with_both_levels():
    cells = [(c, "a", 1, 3) for c in range(9)] + [(c, "b", 2 * (c > 0), 3) for c in range(7)]
    found = stats.sign_tests(table_of([*cells, (7, "b", 2, 6)]), *NAMES).iloc[0]
    assert list(found[["clusters", "up", "down", "ties"]]) == [8, 6, 1, 1]
    assert found["p"] == pytest.approx(2 * (1 + 7) / 2**7)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=8))
def test_corrections_match_statsmodels_and_pass_over_tests_not_run(p):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("gc.collect", lambda: 0)  # statsmodels calls it each time, slowly.
        for ours, method in (stats.holm, "holm"), (stats.benjamini_hochberg, "fdr_bh"):
            expected = [np.nan, *multipletests(p, method=method)[1]]
            assert ours([np.nan, *p]) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(("first", "second"), [((0, 7), (3, 5)), ((9, 20), (2, 11))])
def test_the_posterior_probability_is_the_integral(first, second):
    a, b = (scipy_stats.beta(yes + 1, n - yes + 1) for yes, n in (first, second))
    expected = integrate.quad(lambda x: a.cdf(x) * b.pdf(x), 0, 1)[0]
    table = table_of([(0, "a", *first), (0, "b", *second)])
    assert stats.posterior_contrasts(table, "y", "level")["probability"][0] == pytest.approx(
        expected
    )
    assert stats.posterior_ordering(table, "y", "level", "ab") == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("value", ["maybe", "2", "0.5", "NA", "nan", "inf"])
def test_a_bad_outcome_is_named_with_its_row(value):
    table = pd.DataFrame({"y": ["Yes", " FALSE ", "1.0", "", None, value]})
    with pytest.raises(BailscopeError, match=f"Row 5: y is '{value}'"):
        stats.proportions(table, "y")
    assert list(stats.proportions(table[:5], "y").loc[0, ["yes", "n"]]) == [2, 3]
