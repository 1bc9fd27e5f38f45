"""Give a direction, at every token, the value that it has there when the behaviour is absent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.chat.places import ANY_TEXT, SPARED, Places
from bailscope.chat.prompt import Tokens
from bailscope.directions import Direction
from bailscope.directions.direction import basis_of
from bailscope.engine.formula import Formula
from bailscope.engine.rewrites import Residual, Rewrite, Stream
from bailscope.errors import BailscopeError
from bailscope.steering.edit import Step

BASELINE = "baseline"


@dataclass(frozen=True, eq=False, repr=False)
class Remove(Step):
    """Set a direction's coordinate, at each token, to its mean when the behaviour is absent.

    The edit is h + (m − u·h)u at the direction's own layer, where m is the negative class's mean
    coordinate at that place in the conversation. The opening that all prompts share is left alone.
    It needs a direction from a study, as those carry the means. Called on a tensor, it uses the
    mean over all text.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.direction, Direction) or BASELINE not in self.direction.provenance:
            raise BailscopeError(
                "Remove needs one direction from a study, which knows its mean at each place; for "
                "any other, use Clamp or Ablate."
            )

    @cached_property
    def hash(self) -> str:
        return store.digest(Step.hash.func(self), self.direction.provenance[BASELINE])  # type: ignore[attr-defined]

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        (whole,), stored = super().rewrites(stream), self.direction.provenance[BASELINE]
        places = Places(*(tuple(map(tuple, stored[part])) for part in ("runs", "after")))
        return [
            replace(whole, function=Formula(_set, axis[None]), levels=partial(_at, places, means))
            for axis, means in zip(_axes(self.direction), stored["means"], strict=True)
        ]

    @cached_property
    def _formula(self) -> Formula:
        means = torch.tensor(self.direction.provenance[BASELINE]["means"])[:, ANY_TEXT]
        return Formula(_set_all, _axes(self.direction), means)

    def _sites(self, stream: Stream) -> tuple[frozenset[int], frozenset[int]]:
        return self._own_layers(None, stream), frozenset()


def with_baseline(
    direction: Direction, places: Places, means: Float[Tensor, "place d_model"]
) -> Direction:
    along = (_axes(direction) @ means.double().T).tolist()
    stored = {"runs": places.runs, "after": places.after, "means": along}
    return replace(direction, provenance={**direction.provenance, BASELINE: stored})


def _axes(direction: Direction) -> Float[Tensor, "rank d_model"]:
    """At right angles, and with the signs of the direction's own vectors on any machine."""
    axes, triangle = torch.linalg.qr(basis_of(direction).T)
    return (axes * triangle.diagonal().sign()).T


def _at(places: Places, means: Sequence[float], tokens: Tokens) -> list[float | None]:
    return [None if place == SPARED else means[place] for place in places.of(tokens)]


def _set(residual: Residual, axis: Tensor, levels: Float[Tensor, " token"]) -> Residual:
    return _set_all(residual, axis, levels[:, None])


def _set_all(residual: Residual, axes: Float[Tensor, "rank d_model"], values: Tensor) -> Residual:
    return residual + (values - residual @ axes.T) @ axes
