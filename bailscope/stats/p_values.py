"""p-values that are never zero, and corrections for testing many hypotheses."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import false_discovery_control

from bailscope.base.errors import BailscopeError
from bailscope.stats.means import SMALLEST_P


def floored(p: ArrayLike) -> np.ndarray:
    """A p that has underflowed becomes the smallest float, which stands for "at most this"."""
    return np.maximum(p, SMALLEST_P)


def holm(p: ArrayLike) -> np.ndarray:
    """Adjust p-values for the family-wise error rate, by Holm's method.

    A NaN stays NaN, and does not count as a test.
    """
    return _adjusted(p, _step_down)


def benjamini_hochberg(p: ArrayLike) -> np.ndarray:
    """Adjust p-values for the false discovery rate. A NaN stays NaN, and does not count as a
    test."""
    return _adjusted(p, false_discovery_control)


def _adjusted(p: ArrayLike, adjust: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    adjusted = np.array(p, dtype=float)
    if ((adjusted < 0) | (adjusted > 1)).any():
        raise BailscopeError("A p-value lies between 0 and 1.")
    tested = ~np.isnan(adjusted)
    adjusted[tested] = adjust(adjusted[tested])
    return adjusted


def _step_down(p: np.ndarray) -> np.ndarray:
    # statsmodels has this, but runs a full garbage collection on every call.
    order = p.argsort()
    scaled = np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1))
    return np.minimum(scaled, 1)[order.argsort()]
