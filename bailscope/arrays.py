"""A user's labels or residuals as NumPy arrays, whatever holds them and on whichever device."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bailscope.errors import BailscopeError


def on_host(values: ArrayLike) -> np.ndarray:
    given: Any = values
    return np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)


def features(residuals: Any) -> np.ndarray:
    """In float64, which MPS lacks, so they leave the device first."""
    found = residuals.detach().cpu().double().numpy()
    if broken := np.flatnonzero(~np.isfinite(found).all(axis=-1)).tolist():
        raise BailscopeError(
            f"The residuals of {len(broken):,} items, such as row {broken[0]}, are not all numbers."
        )
    return found
