"""Hold the stream's coordinate along a direction at one value."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.directions import Direction
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual
from bailscope.steering.edit import Layers, Step, unit_of


@dataclass(frozen=True, eq=False, repr=False)
class Clamp(Step):
    """Set the stream's coordinate along a direction to `value`: h + (value − u·h)u.

    The default `value` is the negative class's mean coordinate. It acts at the direction's own
    layer unless `layer` names others.
    """

    value: float | None = None
    layer: Layers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        value = self.value
        if value is None and isinstance(self.direction, Direction):
            value = self.direction.negative_mean
        if isinstance(self.direction, tuple) or value is None or not math.isfinite(value):
            raise BailscopeError("Clamp takes one direction and, if not fitted, a finite value.")
        object.__setattr__(self, "value", float(value))
        unit_of(self.direction)  # A vector of zeros is refused now, not in a pass.

    @cached_property
    def _formula(self) -> Formula:
        return Formula(
            _clamp, unit_of(self.direction), torch.tensor(self.value, dtype=torch.float64)
        )


def _clamp(
    residual: Residual, unit: Float[Tensor, " d_model"], value: Float[Tensor, ""]
) -> Residual:
    return residual + (value - residual @ unit)[..., None] * unit
