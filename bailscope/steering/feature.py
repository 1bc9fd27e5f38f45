"""Clamp one feature of a sparse autoencoder."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual
from bailscope.steering import sae_lens
from bailscope.steering.edit import Step


@dataclass(frozen=True, eq=False, repr=False)
class ClampFeature(Step):
    """Set one feature of a sparse autoencoder to `value`. Make one with `ClampFeature.load`.

    The edit is h + (value − z) × the feature's decoder vector, where z is the feature's activation.
    What the autoencoder fails to reconstruct stays in the stream.
    """

    feature: int
    value: float
    layer: int
    encoder: tuple[Tensor, ...] = field(repr=False)
    top_k: int = field(default=0, repr=False)

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "value", float(self.value))
        if not math.isfinite(self.value):
            raise BailscopeError("A feature is clamped to a finite value.")

    @classmethod
    def load(
        cls, folder: store.PathLike, feature: int, value: float, **options: Any
    ) -> ClampFeature:
        """Make the edit from an autoencoder's folder, as SAELens saves it.

        `options` may hold `positions`, or a `layer` to use in place of the autoencoder's own.
        """
        found = sae_lens.read_feature(folder, feature, options.pop("layer", None))
        return cls(
            found.decoder, feature, value, found.layer, found.encoder, found.top_k, **options
        )

    @cached_property
    def _formula(self) -> Formula:
        value = torch.tensor(self.value, dtype=torch.float64)
        return Formula(partial(_clamp, self.top_k), self.direction, value, *self.encoder)


def _clamp(
    top_k: int,
    residual: Residual,
    decoder: Float[Tensor, " d_model"],
    value: Float[Tensor, ""],
    weights: Float[Tensor, "d_model column"],
    biases: Float[Tensor, " column"],
) -> Residual:
    columns = residual @ weights + biases
    size, gate = columns[..., 0], columns[..., 1]
    # With top-k, the other columns are the other features, of which fewer than k may be ahead.
    is_on = (columns[..., 1:] > size[..., None]).sum(-1) < top_k if top_k else gate > 0
    return residual + (value - size.relu() * is_on)[..., None] * decoder
