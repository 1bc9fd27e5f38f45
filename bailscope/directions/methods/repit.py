"""RepIt: the difference in means, with most of what it shares with other concepts taken out."""

import math
from dataclasses import dataclass
from typing import ClassVar

from jaxtyping import Float
from torch import Tensor

from bailscope.directions.classes import Classes
from bailscope.directions.direction import orthonormal
from bailscope.errors import BailscopeError


@dataclass(frozen=True)
class RepIt:
    """r − (1 − √(1 − ρ)) P r: of r's squared length in the non-targets' span, `rho` goes."""

    needs_non_targets: ClassVar[bool] = True

    rho: float = 0.9

    def __post_init__(self) -> None:
        if not 0 <= self.rho <= 1:
            raise BailscopeError(f"RepIt's rho is a share from 0 to 1, not {self.rho}.")

    def __call__(self, classes: Classes) -> Float[Tensor, " d_model"]:
        if not len(classes.non_targets):
            raise BailscopeError("RepIt needs the directions of other concepts: non_targets=.")
        axes, target = orthonormal(classes.non_targets), classes.difference
        return target - (1 - math.sqrt(1 - self.rho)) * (axes @ target) @ axes


METHOD = RepIt()
