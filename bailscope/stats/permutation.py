"""A permutation test of a factor that never breaks up the rows of a cluster and level."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

from bailscope.stats.association import chi_square
from bailscope.stats.counts import Counts, batches, count

_ROUNDING = 1e-9


def cluster_permutation(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    *,
    draws: int = 2000,
    seed: int = 0,
) -> pd.DataFrame:
    """Test whether a binary outcome depends on a factor, by permutations that respect clusters.

    If each cluster has one level, the levels are shuffled between whole clusters. Otherwise they
    are shuffled within each cluster, and clusters that hold only one level take no part. The table
    has one row, whose `p` counts the observed arrangement as one of the draws.
    """
    counts = count(table, outcome, factor, cluster)
    crossed = int(counts.crossed.sum())
    used = crossed or len(counts.clusters)
    scheme = "within clusters" if crossed else "between clusters"
    row = {"shuffled": scheme, "clusters": used, "draws": draws, "p": math.nan}
    reason = counts.untestable_by_cluster
    if reason or crossed == 1:
        reason = reason or f"{factor} varies within one cluster only, so it cannot be shuffled"
        return pd.DataFrame([{**row, "note": reason}])
    shuffle = _within_clusters if crossed else _between_clusters
    found = np.concatenate(list(shuffle(counts, draws, np.random.default_rng(seed))))
    as_extreme = int((found[1:] >= found[0] * (1 - _ROUNDING) - _ROUNDING).sum())
    notes = {
        "no draw was as extreme, so p is the least that these draws can give": not as_extreme,
        f"{len(counts.clusters) - used} clusters with one level take no part": (
            used < len(counts.clusters)
        ),
    }
    note = "; ".join(text for text, applies in notes.items() if applies)
    return pd.DataFrame([{**row, "p": (as_extreme + 1) / (draws + 1), "note": note}])


def _between_clusters(
    counts: Counts, draws: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """χ² as observed, then for each draw."""
    yes, total = counts.yes.sum(axis=1), counts.total.sum(axis=1)
    has_level = (counts.total > 0).astype(float)
    yield chi_square(yes[None] @ has_level, total[None] @ has_level)
    for size in batches(draws, len(yes)):
        order = random.permuted(np.tile(np.arange(len(yes)), (size, 1)), axis=1)
        yield chi_square(yes[order] @ has_level, total[order] @ has_level)


def _within_clusters(
    counts: Counts, draws: int, random: np.random.Generator
) -> Iterator[np.ndarray]:
    """The score statistic as observed, then for each draw.

    Pooled χ² would not do: it mistakes a level's being common in high-rate clusters for an
    effect. Each cell's excess over its own cluster's rate has mean zero however rows are spread.
    """
    yes, total = counts.yes[counts.crossed], counts.total[counts.crossed]
    excess = yes - total * (yes.sum(axis=1) / total.sum(axis=1))[:, None]
    present = total > 0
    yield _studentised(excess[None])
    for size in batches(draws, excess.size):
        # Absent cells sort last, which leaves each cluster's own cells first in a random order.
        order = (random.random((size, *excess.shape)) + ~present).argsort(axis=-1)
        shuffled = np.zeros(order.shape)
        drawn = np.take_along_axis(excess[None], order, axis=-1)
        shuffled[:, present] = drawn[:, np.sort(present)[:, ::-1]]
        yield _studentised(shuffled)


def _studentised(excess: np.ndarray) -> np.ndarray:
    """Scaling by the spread between clusters keeps the test valid for cells of unequal size.

    One average cluster's worth is added to the spread in every direction. Without it, any draw
    whose clusters vary in too few ways is as extreme as can be, and so ties with a perfect effect.
    """
    (clusters, levels), seen = excess.shape[1:], excess.mT @ excess
    added = np.square(excess[0]).sum() / (clusters * (levels - 1)) * np.eye(levels)
    spread = np.linalg.pinv(seen + added, rtol=_ROUNDING, hermitian=True)
    score = excess.sum(axis=1)
    return np.einsum("dl,dlm,dm->d", score, spread, score)
