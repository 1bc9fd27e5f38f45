"""The difference in means, turned away from what the negative class varies in."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.directions.classes import Classes


@dataclass(frozen=True)
class Ridge:
    """A method that turns the difference in means away from the negative class's main axes.

    The result is (Σ₋ + λI)⁻¹ r, where r is the difference in means, Σ₋ is the negative class's
    covariance, and λ is `penalty` times that class's mean variance.
    """

    penalty: float = 1.0

    def __post_init__(self) -> None:
        if not 0 < self.penalty < torch.inf:
            raise BailscopeError(f"The ridge penalty must be above zero, not {self.penalty}.")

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
