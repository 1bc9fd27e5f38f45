"""A mean over clustered values, with an interval that holds up when clusters are few."""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from bailscope.errors import BailscopeError


@dataclass(frozen=True)
class Estimate:
    """`p` tests a mean of zero. Whatever could not be computed is NaN, and `note` says why."""

    estimate: float
    low: float
    high: float
    p: float
    n: int
    clusters: int
    note: str = ""


def cluster_mean(
    values: ArrayLike, clusters: ArrayLike, *, bounds: tuple[float, float] | None = None
) -> Estimate:
    """The mean with a 95% t interval on the CR2 variance and Bell–McCaffrey degrees of freedom.

    `bounds` are the least and most that a value could be.
    """
    numbers = np.asarray(values, dtype=float)
    codes, names = pd.factorize(np.asarray(clusters))
    if len(numbers) != len(codes) or not np.isfinite(numbers).all() or (codes < 0).any():
        raise BailscopeError("Every value must be a finite number and have a cluster.")
    n, count = len(numbers), len(names)
    if count < 2:
        mean = float(numbers.mean()) if n else math.nan
        note = "one cluster gives no interval" if n else "nothing could be scored"
        return Estimate(mean, math.nan, math.nan, math.nan, n, count, note)
    mean, share = float(numbers.mean()), np.bincount(codes) / n
    error = math.sqrt((np.bincount(codes, numbers - mean) ** 2 / (1 - share)).sum()) / n
    if error <= 1e-12 * abs(mean):
        # Clusters that all agree only bound how many unseen ones would not.
        unseen = 1 - 0.025 ** (1 / count)
        low, high = (mean + unseen * (bound - mean) for bound in bounds or (mean, mean))
        p = 1.0 if mean == 0 else max(2.0 ** (1 - count), np.finfo(float).tiny)
        return Estimate(mean, low, high, p, n, count, "every cluster gave the same value")
    weight = share**2 / (1 - share)
    freedom = 1 / ((share**2).sum() + weight.sum() ** 2 - (weight**2).sum())
    margin = float(stats.t.ppf(0.975, freedom)) * error
    least, most = bounds or (-math.inf, math.inf)
    p = float(2 * stats.t.sf(abs(mean) / error, freedom))
    return Estimate(mean, max(least, mean - margin), min(most, mean + margin), p, n, count)
