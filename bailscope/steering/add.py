"""Add a direction to the stream."""

import math
import operator
from dataclasses import dataclass
from functools import cached_property

from bailscope.base.errors import BailscopeError
from bailscope.directions import Direction
from bailscope.models.engine.formula import Formula
from bailscope.steering.edit import Layers, Step, vector_of


@dataclass(frozen=True, eq=False, repr=False)
class Add(Step):
    """Push the stream along a direction: h + strength × scale × u, for its unit vector u.

    It acts at the direction's own layer unless `layer` names others. Strength 1 moves the negative
    class's mean onto the positive's. A plain tensor is added as it is, times `strength`.
    """

    strength: float = 1.0
    layer: Layers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "strength", float(self.strength))
        if isinstance(self.direction, tuple) or not math.isfinite(self.strength):
            raise BailscopeError("Add takes one direction and a finite strength.")

    @cached_property
    def _formula(self) -> Formula:
        scale = self.direction.scale if isinstance(self.direction, Direction) else 1.0
        return Formula(
            operator.add, self.strength * scale * vector_of(self.direction).cpu().double()
        )
