"""The difference in means, turned away from what the negative class varies in."""

from dataclasses import dataclass
from typing import Annotated

import torch
from jaxtyping import Float
from pydantic import Field, FiniteFloat
from torch import Tensor

from bailscope.base.options import Checked
from bailscope.directions.classes import Classes


@dataclass(frozen=True)
class Ridge(Checked):
    """A method that turns the difference in means away from the negative class's main axes.

    The result is (Σ₋ + λI)⁻¹ r, where r is the difference in means, Σ₋ is the negative class's
    covariance, and λ is `penalty` times that class's mean variance.
    """

    penalty: Annotated[FiniteFloat, Field(gt=0), "a number above zero"] = 1.0

    def __call__(self, classes: Classes) -> Float[Tensor, " d_model"]:
        centred, difference = classes.negative - classes.negative.mean(0), classes.difference
        if not centred.any():
            return difference
        # As with Woodbury's identity, no matrix is as wide as the stream both ways.
        _, spreads, axes = torch.linalg.svd(centred, full_matrices=False)
        squares = spreads.square()
        shrunk = squares / (squares + self.penalty * squares.sum() / len(difference))
        return difference - (shrunk * (axes @ difference)) @ axes


METHOD = Ridge()
