"""Difference in means (Arditi et al., 2024)."""

from jaxtyping import Float
from torch import Tensor

from bailscope.directions.classes import Classes


def mean(classes: Classes) -> Float[Tensor, " d_model"]:
    return classes.difference


METHOD = mean
