"""Difference in means (Arditi et al., 2024)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.data.conversations import Conversation
from bailscope.data.items import Item
from bailscope.directions.direction import Direction
from bailscope.errors import BailscopeError
from bailscope.models.chat import Position
from bailscope.models.model import Model

# Class means closer than this, relative to the residuals' own length, differ only by rounding.
_DEGENERATE = 1e-5


def difference_in_means(
    residuals: Float[Tensor, "item d_model"],
    labels: ArrayLike,
    *,
    layer: int | np.integer,
    strata: ArrayLike | None = None,
    **about: Any,
) -> Direction:
    """The positive class's mean minus the negative's, summed in float64.

    With `strata` the classes are compared only within each stratum, so that whatever the strata
    differ in stays out of the direction. `about` sets the `Direction`'s other fields.
    """
    if not np.isin(np.asarray(labels), (0, 1)).all():
        raise BailscopeError("Every label must be 0 or 1; leave out the items that have none.")
    positive = np.asarray(labels, dtype=bool)
    groups = np.zeros(len(positive)) if strata is None else np.asarray(strata)
    if not len(residuals) == len(positive) == len(groups):
        raise BailscopeError(f"There are {len(residuals)} residuals but {len(positive)} labels.")
    contrast = within_strata(positive.astype(float), groups)
    if not contrast.any():
        raise BailscopeError(
            f"A direction needs both classes{' in one stratum' * (strata is not None)}, but there "
            f"are {positive.sum()} positive and {(~positive).sum()} negative items."
        )
    states = residuals.detach().cpu().double()
    difference = torch.from_numpy(contrast / (contrast @ contrast)) @ states
    scale = float(difference.norm())
    if not scale > _DEGENERATE * float(states.norm(dim=-1).mean()):
        raise BailscopeError(f"Layer {layer} is degenerate: both classes have the same mean.")
    unit = difference / scale
    negative_mean = float(states[torch.from_numpy(~positive)].mean(0) @ unit)
    return Direction(unit.float(), scale, negative_mean, int(layer), **about)


def within_strata(values: np.ndarray, strata: ArrayLike) -> np.ndarray:
    """Each row less its stratum's mean. Weighting by labels so centred is regression on the label
    with a term per stratum, where each stratum weighs in by the contrast that it holds."""
    means = pd.DataFrame(values).groupby(np.asarray(strata), dropna=False).transform("mean")
    return values - means.to_numpy().reshape(values.shape)


def fit(
    model: Model,
    positive: Sequence[Item | Conversation],
    negative: Sequence[Item | Conversation],
    *,
    layer: int | np.integer,
    position: Position = "prompt_end",
    name: str = "direction",
) -> Direction:
    """The difference in means between two sets of items or conversations, at one layer."""
    examples = [*positive, *negative]
    conversations = [each.messages if isinstance(each, Item) else each for each in examples]
    return difference_in_means(
        model.residuals(conversations, position=position, layers=[int(layer)])[:, 0],
        np.arange(len(examples)) < len(positive),
        layer=int(layer) % (model.n_layers + 1),
        position=position,
        name=name,
        model=model.fingerprint,
        clusters=tuple(sorted({each.cluster for each in examples if isinstance(each, Item)})),
        provenance={"model": model.name, "positive": len(positive), "negative": len(negative)},
    )
