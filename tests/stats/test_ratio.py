"""The interval of a ratio."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from bailscope.stats.ratio import Interval, ratio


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
