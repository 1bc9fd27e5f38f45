"""A table reduced to counts by cluster and level, which is all that the tests need of it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.stats.columns import answered

MOST_LEVELS = 200

_VALUES_IN_A_BATCH = 2_000_000


@dataclass(frozen=True)
class Counts:
    """`yes` and `total` are [cluster, level]. Each cluster and level has at least one outcome."""

    yes: np.ndarray
    total: np.ndarray
    clusters: list[str]
    levels: list[str]

    @property
    def crossed(self) -> np.ndarray:
        """Which clusters hold more than one level."""
        return (self.total > 0).sum(axis=1) > 1

    @property
    def untestable(self) -> str:
        """Why the levels cannot be compared at all, if they cannot."""
        if len(self.levels) < 2:
            return "fewer than two levels have an outcome"
        if self.yes.sum() in (0, self.total.sum()):
            return "every outcome is the same"
        return ""

    @property
    def untestable_by_cluster(self) -> str:
        one_cluster = "one cluster cannot show how clusters vary" if len(self.clusters) < 2 else ""
        return self.untestable or one_cluster


def count(table: pd.DataFrame, outcome: str, factor: str, cluster: str) -> Counts:
    rows = answered(table, outcome, factor, cluster)
    cluster_codes, clusters = pd.factorize(rows[cluster], sort=True)
    level_codes, levels = pd.factorize(rows[factor], sort=True)
    check_levels(factor, len(levels))
    cell, shape = cluster_codes * len(levels) + level_codes, (len(clusters), len(levels))
    yes, total = (
        np.bincount(cell, weights, shape[0] * shape[1]).reshape(shape).astype(float)
        for weights in (rows[outcome], None)
    )
    return Counts(yes, total, list(clusters), list(levels))


def check_levels(name: str, levels: int) -> None:
    if levels > MOST_LEVELS:
        raise BailscopeError(
            f"{name} has {levels} different values; a factor has at most {MOST_LEVELS} levels."
        )


def batches(draws: int, values_per_draw: int) -> Iterator[int]:
    """Sizes that add up to `draws`, each small enough to hold in memory."""
    if draws < 1:
        raise BailscopeError(f"draws must be at least 1, not {draws}.")
    size = max(1, _VALUES_IN_A_BATCH // values_per_draw)
    return (min(size, draws - done) for done in range(0, draws, size))
