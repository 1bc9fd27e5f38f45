import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

from bailscope.base.errors import BailscopeError
from bailscope.stats.wild_bootstrap import wild_cluster_bootstrap

WEBB = np.array([-(0.5**0.5), -1, -(1.5**0.5), 0.5**0.5, 1, 1.5**0.5])


def simulated(seed, clusters=9, within=True, effect=1.0):
    random = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(clusters), random.integers(6, 25, clusters))
    level = np.arange(len(cluster)) % 3 if within else cluster % 2
    rate = expit(random.normal(size=clusters)[cluster] + effect * (level == 1))
    return pd.DataFrame({"y": random.binomial(1, rate), "level": level, "cluster": cluster})


def bootstrap(table, **options):
    return wild_cluster_bootstrap(table, "y", "level", "cluster", **{"draws": 199, **options})


def by_refitting(table, null):
    """The p of level 1 against level 0, refitting the whole regression on every draw."""
    design = sm.add_constant(pd.get_dummies(table["level"], drop_first=True)).to_numpy(float)
    y, cluster = table["y"].to_numpy(float), table["cluster"].to_numpy()

    def t(outcome):
        fit = sm.OLS(outcome, design).fit(cov_type="cluster", cov_kwds={"groups": cluster})
        return abs(fit.params[1] - null) / fit.bse[1]

    residuals = sm.OLS(y - null * design[:, 1], np.delete(design, 1, axis=1)).fit().resid
    weights = WEBB[np.random.default_rng(0).integers(6, size=(199, cluster.max() + 1))]
    drawn = np.array([t(y - residuals + residuals * each[cluster]) for each in weights])
    return (1 + (drawn >= t(y)).sum()) / 200


@pytest.mark.parametrize("within", [True, False])
def test_p_and_interval_are_those_of_refitting_every_draw(within):
    table = simulated(1, within=within)
    found, rates = bootstrap(table).iloc[0], table.groupby("level")["y"].mean()
    assert found.estimate == pytest.approx(rates[1] - rates[0])
    assert found.p == by_refitting(table, 0)
    for edge, outward in ((found.low, -1e-6), (found.high, 1e-6)):
        assert by_refitting(table, edge + outward) <= 0.05 < by_refitting(table, edge - outward)


@given(st.integers(0, 999), st.integers(4, 12), st.booleans())
def test_the_interval_agrees_with_p_and_row_order_does_not_matter(seed, clusters, within):
    table = simulated(seed, clusters, within)
    found = bootstrap(table).iloc[0]
    turned = bootstrap(table[::-1], reference="1").iloc[0]
    assert (found.p <= 0.05) == (not found.low <= 0 <= found.high)
    assert (found.low, found.high, found.p) == pytest.approx(
        (-turned.high, -turned.low, turned.p), abs=1e-8
    )


def test_the_seed_decides_the_draws():
    first, again, other = (bootstrap(simulated(0), seed=seed) for seed in (0, 0, 1))
    assert first.equals(again) and not first.equals(other)


def test_p_is_at_least_one_over_the_draws_plus_one():
    assert bootstrap(simulated(0, clusters=60, effect=4))["p"][0] == 1 / 200


def test_one_separated_level_is_tested_and_named():
    found = bootstrap(simulated(0).eval("y = y * (level != 1)")).iloc[0]
    assert 0 < found.p < 0.05 and "every outcome of 1 is no" in found.note


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ("y = level == 1", "separation"),
        ("y = 0", "separation"),
        ("cluster = cluster * (level != 1)", "1 lies in one cluster"),
        ("y = y.where(level != 1)", "1 has no outcomes"),
        ("y = y.where(level > 9)", "0 has no outcomes"),
    ],
)
def test_what_cannot_be_tested_says_why(change, note):
    found = bootstrap(simulated(0).eval(change)).iloc[0]
    assert np.isnan([found.p, found.low, found.high]).all() and note in found.note


@pytest.mark.parametrize("options", [{"draws": 0}, {"reference": "7"}])
def test_bad_input(options):
    with pytest.raises(BailscopeError):
        bootstrap(simulated(0), **options)
