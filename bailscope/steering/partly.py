"""A fraction of an edit."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual, Rewrite, Stream
from bailscope.steering.edit import Edit, Step, Vector


@dataclass(frozen=True, eq=False)
class Partly(Edit):
    """Apply a fraction of an edit: h + fraction × (edit(h) − h).

    The edit must be a single one, such as `Ablate`, that acts at one layer. For an `Ablate`, a
    fraction of 0.5 halves the coordinate, and 2 reverses its sign.
    """

    edit: Edit
    fraction: float

    def __post_init__(self) -> None:
        object.__setattr__(self, "fraction", float(self.fraction))
        if not isinstance(self.edit, Step) or not math.isfinite(self.fraction):
            raise BailscopeError("Partly takes one edit along a direction, and a finite fraction.")

    def __call__(self, residual: Residual) -> Residual:
        return residual.lerp(self.edit(residual), self.fraction)

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        rewrites = self.edit.rewrites(stream)
        fraction = torch.tensor(self.fraction, dtype=torch.float64)
        if any(len(each.layers) > 1 for each in rewrites):
            raise BailscopeError(
                "Part of an edit, taken again at every layer, soon adds up to all of it. Give the "
                "edit one layer."
            )
        formulas = (
            Formula(_Part(e.function.function), fraction, *e.function.operands) for e in rewrites
        )
        return [replace(each, function=own) for each, own in zip(rewrites, formulas, strict=True)]

    @property
    def hash(self) -> str:
        return store.digest("Partly", self.edit.hash, self.fraction)

    @property
    def directions(self) -> tuple[Vector, ...]:
        return self.edit.directions


@dataclass(frozen=True)
class _Part:
    """Equal for one function, so that the engine can stack the fractions of a sweep."""

    function: Callable[..., Tensor]

    def __call__(self, residual: Tensor, fraction: Tensor, *operands: Tensor) -> Tensor:
        return residual + fraction * (self.function(residual, *operands) - residual)
