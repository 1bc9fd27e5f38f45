"""Directions made from others, and the angles between them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from scipy.linalg import subspace_angles
from torch import Tensor
from torch.nn.functional import normalize

from bailscope.base.errors import BailscopeError
from bailscope.data.splits import seen_in
from bailscope.directions.direction import Direction, basis_of, orthonormal

_ROUNDING = 1e-5

Subspace = Direction | Tensor | Sequence[Direction | Tensor]


def without(direction: Direction, other: Direction) -> Direction:
    """The part of `direction` at right angles to `other`, with the scale of that part alone."""
    vectors = remainder(basis_of(direction), [other])
    lengths = vectors.norm(dim=1)
    if not lengths[0] > _ROUNDING:
        raise BailscopeError(f"Nothing is left of {direction.name} without {other.name}.")
    return replace(
        along(direction, vectors[lengths > _ROUNDING]),
        scale=direction.scale * float(lengths[0]),
        name=f"{direction.name}-without-{other.name}",
        **seen_in([], direction, other),
        provenance={"of": direction.name, "without": other.name},
    )


def principal_angles(first: Subspace, second: Subspace) -> Float[np.ndarray, " angle"]:
    """Return the principal angles between two spans, in degrees and from the smallest.

    Each span is a direction, a tensor, or a list of them.
    """
    spans = [_span(each if isinstance(each, Sequence) else [each]) for each in (first, second)]
    if spans[0].shape[1] != spans[1].shape[1]:
        raise BailscopeError("The two subspaces are in streams of different widths.")
    return np.sort(np.degrees(subspace_angles(*(each.T.numpy() for each in spans))))


def _span(directions: Sequence[Direction | Tensor]) -> Float[Tensor, "rank d_model"]:
    return orthonormal(torch.cat(list(map(basis_of, directions))))


def along(direction: Direction, vectors: Float[Tensor, "rank d_model"]) -> Direction:
    units = normalize(vectors).float()
    further = units[1:] if len(units) > 1 else None
    return replace(direction, vector=units[0], further=further, negative_mean=None)


def remainder(
    vectors: Float[Tensor, "rank d_model"], others: Sequence[Direction]
) -> Float[Tensor, "rank d_model"]:
    if not others:
        return vectors
    axes = _span(others)
    return vectors - (vectors @ axes.T) @ axes
