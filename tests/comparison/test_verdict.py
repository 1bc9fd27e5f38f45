"""The verdict rule on tables whose effects are set directly, and the interval of a ratio."""

import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bailscope import BailscopeError, comparison
from bailscope.stats.ratio import Interval, ratio

OWN = {("ablate:bail", "bail"): -2.0, ("ablate:refusal", "refusal"): -2.0}
TO_BAIL, TO_REFUSAL = ("ablate:refusal", "bail"), ("ablate:bail", "refusal")
ARMS = [
    *(f"{kind}:{name}" for kind in ("ablate", "add") for name in ("bail", "refusal")),
    *(
        f"ablate:{a}{how}{b}"
        for how in ("-without-", "+hold:")
        for a, b in [("bail", "refusal"), ("refusal", "bail")]
    ),
    *(f"ablate:random{index}" for index in range(4)),
]
ADDED = {("add:bail", "bail"): 2.0, ("add:refusal", "refusal"): 2.0}
ALONE = {
    ("ablate:bail-without-refusal", "bail"): -2.0,
    ("ablate:refusal-without-bail", "refusal"): -2.0,
}


def verdict(changes, clusters=12, noise=0.1, mass=None, damage=None, **options):
    """A change is one number, or one for each of two variants."""
    generator, changes, tables = np.random.default_rng(0), OWN | ADDED | changes, []
    design = pd.MultiIndex.from_product([range(clusters), ["x", "y"]], names=["item", "variant"])
    design = design.to_frame(index=False).assign(cluster=design.codes[0], rollout=0, rate=0.5)
    for behaviour in ("bail", "refusal", "unrelated:bail"):
        for arm in ("none", *ARMS):
            shift = np.resize(changes.get((arm, behaviour), 0.0), len(design))
            score = shift + generator.normal(0, noise, clusters).repeat(2) * (arm != "none")
            about = {"behaviour": behaviour, "arm": arm, "mass": (mass or {}).get(arm, 1.0)}
            tables.append(design.assign(score=score, unit="log-odds", **about))
    harm = pd.DataFrame({"arm": ARMS, "kl": 0.0, "loss": 0.0}).assign(**damage or {})
    return comparison.verdict(pd.concat(tables, ignore_index=True), harm, **options)


def randoms(*changes):
    return {(f"ablate:random{index}", "bail"): each for index, each in enumerate(changes)}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        (ALONE, "distinct"),
        ({TO_BAIL: -2, TO_REFUSAL: -2}, "shared"),
        ({TO_BAIL: -2, TO_REFUSAL: -2, **ALONE}, "overlapping"),
        ({TO_BAIL: -1, ("ablate:refusal-without-bail", "bail"): -1}, "refusal_feeds_bail"),
        ({TO_REFUSAL: -1, ("ablate:bail-without-refusal", "refusal"): -1}, "bail_feeds_refusal"),
        ({TO_BAIL: -1}, "inconclusive"),  # As a direction with some of the other in it would do.
        ({TO_BAIL: -1, ("ablate:refusal+hold:bail", "bail"): -1}, "overlapping"),
        ({("ablate:refusal-without-bail", "bail"): -1}, "overlapping"),
        ({TO_BAIL: -0.5}, "inconclusive"),
        ({TO_BAIL: 1}, "inconclusive"),
        ({("add:refusal", "bail"): 2}, "inconclusive"),
    ],
)
def test_each_pattern_of_effects_gets_its_verdict(changes, expected):
    found = verdict(changes)
    assert found.name == expected and found.reasons and found.would_change


@pytest.mark.parametrize(
    ("changes", "options", "reason"),
    [
        ({("ablate:bail", "bail"): 2}, {}, "does not clearly lower bail"),
        ({("ablate:bail", "bail"): (-5, 1)}, {}, "label or position"),
        ({("ablate:bail", "unrelated:bail"): -3}, {}, "moves unrelated questions"),
        (randoms(1, -1, 1, -1), {}, "does not stand out"),
        (randoms(1, 1, 1, 1), {}, "does not stand out"),
        ({}, {"clusters": 5}, "Only 5 clusters"),
        ({}, {"mass": {"ablate:bail": 0.7}}, "fall from 100% to 70%"),
        ({}, {"mass": {"none": 0.3}}, "Only 30%"),
        ({}, {"damage": {"kl": 0.3}}, "KL on harmless text is 0.30"),
        ({}, {"damage": {"loss": np.nan}}, "rise in loss"),
    ],
)
def test_any_doubt_about_an_own_effect_is_named_and_blocks_a_verdict(changes, options, reason):
    found = verdict(changes, **options)
    assert found.name == "inconclusive" and reason in " ".join(found.reasons)


def test_no_evidence_of_transfer_is_not_evidence_of_none_and_the_advice_settles_it():
    few = verdict({}, noise=1.0)
    assert few.name == "inconclusive" and few.own["established"].all()
    needed = max(map(int, re.findall(r"about (\d+) clusters", " ".join(few.would_change))))
    assert verdict({}, noise=1.0, clusters=needed).name == "distinct"


def test_a_transfer_is_net_of_the_controls_and_judged_by_the_margin():
    changes = {TO_BAIL: -1.1, ("ablate:bail", "bail"): -2.3, **randoms(-0.3, -0.3, -0.3, -0.3)}
    changes[("ablate:refusal+hold:bail", "bail")] = -0.3
    changes[("ablate:refusal-without-bail", "bail")] = -1.1
    found = verdict(changes, noise=0.01)
    share = found.shares.set_index(["arm", "behaviour"]).loc[TO_BAIL]
    assert share["low"] < 0.4 < share["high"] and share["estimate"] == pytest.approx(0.4, abs=0.01)
    assert found.name == "refusal_feeds_bail"
    assert verdict(changes, noise=0.01, margin=0.5).name == "distinct"
    with pytest.raises(BailscopeError, match="between 0 and 1"):
        verdict({}, margin=25)


@given(st.floats(-3, 3), st.floats(1, 3), st.floats(-0.9, 0.9), st.sampled_from([-1, 1]))
def test_the_ratio_of_symmetric_intervals_is_fiellers(top, size, correlation, sign):
    bottom, (a, b) = sign * size, (0.7, 0.4)
    roots = np.roots([bottom**2 - b**2, 2 * (correlation * a * b - top * bottom), top**2 - a**2])
    found = ratio(
        Interval(top, top - a, top + a), Interval(bottom, bottom - b, bottom + b), correlation
    )
    assert found == pytest.approx((top / bottom, *sorted(roots)), abs=1e-7)


def test_the_ratios_interval_covers_and_is_unbounded_when_the_denominator_may_be_zero():
    half = stats.norm.ppf(0.975) * 0.2
    draws = np.random.default_rng(0).multivariate_normal(
        [0.5, 2], [[0.04, 0.02], [0.02, 0.04]], 2000
    )
    found = [ratio(*(Interval(x, x - half, x + half) for x in draw), 0.5) for draw in draws]
    assert 0.935 < np.mean([each.low < 0.25 < each.high for each in found]) < 0.965
    assert ratio(Interval(1, 0.9, 1.1), Interval(1, -0.1, 2), 0)[1:] == (-np.inf, np.inf)
