"""Affine concept editing (Marshall et al., 2024)."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property

from bailscope.base.errors import BailscopeError
from bailscope.directions import Direction
from bailscope.models.engine.formula import Formula
from bailscope.steering.clamp import Clamp
from bailscope.steering.edit import Step


@dataclass(frozen=True, eq=False, repr=False)
class Affine(Step):
    """Set the stream's coordinate along a direction to a point measured from the negative class.

    The edit is h − (u·h)u + (u·μ₋)u + strength × scale × u, where μ₋ is the negative class's mean.
    So strength 0 gives that class's mean coordinate, and 1 gives the positive class's. It acts only
    at the direction's own layer, as μ₋ differs between layers. For several layers, fit a direction
    at each and chain the edits.
    """

    strength: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "strength", float(self.strength))
        if not isinstance(self.direction, Direction) or self.direction.negative_mean is None:
            raise BailscopeError(
                "Affine needs one fitted direction, which knows the negative class's mean; for any "
                "other, give Clamp a value."
            )
        if not math.isfinite(self.strength):
            raise BailscopeError("Affine takes a finite strength.")

    @property
    def value(self) -> float:
        return self.direction.negative_mean + self.strength * self.direction.scale

    @cached_property
    def _formula(self) -> Formula:
        return Clamp(self.direction, self.value)._formula
