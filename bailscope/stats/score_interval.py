"""A score test for the mean of bounded values: Wilson's on 0 and 1, Tango's on their changes.

A t interval collapses when almost every value is the same. This one takes its variance from the
likeliest distribution with the mean being tested, which may put weight on a bound never seen.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import brentq

Values = NDArray[np.float64]


class ScoreTest:
    """`variance` and `freedom` are the cluster-robust ones of the mean; `sizes` the clusters'."""

    def __init__(
        self,
        values: Values,
        bounds: tuple[float, float],
        sizes: NDArray[np.intp],
        variance: float,
        freedom: float,
    ) -> None:
        self.values, self.counts = np.unique(values, return_counts=True)
        self.mean, self.bounds = float(values.mean()), bounds
        self.worst_design_effect = float((sizes**2).sum() / len(values))
        self.design_effect = _design_effect(values, variance, self.worst_design_effect)
        # The statistic allows for the items' own variance; only the design effect is estimated.
        estimated = 1 / freedom - 1 / (len(values) - 1)
        self.freedom = 1 / estimated if estimated > 1e-9 else math.inf

    def p(self, null: float) -> float:
        """Two-sided, and never larger than if each cluster counted as a single item."""
        statistic = self._statistic(null)
        estimated = stats.t.sf(math.sqrt(statistic / self.design_effect), self.freedom)
        worst = stats.norm.sf(math.sqrt(statistic / self.worst_design_effect))
        return float(2 * min(estimated, worst))

    def interval(self, alpha: float) -> tuple[float, float]:
        critical = min(
            self.design_effect * stats.t.isf(alpha / 2, self.freedom) ** 2,
            self.worst_design_effect * stats.norm.isf(alpha / 2) ** 2,
        )
        low, high = (
            _root(lambda null: critical - self._statistic(null), self.mean, bound)
            for bound in self.bounds
        )
        return low, high

    def _statistic(self, null: float) -> float:
        """χ² for independent values: their summed deviation times the likelihood's tilt."""
        if null == self.mean:
            return 0.0
        side = math.copysign(1, self.mean - null)
        room = side * (null - self.bounds[0 if side > 0 else 1])
        if room <= 0:
            return math.inf
        gaps = side * (self.values - null)
        tilt = _root(lambda tilt: (self.counts * gaps / (1 + tilt * gaps)).sum(), 0, 1 / room)
        return tilt * abs(float(self.counts @ gaps))


def _design_effect(values: Values, variance: float, worst: float) -> float:
    """Moves from the worst to the observed one as more items vary; a lone one shows nothing."""
    squares = (values - values.mean()) ** 2
    if np.ptp(values) == 0:
        return worst
    observed = variance * len(values) * (len(values) - 1) / squares.sum()
    items = squares.sum() ** 2 / (squares**2).sum()
    return max(1.0, ((items - 1) * observed + worst) / items)


def _root(falling: Callable[[float], float], start: float, end: float) -> float:
    """Where a function first reaches zero on the way to `end`, at which it may have a pole."""
    if math.isclose(start, end, rel_tol=1e-6) or falling(near := end + 1e-9 * (start - end)) > 0:
        return end
    return brentq(falling, start, near, xtol=1e-13) if falling(start) > 0 else start
