"""An interval for the ratio of two estimates, recovered from each one's own interval."""

import math
from typing import NamedTuple

from scipy.optimize import brentq


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float

    def negated(self) -> "Interval":
        return Interval(-self.estimate, -self.high, -self.low)


def ratio(top: Interval, bottom: Interval, correlation: float) -> Interval:
    """The ratios R for which the interval of top − R × bottom holds zero (Donner and Zou's MOVER).

    On two t intervals this is Fieller's. Unlike his, it keeps the width of a score interval, so a
    rate that never moved does not give a ratio of exactly zero.
    """
    if bottom.estimate < 0:
        top, bottom = top.negated(), bottom.negated()
    estimate = top.estimate / bottom.estimate if bottom.estimate else math.nan
    if not bottom.low > 0 or not math.isfinite(top.high - top.low):
        return Interval(estimate, -math.inf, math.inf)
    low, high = _lowest(top, bottom, correlation), -_lowest(top.negated(), bottom, -correlation)
    return Interval(estimate, low, high)


def _lowest(top: Interval, bottom: Interval, correlation: float) -> float:
    def lower_limit(candidate: float) -> float:
        own = top.estimate - top.low
        other = candidate * abs((bottom.high if candidate > 0 else bottom.low) - bottom.estimate)
        margin = math.sqrt(max(0, own**2 + other**2 - 2 * correlation * own * other))
        return top.estimate - candidate * bottom.estimate - margin

    estimate = top.estimate / bottom.estimate
    if lower_limit(estimate) >= 0:
        return estimate
    return float(brentq(lower_limit, min(top.low / bottom.low, 0) - 1, estimate))
