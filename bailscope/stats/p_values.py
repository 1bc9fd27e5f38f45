"""p-values that are never zero, and corrections for testing many hypotheses."""

import numpy as np
from numpy.typing import ArrayLike

from bailscope.errors import BailscopeError

# A smaller p would soon underflow to 0, so this value stands for "at most this".
SMALLEST_P = 1e-300


def floored(p: ArrayLike) -> np.ndarray:
    return np.maximum(p, SMALLEST_P)


def holm(p: ArrayLike) -> np.ndarray:
    """Adjusted for the family-wise error rate. A NaN, a test not run, is outside the family."""
    return _adjusted(p, "holm")


def benjamini_hochberg(p: ArrayLike) -> np.ndarray:
    """Adjusted for the false discovery rate. A NaN, a test not run, is outside the family."""
    return _adjusted(p, "fdr_bh")


def _adjusted(p: ArrayLike, method: str) -> np.ndarray:
    from statsmodels.stats.multitest import multipletests

    adjusted = np.array(p, dtype=float)
    if ((adjusted < 0) | (adjusted > 1)).any():
        raise BailscopeError("A p-value lies between 0 and 1.")
    if (tested := ~np.isnan(adjusted)).any():
        adjusted[tested] = multipletests(adjusted[tested], method=method)[1]
    return adjusted
