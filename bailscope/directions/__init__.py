"""Directions in the residual stream, with where they came from."""

from bailscope.directions.derived import random_like, without
from bailscope.directions.direction import Direction, load
from bailscope.directions.mean import difference_in_means, fit

__all__ = ["Direction", "difference_in_means", "fit", "load", "random_like", "without"]
