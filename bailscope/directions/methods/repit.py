"""RepIt: the difference in means, with most of what it shares with other concepts taken out."""

import math
from dataclasses import dataclass
from typing import Annotated, ClassVar

from jaxtyping import Float
from pydantic import Field
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Checked
from bailscope.directions.classes import Classes
from bailscope.directions.direction import orthonormal


@dataclass(frozen=True)
class RepIt(Checked):
    """A method that removes from the difference in means most of what other concepts share.

    The result is r − (1 − √(1 − ρ)) P r, where r is the difference in means and P projects onto the
    span of the `non_targets`. So `rho` is the fraction of r's squared length in that span that is
    removed.
    """

    needs_non_targets: ClassVar[bool] = True

    rho: Annotated[float, Field(ge=0, le=1), "a share from 0 to 1"] = 0.9

    def __call__(self, classes: Classes) -> Float[Tensor, " d_model"]:
        if not len(classes.non_targets):
            raise BailscopeError("RepIt needs the directions of other concepts: non_targets=.")
        axes, target = orthonormal(classes.non_targets), classes.difference
        return target - (1 - math.sqrt(1 - self.rho)) * (axes @ target) @ axes


METHOD = RepIt()
