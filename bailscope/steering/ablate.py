"""Remove a direction, or the span of several, from the stream."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.directions.direction import basis_of, orthonormal
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual, Stream
from bailscope.steering.edit import Layers, Step, as_tuple, unit_of


@dataclass(frozen=True, eq=False, repr=False)
class Ablate(Step):
    """Set the stream's coordinate along a direction to zero: h − (u·h)u, for its unit vector u.

    It acts at every layer unless `layer` names one or several. Between two consecutive ablated
    layers the stream is also ablated after attention, so that the MLP never reads the direction. A
    list of directions removes their span, which ablating one after the other does not.
    """

    layer: Layers = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({len(unit_of(direction)) for direction in self.directions}) != 1:
            raise BailscopeError(
                f"{type(self).__name__} needs one or more directions of the same width."
            )

    @cached_property
    def _formula(self) -> Formula:
        return Formula(_project_out, orthonormal(torch.cat(list(map(basis_of, self.directions)))))

    def _sites(self, stream: Stream) -> tuple[frozenset[int], frozenset[int]]:
        layers = frozenset(stream.layers(None if self.layer is None else as_tuple(self.layer)))
        return layers, frozenset(layer for layer in layers if layer + 1 in layers)


def _project_out(residual: Residual, basis: Float[Tensor, "rank d_model"]) -> Residual:
    return residual - (residual @ basis.T) @ basis
