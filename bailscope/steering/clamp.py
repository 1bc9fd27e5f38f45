"""Hold the stream's coordinate along a direction at one value."""

import math
from dataclasses import dataclass

from jaxtyping import Float
from torch import Tensor

from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.models.rewrites import Residual, Stream
from bailscope.steering.edit import Layers, Step, unit_of, widened


@dataclass(frozen=True, eq=False, repr=False)
class Clamp(Step):
    """h + (value − u·h)u, at the direction's own layer unless `layer` names others.

    The default `value` is the negative class's mean coordinate.
    """

    value: float | None = None
    layer: Layers = None

    def __post_init__(self) -> None:
        super().__post_init__()
        value = self.value
        if value is None and isinstance(self.direction, Direction):
            value = self.direction.negative_mean
        if isinstance(self.direction, tuple) or value is None or not math.isfinite(value):
            raise BailscopeError("Clamp takes one direction and, for a tensor, a finite value.")
        self._unit: Float[Tensor, " d_model"]
        object.__setattr__(self, "value", float(value))
        object.__setattr__(self, "_unit", unit_of(self.direction))

    def __call__(self, residual: Residual) -> Residual:
        wide = widened(residual)
        unit = self._unit.to(wide.dtype).to(wide.device)
        shortfall = (self.value or 0.0) - wide @ unit
        return (wide + shortfall[..., None] * unit).to(residual.dtype)

    def _sites(self, stream: Stream) -> tuple[frozenset[int], frozenset[int]]:
        return self._own_layers(self.layer, stream), frozenset()
