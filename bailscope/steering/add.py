"""Add a direction to the stream."""

import math
from dataclasses import dataclass

from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.models.rewrites import Residual, Stream
from bailscope.steering.edit import Layers, Step, vector_of, widened


@dataclass(frozen=True, eq=False, repr=False)
class Add(Step):
    """h + strength × scale × u, at the direction's own layer unless `layer` names others.

    Strength 1 moves the negative class's mean onto the positive's. A plain tensor is added as
    it is, times `strength`.
    """

    strength: float = 1.0
    layer: Layers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "strength", float(self.strength))
        if isinstance(self.direction, tuple) or not math.isfinite(self.strength):
            raise BailscopeError("Add takes one direction and a finite strength.")

    def __call__(self, residual: Residual) -> Residual:
        wide = widened(residual)
        scale = self.direction.scale if isinstance(self.direction, Direction) else 1.0
        vector = vector_of(self.direction).to(wide.dtype).to(wide.device)
        return (wide + self.strength * scale * vector).to(residual.dtype)

    def _sites(self, stream: Stream) -> tuple[frozenset[int], frozenset[int]]:
        return self._own_layers(self.layer, stream), frozenset()
