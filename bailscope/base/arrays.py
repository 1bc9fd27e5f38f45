"""What a script passes, whatever holds it and on whichever device, as plain lists and arrays."""

from collections.abc import Iterable, Mapping, Set
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from bailscope.base.errors import BailscopeError

Each = TypeVar("Each")


def listed(things: Iterable[Each], what: str) -> list[Each]:
    """Refuses those whose iteration gives something else than the caller meant."""
    if hasattr(things, "columns"):
        raise BailscopeError(
            f"Give a list of {what}, or one column of the table, and not all of it."
        )
    if isinstance(things, Set):
        raise BailscopeError(f"Give a list of {what}; a set has no order.")
    if isinstance(things, str | bytes | Mapping) or not isinstance(things, Iterable):
        raise BailscopeError(f"Give a list of {what}; wrap a single one in a list.")
    return list(things)


def whole(number: Any, what: str) -> int:
    value = number.item() if getattr(number, "ndim", None) == 0 else number
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value).is_integer():
        raise BailscopeError(f"{what} must be a whole number, not {number!r:.40}.")
    return int(float(value))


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
