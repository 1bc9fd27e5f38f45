"""The logit on counts against statsmodels on rows, and what it says where statsmodels misleads."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from statsmodels.formula.api import logit

from bailscope import stats


@pytest.fixture
def table():
    random, n = np.random.default_rng(0), 900
    level, cluster, rater = random.integers(3, size=n), *random.integers([[35], [6]], size=(2, n))
    rate = expit(level - 1 + random.normal(size=35)[cluster] + level * (rater - 2) / 4)
    columns = {"y": random.binomial(1, rate), "level": np.array(list("abc"))[level]}
    return pd.DataFrame({**columns, "cluster": cluster, "rater": rater})


def reference_fit(formula, table, ways):
    groups = table[ways].to_numpy().squeeze()
    fit = logit(formula, table).fit(disp=False, cov_type="cluster", cov_kwds={"groups": groups})
    wanted = [name for name in fit.params.index if name.startswith("level")]
    return np.column_stack([fit.params[wanted], fit.bse[wanted], fit.pvalues[wanted]])


@pytest.mark.parametrize(
    ("terms", "formula"), [((), "y ~ level"), ("rater", "y ~ level + C(rater)")]
)
def test_one_way(table, terms, formula):
    found = stats.cluster_logit(table, "y", "level", "cluster", terms=terms)
    expected = reference_fit(formula, table, ["cluster"])
    np.testing.assert_allclose(found[["coefficient", "se", "p"]], expected, rtol=1e-5)


def test_two_way(table):
    found = stats.cluster_logit(table, "y", "level", ["cluster", "rater"])
    expected = reference_fit("y ~ level", table, ["cluster", "rater"])
    np.testing.assert_allclose(found[["coefficient", "se"]], expected[:, :2], rtol=1e-5)
    assert (found["p"] > 2 * expected[:, 2]).all(), "six raters call for t, not the normal"


def test_a_separated_level_has_no_ratio_and_spares_the_others(table):
    table.loc[table["level"] == "c", "y"] = 1
    found = stats.cluster_logit(table, "y", "level", "cluster").set_index("level")
    assert found.loc["c", ["coefficient", "p"]].isna().all()
    assert "separation: every outcome of c is yes" in found.loc["c", "note"]
    expected = reference_fit("y ~ level", table[table["level"] != "c"], ["cluster"])
    assert list(found.loc["b", ["coefficient", "se", "p"]]) == pytest.approx(expected[0], rel=1e-5)


def test_separation_that_no_single_level_shows():
    cells = {("a", "x"): [0, 0], ("a", "z"): [0, 1], ("b", "x"): [0, 1], ("b", "z"): [1, 1]}
    rows = [(*cell, y, c) for cell, each in cells.items() for y in each for c in range(8)]
    table = pd.DataFrame(rows, columns=["level", "term", "y", "cluster"])
    found = stats.cluster_logit(table, "y", "level", "cluster", terms="term").iloc[0]
    assert np.isnan(found["coefficient"])
    assert "separation" in found["note"]


def test_a_level_in_one_cluster_has_a_ratio_but_no_test(table):
    table = table[(table["level"] != "c") | (table["cluster"] == 3)].copy()
    table.loc[table["level"] == "c", "y"] = np.arange((table["level"] == "c").sum()) % 2
    found = stats.cluster_logit(table, "y", "level", "cluster").iloc[1]
    assert np.isfinite(found["odds_ratio"]) and np.isnan(found["p"])
    assert "one cluster" in found["note"]
