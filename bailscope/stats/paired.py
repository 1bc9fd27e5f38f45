"""Paired cluster tests on any tidy table: a difference, an equivalence, and the clusters needed."""

import math
from collections.abc import Iterator
from dataclasses import asdict, fields

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bailscope.base.errors import BailscopeError
from bailscope.stats.columns import Names, as_names, column, labels, outcomes
from bailscope.stats.contrasts import against_reference
from bailscope.stats.means import ENOUGH_CLUSTERS, Bounds, ClusteredMean, Estimate, KnownZero

ESTIMATE_COLUMNS = [field.name for field in fields(Estimate)]


def paired_test(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    *,
    pair: Names = (),
    reference: str | None = None,
    bounds: Bounds | None = None,
) -> pd.DataFrame:
    """Each level's mean change from `reference` (by default the first), with a 95% interval.

    Rows pair when they share their cluster and their `pair` columns, such as an item's id; rows
    that also share a level are averaged first. `bounds` are the outcome's, and are taken to be
    (0, 1) if it is binary. `spread` is what `clusters_needed` takes from a pilot.
    """
    rows = [
        {**compared, **asdict(change.summary()), "spread": change.spread}
        for compared, change in _changes(table, outcome, factor, cluster, pair, reference, bounds)
    ]
    columns = ["level", "reference", *ESTIMATE_COLUMNS[:-1], "spread", "note"]
    return pd.DataFrame(rows, columns=columns)


def equivalence_test(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    *,
    margin: float,
    pair: Names = (),
    reference: str | None = None,
    bounds: Bounds | None = None,
) -> pd.DataFrame:
    """Two one-sided tests that the change of `paired_test` lies inside ± `margin`.

    `low` and `high` are the 90% interval, which is inside the margin exactly when p < 0.05.
    """
    if not 0 < margin < math.inf:
        raise BailscopeError(f"The margin must be a positive number, not {margin}.")
    rows = []
    for compared, change in _changes(table, outcome, factor, cluster, pair, reference, bounds):
        above, below = change.p(-margin) / 2, change.p(margin) / 2
        p = max(
            above if change.mean > -margin else 1 - above,
            below if change.mean < margin else 1 - below,
        )
        found = Estimate(
            change.mean, *change.interval(0.1), p, change.n, change.clusters, change.note
        )
        rows.append({**compared, **asdict(found), "margin": margin, "equivalent": p < 0.05})
    columns = ["level", "reference", *ESTIMATE_COLUMNS[:-1], "margin", "equivalent", "note"]
    return pd.DataFrame(rows, columns=columns)


def clusters_needed(
    effect: float, spread: float, *, power: float = 0.8, alpha: float = 0.05
) -> int:
    """The fewest clusters, and at least six, at which `paired_test` finds `effect` with `power`.

    `spread` is the standard deviation of a cluster's mean change, from a pilot's `paired_test`.
    """
    if not 0 < abs(effect) < math.inf:
        raise BailscopeError(f"The effect must be a number other than zero, not {effect}.")
    if not 0 < spread < math.inf:
        raise BailscopeError(f"The spread must be positive, not {spread}; run a larger pilot.")
    if not 0 < alpha < power < 1:
        raise BailscopeError(f"Choose 0 < alpha < power < 1, not {alpha} and {power}.")
    if (size := abs(effect) / spread) < 1e-4:
        raise BailscopeError("An effect under a ten-thousandth of the spread is too small to find.")

    def reached(clusters: int) -> bool:
        critical, centre = stats.t.isf(alpha / 2, clusters - 1), size * math.sqrt(clusters)
        return not stats.nct.sf(critical, clusters - 1, centre) < power

    # A known variance needs a few clusters fewer, so the search is short.
    known_variance = ((stats.norm.isf(alpha / 2) + stats.norm.ppf(power)) / size) ** 2
    clusters = max(ENOUGH_CLUSTERS, int(known_variance))
    while not reached(clusters):
        clusters += 1
    return clusters


def paired_change(
    before: ArrayLike, after: ArrayLike, clusters: ArrayLike, bounds: Bounds | None
) -> ClusteredMean:
    """The default paired test, on scores that are already lined up. `bounds` are a score's."""
    first, second = np.asarray(before, float), np.asarray(after, float)
    if bounds:
        # Rounded so that equal changes tie: 0.3 − 0.2 is not 0.2 − 0.1.
        reach = float(np.round(bounds[1] - bounds[0], 12))
        return ClusteredMean((second - first).round(12), clusters, (-reach, reach))
    change = ClusteredMean(second - first, clusters, None)
    if change.clusters > 1 and (first == second).all() and len(np.unique(first % 1)) > 2:
        # Counts and ratings can tie by chance. Continuous scores tie only if nothing was changed.
        change.test, change.note = KnownZero(), "the scores are identical"
    return change


def _changes(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    pair: Names,
    reference: str | None,
    bounds: Bounds | None,
) -> Iterator[tuple[dict[str, str], ClusteredMean]]:
    ids = list(dict.fromkeys([cluster, *as_names(pair)]))
    if factor in ids or outcome in (factor, *ids):
        raise BailscopeError("The outcome, the factor and the ids must be different columns.")
    base, others = against_reference(table, factor, reference)
    scores = _scores(table, outcome, bounds)
    if bounds is None and scores.dropna().isin((0, 1)).all():
        bounds = (0, 1)
    keys = {name: labels(table, name).array for name in (factor, *ids)}
    rows = pd.DataFrame({outcome: scores.array, **keys})
    means = rows.groupby(list(keys), observed=True)[outcome].mean()
    before = means.xs(base).rename("before")
    for level in others:
        either = pd.concat([before, means.xs(level).rename("after")], axis=1)
        both = either.dropna()
        clusters = both.index.get_level_values(0)
        change = paired_change(both["before"], both["after"], clusters, bounds)
        if lone := len(either) - len(both):
            change.remark(f"{lone} of {len(either)} pairs lack a score and are left out")
        yield {"level": level, "reference": base}, change


def _scores(table: pd.DataFrame, outcome: str, bounds: Bounds | None) -> pd.Series:
    try:
        scores = column(table, outcome).astype(float)
    except (TypeError, ValueError):
        scores = outcomes(table, outcome)
    if np.isinf(scores).any():
        raise BailscopeError(f"{outcome} has infinite values.")
    if bounds and not scores.dropna().between(*bounds).all():
        raise BailscopeError(f"{outcome} has values outside its bounds, {bounds}.")
    return scores
