"""The two classes of residuals that a method is given, with differences between strata removed."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.base.arrays import features, on_host
from bailscope.base.errors import BailscopeError


@dataclass(frozen=True)
class Classes:
    """The input to a method of fitting a direction: each class's residuals, in float64.

    `difference` is the positive class's mean minus the negative's. `non_targets` are the directions
    of other concepts, if any were given.
    """

    positive: Float[Tensor, "positive d_model"]
    negative: Float[Tensor, "negative d_model"]
    difference: Float[Tensor, " d_model"]
    non_targets: Float[Tensor, "other d_model"]


def classes_of(
    residuals: Float[Tensor, "item d_model"], labels: ArrayLike, strata: ArrayLike | None = None
) -> Classes:
    """Estimate the difference by regressing the residuals on the label, with a term for each
    stratum. The strata's offsets are then subtracted from the residuals, which leaves the classes'
    means exactly that difference apart."""
    if not np.isin(on_host(labels), (0, 1)).all():
        raise BailscopeError("Every label must be 0 or 1; leave out the items that have none.")
    positive = on_host(labels).astype(bool)
    groups = np.zeros(len(positive)) if strata is None else on_host(strata)
    if not len(residuals) == len(positive) == len(groups):
        raise BailscopeError(f"There are {len(residuals)} residuals but {len(positive)} labels.")
    contrast = within_strata(positive.astype(float), groups)
    if not contrast.any():
        raise one_class(int(positive.sum()), int((~positive).sum()), strata is not None)

    states, is_positive = torch.from_numpy(features(residuals)), torch.from_numpy(positive)
    difference = torch.from_numpy(contrast / (contrast @ contrast)) @ states
    if len(set(groups)) > 1:
        explained = is_positive[:, None] * difference
        left = torch.from_numpy(within_strata((states - explained).numpy(), groups))
        states = states[~is_positive].mean(0) + explained + left
    return Classes(states[is_positive], states[~is_positive], difference, states[:0])


def within_strata(values: np.ndarray, strata: ArrayLike) -> np.ndarray:
    """Each row less its stratum's mean."""
    means = pd.DataFrame(values).groupby(np.asarray(strata), dropna=False).transform("mean")
    return values - means.to_numpy().reshape(values.shape)


def one_class(positive: int, negative: int, in_strata: bool = False) -> BailscopeError:
    return BailscopeError(
        f"A direction needs both classes{' in one stratum' * in_strata}, but there are {positive} "
        f"positive and {negative} negative items."
    )
