"""Several directions, from a self-organising map of the positive class."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.directions.classes import Classes

_SIDE, _UPDATES, _RATE, _SIGMA = 4, 10_000, 0.01, 0.33


@dataclass(frozen=True)
class Som:
    """A method that finds several directions, from a self-organising map of the positive class.

    Each direction is one unit of the 4 × 4 map minus the negative class's mean. The units are
    ranked by how many prompts lie nearest to them, and `units` lists the ranks to keep, from 0. A
    unit that is nearest to no prompt gives no direction.
    """

    units: Sequence[int] = (0, 1, 2, 3, 4)
    seed: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "units", tuple(sorted(set(self.units))))
        if not self.units or not set(self.units) <= set(range(_SIDE**2)):
            raise BailscopeError(f"A map's units are 0 to {_SIDE**2 - 1}, not {self.units}.")

    def __call__(self, classes: Classes) -> Float[Tensor, "rank d_model"]:
        extras.require("minisom")
        from minisom import MiniSom

        points = (classes.positive - classes.negative.mean(0)).numpy()
        grid = MiniSom(
            *(_SIDE, _SIDE, points.shape[1], _SIGMA, _RATE),
            topology="hexagonal",
            random_seed=self.seed,
        )
        grid.random_weights_init(points)
        grid.train_random(points, _UPDATES)
        won = grid.activation_response(points).flatten()
        ranked = np.argsort(-won, kind="stable")[: np.count_nonzero(won)]
        if not (chosen := [ranked[rank] for rank in self.units if rank < len(ranked)]):
            raise BailscopeError(f"Only {len(ranked)} of the map's units win a prompt.")
        return torch.from_numpy(grid.get_weights().reshape(len(won), -1)[chosen])


METHOD = Som()
