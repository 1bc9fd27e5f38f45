from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit

from bailscope.base.errors import BailscopeError
from bailscope.stats.effects import effects
from bailscope.stats.paired import paired_test

# [item, variant, rollout], with two items to a cluster.
BEFORE, NOISE = np.random.default_rng(0).normal(size=(2, 16, 2, 3))
AFTER = BEFORE + 1 + NOISE


def results(before=BEFORE, after=AFTER, unit="log-odds", **columns):
    rows = [
        (arm, f"i{item}", f"c{item // 2}", f"v{variant}", rollout, scores[item, variant, rollout])
        for arm, scores in (("none", before), ("ablate", after))
        for item, variant, rollout in product(*map(range, scores.shape))
    ]
    table = pd.DataFrame(rows, columns=["arm", "item", "cluster", "variant", "rollout", "score"])
    rate = table["score"] if unit == "rate" else expit(table["score"])
    mass = np.where(table["arm"] == "none", 0.9, 0.5)
    table = table.assign(behaviour="bail", unit=unit, rate=rate, mass=mass)
    return table.assign(**columns).sample(frac=1, random_state=0)


def effect(table):
    (row,) = effects(table).itertuples()
    return row


def test_an_effect_is_the_t_test_on_equal_clusters_whatever_the_row_order():
    found, changes = effect(results()), (AFTER - BEFORE).reshape(8, -1).mean(axis=1)
    expected = stats.ttest_1samp(changes, 0)
    assert (found.estimate, found.p) == pytest.approx((changes.mean(), expected.pvalue))
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())
    assert (found.rate_before, found.rate_after, found.mass_before, found.mass_after) == (
        pytest.approx((expit(BEFORE).mean(), expit(AFTER).mean(), 0.9, 0.5))
    )
    assert (found.arm, found.n, found.clusters, found.variants_agree) == ("ablate", 16, 8, True)


@pytest.mark.parametrize("changed", [0, 1, 15])
def test_binary_effects_are_the_default_paired_test(changed):
    before = np.ones((15, 1, 1))
    table = results(before, before * (np.arange(15) >= changed)[:, None, None], unit="rate")
    found = effect(table)
    expected = paired_test(table, "score", "arm", "cluster", pair="item", reference="none").iloc[0]
    assert (found.low, found.high, found.p) == pytest.approx(
        (expected.low, expected.high, expected.p)
    )
    assert found.estimate == pytest.approx(-changed / 15) and found.high - found.low > 0.3


@pytest.mark.parametrize("unscored", [np.nan, -np.inf])
def test_an_unscored_rollout_goes_from_both_arms_and_an_unscored_variant_takes_its_item(unscored):
    after = AFTER.copy()
    after[0, 0, :] = after[1, 1, 0] = unscored
    changes = np.where(np.isfinite(after), after - BEFORE, np.nan)[1:]
    found = effect(results(after=after))
    assert found.estimate == pytest.approx(np.nanmean(changes, axis=2).mean())
    assert (found.n, found.unscored_before, found.unscored_after) == (15, 0, 4 / 96)
    assert "1 of 16 items" in found.note


def test_an_arm_that_breaks_every_answer_has_no_effect_rather_than_zero():
    found = effect(results(after=AFTER * np.nan))
    assert np.isnan([found.estimate, found.p]).all() and "nothing" in found.note
    assert found.unscored_after == 1 and not found.variants_agree


def test_an_arm_that_lacks_a_variant_is_not_counterbalanced():
    assert effect(results(after=AFTER[:, :1])).n == 0


def test_an_arm_run_on_some_items_is_paired_with_those():
    found = effect(results(after=AFTER[:12]))
    assert (found.estimate, found.note) == (pytest.approx((AFTER - BEFORE)[:12].mean()), "")


def test_variants_that_move_apart_disagree():
    assert not effect(results(after=BEFORE + np.array([[2], [-1]]) + NOISE / 9)).variants_agree


@pytest.mark.parametrize("categorical", [False, True])
def test_blanks_in_grouping_columns_lose_no_trials(categorical):
    refusal = results(BEFORE[:, :1, :1], BEFORE[:, :1, :1] - 3, behaviour="refusal")
    table = pd.concat([results(method="prompt"), refusal.assign(variant=None, rollout=np.nan)])
    if categorical:
        table = table.astype(dict.fromkeys(["arm", "item", "variant", "method"], "category"))
    found = effects(table).set_index("behaviour")["estimate"].to_dict()
    assert found == pytest.approx({"bail": (AFTER - BEFORE).mean(), "refusal": -3})


def test_no_edits_give_the_same_columns_and_no_rows():
    found = effects(results().query("arm == 'none'"))
    assert found.empty and list(found) == list(effects(results()))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda table: pd.concat([table, table[:1]]), "twice"),
        (lambda table: table.query("arm != 'none'"), "no unedited arm"),
        (lambda table: table.replace({"cluster": {"c0": None}}), "no cluster"),
        (lambda table: table.assign(cluster=table["arm"]), "more than one cluster"),
        (lambda table: table.drop(columns="mass"), "no column mass"),
        (lambda table: table.assign(score="high"), "numbers"),
    ],
)
def test_bad_input(spoil, message):
    with pytest.raises(BailscopeError, match=message):
        effects(spoil(results()))
