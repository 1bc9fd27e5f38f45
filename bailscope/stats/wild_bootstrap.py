"""The restricted wild cluster bootstrap-t, for differences between rates."""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.optimize import bisect

from bailscope.stats.contrasts import against_reference, empty, in_one_cluster, separated
from bailscope.stats.counts import Counts, batches, count
from bailscope.stats.means import ENOUGH_CLUSTERS

# Webb's six weights. Plain signs would allow only 2 ** clusters different draws.
WEIGHTS = np.outer([-1, 1], np.sqrt([0.5, 1, 1.5])).ravel()

_COLUMNS = ["level", "reference", "estimate", "low", "high", "p", "clusters", "note"]


def wild_cluster_bootstrap(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    *,
    reference: str | None = None,
    draws: int = 9999,
    seed: int = 0,
) -> pd.DataFrame:
    """Each level's rate minus that of `reference` (by default the first), with a 95% interval.

    The model is the linear probability model, and each draw is made with the null imposed. The
    interval holds the differences that the same draws do not reject.
    """
    base, others = against_reference(table, factor, reference)
    counts = count(table, outcome, factor, cluster)
    rows = [
        {"level": level, "reference": base, **_contrast(counts, (base, level), draws, seed)}
        for level in others
    ]
    return pd.DataFrame(rows, columns=_COLUMNS)


def _contrast(counts: Counts, levels: tuple[str, str], draws: int, seed: int) -> dict[str, object]:
    if fault := empty(counts, *levels):
        return {"clusters": 0, "note": fault}
    # Rows of other levels affect neither this coefficient nor its variance.
    at = [counts.levels.index(level) for level in levels]
    present = counts.total[:, at].any(axis=1)
    yes, total = counts.yes[present][:, at], counts.total[present][:, at]
    rows = total.sum(axis=0)
    rates, share = yes.sum(axis=0) / rows, total / rows
    estimate, residuals = rates[1] - rates[0], (yes / rows - share * rates) * [-1, 1]
    found = {"estimate": estimate, "clusters": len(total)}
    if fault := in_one_cluster(counts, *levels):
        return {**found, "note": fault}
    if (variance := (residuals.sum(axis=1) ** 2).sum()) < 1e-24:
        reason = separated(counts, *levels) or "every cluster gave the same difference"
        return {**found, "note": f"{reason}, so there is nothing to resample"}

    # Imposing a null moves the residuals in proportion to its gap from the estimate.
    parts = np.stack([residuals, share * rows[::-1] / rows.sum()])
    changes, variances = _resample(parts, share, draws, seed)

    def p(null: float) -> float:
        mix = np.array([1, gap := estimate - null])
        as_extreme = (changes @ mix) ** 2 * variance >= (1 - 1e-9) * gap**2 * (
            variances @ mix @ mix
        )
        return (1 + as_extreme.sum()) / (1 + draws)

    low, high = (_edge(p, estimate, bound) for bound in (-1, 1))
    fewest = (total > 0).sum(axis=0).min()
    few = f"a level has only {fewest} clusters, so the test is rough" * bool(
        fewest < ENOUGH_CLUSTERS
    )
    note = "; ".join(filter(None, [separated(counts, *levels), few]))
    return {**found, "low": low, "high": high, "p": p(0), "note": note}


def _resample(
    parts: np.ndarray, share: np.ndarray, draws: int, seed: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each draw's difference [draw, part] and clustered variance [draw, part, part].

    `parts` [part, cluster, level] add up to the residuals, and `share` [cluster, level] is a
    cluster's share of a level's rows. A refit's score for a cluster is `weight * sums − share @
    moved`; its square is expanded so that clusters are only ever summed by matrix products.
    """
    random, clusters, sums = np.random.default_rng(seed), len(share), parts.sum(axis=2)
    linear = np.stack([parts, sums[:, :, None] * share]).transpose(2, 0, 1, 3).reshape(clusters, 8)
    products = np.einsum("ac,bc->cab", sums, sums).reshape(clusters, 4)
    summed = []
    for size in batches(draws, clusters):
        weights = WEIGHTS[random.integers(len(WEIGHTS), size=(size, clusters))]
        summed.append(np.hstack([weights @ linear, weights**2 @ products]))
    moved, overlap, squares = np.concatenate(summed).reshape(draws, 3, 2, 2).swapaxes(0, 1)
    cross = moved @ overlap.mT
    return moved.sum(axis=2), squares - cross - cross.mT + moved @ (share.T @ share) @ moved.mT


def _edge(p: Callable[[float], float], estimate: float, bound: float) -> float:
    # p need not fall steadily, so the search starts or stops at zero to agree with the test.
    if min(estimate, bound) < 0 < max(estimate, bound):
        estimate, bound = (0, bound) if p(0) > 0.05 else (estimate, 0)
    if p(bound) > 0.05:
        return bound
    return bisect(lambda null: math.copysign(1, 0.05 - p(null)), estimate, bound, xtol=1e-9)
