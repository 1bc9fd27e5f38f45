"""The arithmetic of an edit.

nnsight sends this code to NDIF's servers, so it may import only torch.
"""

from collections.abc import Callable

import torch
from torch import Tensor


class Formula:
    """`function(residual, *operands)`, in at least float32: a projection in half precision leaves
    a visible remainder. The operands go to each device once, as a copy makes the host wait."""

    def __init__(self, function: Callable[..., Tensor], *operands: Tensor) -> None:
        self.function, self.operands = function, operands
        self._moved: dict[tuple[torch.device, torch.dtype], list[Tensor]] = {}

    def __call__(self, residual: Tensor, *extras: Tensor) -> Tensor:
        wide = residual.to(torch.promote_types(residual.dtype, torch.float32))
        if (place := (wide.device, wide.dtype)) not in self._moved:
            # The cast comes first, as MPS has no float64.
            self._moved[place] = [each.to(wide.dtype).to(wide.device) for each in self.operands]
        return self.function(wide, *self._moved[place], *extras).to(residual.dtype)

    def at(self, layer: int, residual: Tensor, *extras: Tensor) -> Tensor:
        """Most are the same at every layer."""
        return self(residual, *extras)
