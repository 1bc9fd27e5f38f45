import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy import optimize, stats
from scipy.special import expit, log_expit, logsumexp
from statsmodels.tools.numdiff import approx_hess

from bailscope.stats.mixed import mixed_logit

NUMBERS = ["coefficient", "se", "p", "cluster_sd"]


def simulated(seed, clusters=20, within=True, sd=1.5, levels=2):
    random = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(clusters), random.integers(4, 16, clusters))
    level = (np.arange(len(cluster)) if within else cluster) % levels
    rate = expit(random.normal(-0.5, sd, clusters)[cluster] + level)
    return pd.DataFrame({"y": random.binomial(1, rate), "level": level, "cluster": cluster})


def fit(table, **options):
    return mixed_logit(table, "y", "level", "cluster", **options)


def on_a_grid(table):
    """The fit and its standard errors, with each intercept integrated out on a fine fixed grid."""
    z = np.linspace(-7, 7, 201)
    sign, level = 2 * table[["y"]].to_numpy() - 1, table[["level"]].to_numpy()
    members = pd.get_dummies(table["cluster"]).to_numpy(float).T

    def loss(parameters):
        intercept, slope, sd = parameters
        rows = log_expit(sign * (intercept + slope * level + sd * z))
        return -logsumexp(members @ rows - z**2 / 2, axis=1).sum()

    best = optimize.minimize(loss, [0, 0, 1]).x
    return best, np.sqrt(np.diag(np.linalg.inv(approx_hess(best, loss))))


@pytest.mark.parametrize(
    ("within", "sd", "freedom"), [(True, 1.5, 19), (False, 1, 18), (True, 4, 19)]
)
def test_the_fit_is_the_maximum_of_the_integrated_likelihood(within, sd, freedom):
    table = simulated(0, within=within, sd=sd)
    found, ((_, slope, spread), (_, error, _)) = fit(table).iloc[0], on_a_grid(table)
    p = 2 * stats.t.sf(abs(slope) / error, freedom)
    assert list(found[NUMBERS]) == pytest.approx([slope, error, p, abs(spread)], rel=3e-3)
    assert np.log([found.odds_ratio_low, found.odds_ratio_high]) == pytest.approx(
        stats.t.interval(0.95, freedom, slope, error), abs=3e-3
    )


def test_clusters_that_do_not_vary_give_the_plain_logit():
    one = pd.DataFrame({"y": [0, 0, 1, 0, 1, 1, 1], "level": [0, 0, 0, 1, 1, 1, 1]})
    table = pd.concat([one.assign(cluster=cluster) for cluster in range(8)], ignore_index=True)
    found, plain = fit(table).iloc[0], smf.logit("y ~ level", table).fit(disp=0)
    assert (found.coefficient, found.se, found.cluster_sd) == pytest.approx(
        (plain.params["level"], plain.bse["level"], 0), rel=1e-4
    )
    assert "no variation" in found.note


def test_intervals_between_clusters_cover():
    fits = pd.concat([fit(simulated(seed, within=False)) for seed in range(100)])
    assert 0.9 <= ((fits.odds_ratio_low < np.e) & (np.e < fits.odds_ratio_high)).mean() < 1


def test_another_reference_is_the_same_fit():
    table = simulated(0, levels=3)
    first, second = (fit(table, reference=each).set_index("level").coefficient for each in "01")
    assert list(second) == pytest.approx([-first["1"], first["2"] - first["1"]])


def test_a_separated_level_is_named_and_spoils_no_other():
    table = simulated(0, levels=3).eval("y = y * (level != 2)")
    found, without = fit(table), fit(table.query("level != 2"))
    assert list(found.loc[0, NUMBERS]) == pytest.approx(list(without.loc[0, NUMBERS]))
    assert np.isnan(found.p[1]) and "every outcome of 2 is no" in found.note[1]


def test_pairs_that_change_only_one_way_have_no_finite_fit():
    y = np.ravel([(0, 0)] * 5 + [(0, 1)] * 5 + [(1, 1)] * 5)
    found = fit(pd.DataFrame({"y": y, "level": [0, 1] * 15, "cluster": np.arange(30) // 2})).iloc[0]
    assert np.isnan(found.p) and "separation" in found.note


@pytest.mark.parametrize(
    ("change", "note"),
    [
        ("y = level", "separation"),
        ("y = cluster % 2", "separation"),
        ("cluster = 0", "one cluster"),
        ("cluster = index", "one row"),
        ("y = y.where(level != 1)", "1 has no outcomes"),
        ("y = y.where(level > 9)", "0 has no outcomes"),
    ],
)
def test_what_cannot_be_fitted_says_why(change, note):
    found = fit(simulated(0).eval(change)).iloc[0]
    assert np.isnan([found.p, found.coefficient]).all() and note in found.note
