"""Least-squares concept erasure (LEACE; Belrose et al., 2023), by the concept-erasure package."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.base import extras
from bailscope.base.errors import BailscopeError
from bailscope.directions import fitting
from bailscope.directions.classes import classes_of
from bailscope.models.chat.prompt import Position
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual
from bailscope.models.model import Model
from bailscope.steering.edit import Step, unit_of


@dataclass(frozen=True, eq=False, repr=False)
class Erase(Step):
    """Erase a concept with LEACE, at the layer where it was fitted. Make one with `Erase.fit`.

    It is the least change after which no linear probe can tell the two classes apart. The edit is h
    + (value − reader·h)u, where u is the unit difference in means, and `reader` and `value` are
    fitted.
    """

    reader: Tensor = field(repr=False)
    value: float = field(repr=False)

    @classmethod
    def fit(
        cls,
        model: Model,
        positive: fitting.Examples,
        negative: fitting.Examples,
        *,
        layer: int,
        position: Position = "prompt_end",
        name: str = "direction",
    ) -> Erase:
        (layer,) = model.local.stream.layers([int(layer)])
        about = fitting.described(model, positive, negative, position, name)
        states, labels = fitting.labelled(model, positive, negative, layer, position)
        return cls.from_residuals(states, labels, layer=layer, **about)

    @classmethod
    def from_residuals(
        cls,
        residuals: Float[Tensor, "item d_model"],
        labels: ArrayLike,
        *,
        layer: int,
        strata: ArrayLike | None = None,
        **about: Any,
    ) -> Erase:
        extras.require("concept_erasure")
        from concept_erasure import LeaceEraser

        direction = fitting.from_residuals(residuals, labels, layer=layer, strata=strata, **about)
        classes = classes_of(residuals, labels, strata)
        states = torch.cat([classes.positive, classes.negative])
        concept = (torch.arange(len(states)) < len(classes.positive)).double()
        # By default a weak concept would be left in, and the projection may be made approximate.
        eraser = LeaceEraser.fit(states, concept, svd_tol=1e-12, constrain_cov_trace=False)
        # With two classes it writes along their difference in means alone.
        reader = eraser.proj_right[0] * (eraser.proj_left[:, 0] @ unit_of(direction))
        if not reader.isfinite().all():
            raise BailscopeError("The residuals are too few to estimate their covariance.")
        return cls(direction, reader, float(reader @ eraser.bias))

    @cached_property
    def _formula(self) -> Formula:
        value = torch.tensor(self.value, dtype=torch.float64)
        return Formula(_erase, unit_of(self.direction), self.reader.cpu(), value)


def _erase(
    residual: Residual,
    unit: Float[Tensor, " d_model"],
    reader: Float[Tensor, " d_model"],
    value: Float[Tensor, ""],
) -> Residual:
    return residual + (value - residual @ reader)[..., None] * unit
