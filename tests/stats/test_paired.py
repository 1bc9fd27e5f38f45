import numpy as np
import pandas as pd
import pytest
from scipy import stats
from statsmodels.stats.power import TTestPower
from statsmodels.stats.weightstats import ttost_paired

from bailscope.base.errors import BailscopeError
from bailscope.stats.means import cluster_mean
from bailscope.stats.paired import clusters_needed, equivalence_test, paired_test

NAMES = ("y", "arm", "topic")
BEFORE, NOISE = np.random.default_rng(0).normal(size=(2, 24))
AFTER = BEFORE + 0.2 + NOISE / 2


def tidy(before=BEFORE, after=AFTER, size=1):
    ids = np.arange(len(before))
    arms = [
        pd.DataFrame({"y": y, "arm": arm, "topic": ids // size, "id": ids % size})
        for arm, y in (("base", before), ("edit", after))
    ]
    return pd.concat(arms).sample(frac=1, random_state=0)


def test_shuffled_rows_give_the_paired_t_test():
    (found,) = paired_test(tidy(), *NAMES).itertuples()
    expected = stats.ttest_rel(AFTER, BEFORE)
    assert (found.level, found.reference, found.note) == ("edit", "base", "")
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert (found.p, found.spread) == pytest.approx((expected.pvalue, np.std(NOISE, ddof=1) / 2))


@pytest.mark.parametrize(("pair", "n"), [("id", 24), ((), 8)])
def test_equal_clusters_count_once_each(pair, n):
    (found,) = paired_test(tidy(size=3), *NAMES, pair=pair, reference="edit").itertuples()
    changes = (BEFORE - AFTER).reshape(8, 3).mean(axis=1)
    assert (found.n, found.clusters) == (n, 8)
    assert (found.estimate, found.p, found.spread) == pytest.approx(
        (changes.mean(), stats.ttest_1samp(changes, 0).pvalue, changes.std(ddof=1))
    )


def test_a_pair_with_a_blank_or_a_missing_row_is_left_out_and_counted():
    table = tidy(after=np.r_[np.nan, AFTER[1:]]).query("not (topic == 1 and arm == 'base')")
    (found,) = paired_test(table, *NAMES).itertuples()
    assert found.p == pytest.approx(stats.ttest_rel(AFTER[2:], BEFORE[2:]).pvalue)
    assert "2 of 24" in found.note


@pytest.mark.parametrize("test", [paired_test, lambda *given: equivalence_test(*given, margin=1)])
def test_a_level_with_no_scores_says_so(test):
    (found,) = test(tidy(after=np.nan), *NAMES).itertuples()
    assert np.isnan(found.p) and "nothing" in found.note


def test_one_pair_gives_its_change_and_no_interval():
    (found,) = paired_test(tidy([1.0], [3.0]), *NAMES).itertuples()
    assert found.estimate == 2 and np.isnan(found.p) and "one cluster" in found.note


def test_yes_and_no_are_a_binary_outcome():
    (found,) = paired_test(tidy(["YES"] * 12, ["no"] + ["yes"] * 11), *NAMES).itertuples()
    expected = cluster_mean([-1] + [0] * 11, range(12), bounds=(-1, 1))
    assert (found.low, found.high, found.p) == pytest.approx(
        (expected.low, expected.high, expected.p)
    )


def test_only_continuous_scores_are_known_to_be_unchanged():
    ratings = np.arange(12) % 5 + 1
    continuous, unbounded, bounded = (
        paired_test(tidy(y, y), *NAMES, bounds=bounds).iloc[0]
        for y, bounds in ((BEFORE, None), (ratings, None), (ratings, (1, 5)))
    )
    assert (continuous.low, continuous.high, continuous.p) == (0, 0, 1)
    assert np.isnan(unbounded.high) and "bounds" in unbounded.note
    assert bounded.high == pytest.approx(
        4 * stats.binomtest(0, 12).proportion_ci(0.95, "wilson")[1]
    )
    assert equivalence_test(tidy(BEFORE, BEFORE), *NAMES, margin=9)["equivalent"].item()


@pytest.mark.parametrize("margin", [0.05, 0.3, 0.8])
@pytest.mark.parametrize("reference", ["base", "edit"])
def test_equivalence_is_statsmodels_tost(margin, reference):
    found = equivalence_test(tidy(), *NAMES, margin=margin, reference=reference).iloc[0]
    assert found.p == pytest.approx(ttost_paired(AFTER, BEFORE, -margin, margin)[0])
    assert found.equivalent == (-margin < found.low and found.high < margin)


@pytest.mark.parametrize(("clusters", "equivalent"), [(6, False), (36, True)])
def test_no_change_shows_equivalence_only_with_enough_clusters(clusters, equivalent):
    found = equivalence_test(tidy([1] * clusters, [1] * clusters), *NAMES, margin=0.1).iloc[0]
    assert found.equivalent == equivalent == (found.high < 0.1)


@pytest.mark.parametrize(("effect", "power", "alpha"), [(-1, 0.8, 0.05), (0.1, 0.95, 0.01)])
def test_clusters_needed_is_statsmodels_sample_size(effect, power, alpha):
    expected = TTestPower().solve_power(abs(effect) / 2, power=power, alpha=alpha)
    assert clusters_needed(effect, 2, power=power, alpha=alpha) == np.ceil(expected)
    assert clusters_needed(100 * effect, 0.01) == 6


@pytest.mark.parametrize(
    "call",
    [
        lambda: paired_test(tidy(), "score", "arm", "topic"),
        lambda: paired_test(tidy(), "y", "arm", "arm"),
        lambda: paired_test(tidy()[:0], *NAMES),
        lambda: paired_test(tidy(), *NAMES, reference="none"),
        lambda: paired_test(tidy(), *NAMES, bounds=(0, 1)),
        lambda: paired_test(tidy(after=np.inf), *NAMES),
        lambda: paired_test(tidy(after="maybe"), *NAMES),
        lambda: paired_test(tidy().replace({"topic": {3: None}}), *NAMES),
        lambda: equivalence_test(tidy(), *NAMES, margin=0),
        lambda: clusters_needed(0, 1),
        lambda: clusters_needed(1, np.nan),
        lambda: clusters_needed(1, 1, power=80),
        lambda: clusters_needed(1e-200, 1),
    ],
)
def test_bad_input(call):
    with pytest.raises(BailscopeError):
        call()
