"""Directions made from others: random controls, and one with another projected out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.directions.direction import Direction
from bailscope.errors import BailscopeError

_ROUNDING = 1e-5


def random_like(
    direction: Direction,
    seed: int,
    residuals: Float[Tensor, "item d_model"] | None = None,
    apart_from: Sequence[Direction] = (),
) -> Direction:
    """A random direction with the same layer and scale, as a control.

    It is uniform, or drawn with the covariance of `residuals`, which is the harder control: a
    uniform one mostly points where the stream holds nothing. It is at right angles to `apart_from`.
    """
    generator = np.random.default_rng(seed)
    if residuals is None:
        drawn = torch.from_numpy(generator.standard_normal(len(direction.vector)))
    else:
        states = residuals.detach().cpu().double()
        drawn = torch.from_numpy(generator.standard_normal(len(states))) @ (states - states.mean(0))
    vector = _remainder(drawn, apart_from)
    if not vector.norm() > _ROUNDING * drawn.norm():
        raise BailscopeError("The residuals vary too little to draw a control; use more items.")
    return replace(
        direction,
        vector=(vector / vector.norm()).float(),
        name=f"random{seed}",
        negative_mean=0.0,
        provenance={"like": direction.name, "seed": seed},
    )


def without(direction: Direction, other: Direction) -> Direction:
    """The part of `direction` at right angles to `other`, with the scale of that part alone."""
    vector = _remainder(direction.vector.cpu().double(), [other])
    if not (length := float(vector.norm())) > _ROUNDING:
        raise BailscopeError(f"Nothing is left of {direction.name} without {other.name}.")
    return replace(
        direction,
        vector=(vector / length).float(),
        scale=direction.scale * length,
        name=f"{direction.name}-without-{other.name}",
        negative_mean=0.0,
        clusters=tuple(sorted({*direction.clusters, *other.clusters})),
        provenance={"of": direction.name, "without": other.name},
    )


def _remainder(
    vector: Float[Tensor, " d_model"], others: Sequence[Direction]
) -> Float[Tensor, " d_model"]:
    if not others:
        return vector
    span = torch.stack([each.vector.cpu().double() for each in others], dim=1)
    return vector - span @ (torch.linalg.pinv(span, rtol=_ROUNDING) @ vector)
