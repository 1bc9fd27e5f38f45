"""A mean over clustered values, with an interval that holds up when clusters are few."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

from bailscope.base.errors import BailscopeError
from bailscope.stats.score_interval import ScoreTest, Values

Bounds = tuple[float, float]

# A smaller p would underflow to 0, so this value stands for "at most this".
SMALLEST_P = float(np.finfo(float).tiny)

# With fewer, not even a sign test on which every cluster agrees reaches p < 0.05.
ENOUGH_CLUSTERS = 6

_UNBOUNDED = (-math.inf, math.inf)


@dataclass(frozen=True)
class Estimate:
    """A mean with its interval, from `n` values in `clusters` clusters.

    `p` is for a two-sided test that the mean is zero. Whatever could not be computed is NaN, and
    `note` says why.
    """

    estimate: float
    low: float
    high: float
    p: float
    n: int
    clusters: int
    note: str = ""


def cluster_mean(
    values: ArrayLike, clusters: ArrayLike, *, bounds: Bounds | None = None
) -> Estimate:
    """The mean with a 95% t interval on the CR2 variance and Bell–McCaffrey degrees of freedom.

    `bounds` are the least and most that a value could be. Given those, values that are nearly
    all the same, such as an edit's changes when it flips few items, get a score interval instead.
    """
    return ClusteredMean(values, clusters, bounds).summary()


@dataclass(frozen=True)
class TTest:
    mean: float
    error: float
    freedom: float
    bounds: Bounds

    def p(self, null: float) -> float:
        return float(2 * stats.t.sf(abs(self.mean - null) / self.error, self.freedom))

    def interval(self, alpha: float) -> Bounds:
        margin = float(stats.t.isf(alpha / 2, self.freedom)) * self.error
        return max(self.bounds[0], self.mean - margin), min(self.bounds[1], self.mean + margin)


class KnownZero:
    def p(self, null: float) -> float:
        return float(null == 0)

    def interval(self, alpha: float) -> Bounds:
        return 0.0, 0.0


class ClusteredMean:
    """A mean and the `test` that suits its values, which is None if they allow none."""

    def __init__(self, values: ArrayLike, clusters: ArrayLike, bounds: Bounds | None) -> None:
        numbers, codes = _checked(values, clusters, bounds)
        sizes = np.bincount(codes)
        self.n, self.clusters = len(numbers), len(sizes)
        self.mean = float(numbers.mean()) if self.n else math.nan
        self.spread = math.nan
        self.test: TTest | ScoreTest | KnownZero | None = None
        if self.clusters < 2:
            self.note = "one cluster gives no interval" if self.n else "nothing could be scored"
            return
        variance, freedom = _cr2(numbers, codes, sizes / self.n)
        varies = math.sqrt(variance) > 1e-12 * np.abs(numbers).max()
        self.spread = math.sqrt(variance * self.clusters) if varies else 0.0
        few = self.clusters < ENOUGH_CLUSTERS
        self.note = f"only {self.clusters} clusters, so the interval is rough" if few else ""
        if not varies:
            self.note = "every cluster gave the same value"
        if bounds and (not varies or _defeats_t(numbers, codes, bounds, variance)):
            self.test = ScoreTest(numbers, bounds, sizes, variance, freedom)
        elif varies:
            self.test = TTest(self.mean, math.sqrt(variance), freedom, bounds or _UNBOUNDED)
        else:
            self.note += ", which gives no interval unless the values have bounds"

    def p(self, null: float) -> float:
        """Two-sided. Never zero."""
        return max(self.test.p(null), SMALLEST_P) if self.test else math.nan

    def interval(self, alpha: float = 0.05) -> Bounds:
        return self.test.interval(alpha) if self.test else (math.nan, math.nan)

    def remark(self, note: str) -> None:
        self.note = f"{self.note}; {note}" if self.note else note

    def summary(self) -> Estimate:
        return Estimate(self.mean, *self.interval(), self.p(0), self.n, self.clusters, self.note)


def _cr2(numbers: Values, codes: NDArray[np.intp], share: Values) -> tuple[float, float]:
    """The mean's variance and degrees of freedom; with only an intercept, no matrix is needed."""
    residuals = np.bincount(codes, numbers - numbers.mean()) / len(numbers)
    weight = share**2 / (1 - share)
    freedom = 1 / (share @ share + weight @ (weight.sum() - weight))
    return float((residuals**2 / (1 - share)).sum()), float(freedom)


def _defeats_t(numbers: Values, codes: NDArray[np.intp], bounds: Bounds, variance: float) -> bool:
    """Whether bounded values say too little about their own spread for a t interval."""
    distinct, counts = np.unique(numbers, return_counts=True)
    few_depart = len(np.unique(codes[numbers != distinct[counts.argmax()]])) < ENOUGH_CLUSTERS
    if np.isin(distinct, (*bounds, 0)).all():
        # A few binary outcomes often give near-equal cluster means by chance alone.
        return few_depart or variance < (1 - 1e-9) * numbers.var(ddof=1) / len(numbers)
    return few_depart and 2 * counts.max() >= len(numbers) > 2


def _checked(
    values: ArrayLike, clusters: ArrayLike, bounds: Bounds | None
) -> tuple[Values, NDArray[np.intp]]:
    try:
        numbers, codes = pd.Series(values).to_numpy(float), pd.factorize(pd.Series(clusters))[0]
    except (TypeError, ValueError) as error:
        raise BailscopeError("Give a flat list of numbers, and one of their clusters.") from error
    if len(numbers) != len(codes) or not np.isfinite(numbers).all() or (codes < 0).any():
        raise BailscopeError("Every value must be a finite number and have a cluster.")
    if bounds and not -math.inf < bounds[0] < bounds[1] < math.inf:
        raise BailscopeError(f"Bounds are two finite numbers, the lower first, not {bounds}.")
    if bounds and ((numbers < bounds[0]) | (numbers > bounds[1])).any():
        raise BailscopeError(f"Some values lie outside their bounds, {bounds}.")
    return numbers, codes
