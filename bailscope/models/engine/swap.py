"""The arithmetic of an interchange, for any number of arms at once."""

from collections.abc import Mapping, Sequence
from copy import copy
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.models.engine.formula import Formula

# By layer, the orthonormal axes along which an arm is interchanged. None is the whole stream.
Axes = Mapping[int, Float[Tensor, "rank d_model"] | None]


class Swap(Formula):
    """Each token moves to its twin's stream along the axes of its own arm.

    It works in the stream's own dtype. Only the gap between the twins is projected, so rounding is
    a small part of the change, and not of the stream as in an ablation.
    """

    def __init__(self, arms: Sequence[Axes]) -> None:
        self.arms, self.operands = arms, ()
        self._streams: Mapping[int, Tensor] = {}
        self._stacked: dict[tuple[int, torch.device], tuple[Tensor, Tensor, Tensor]] = {}

    def among(self, streams: Mapping[int, Float[Tensor, "twin_token d_model"]]) -> Self:
        twin = copy(self)
        twin._streams = streams
        return twin

    def at(self, layer: int, residual: Float[Tensor, "1 token d_model"], *extras: Tensor) -> Tensor:
        """The one extra has each token's row among the twins' streams, and its arm."""
        (sources,) = extras
        stream, arms = self._streams[layer], sources[:, 1:]
        twins = stream.index_select(0, sources[:, 0].to(stream.device)).to(residual)
        axes, owners, whole = self._arms_at(layer, residual)
        if len(whole):
            residual = torch.where((arms == whole).any(1, keepdim=True), twins, residual)
        if len(owners):
            gaps = (twins.sub_(residual[0]) @ axes.T).mul_(arms == owners)
            residual = torch.addmm(residual[0], gaps, axes)[None]
        return residual

    def _arms_at(self, layer: int, like: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """All their axes, the arm of each, and the arms that take the whole stream."""
        if (key := (layer, like.device)) not in self._stacked:
            acting = {number: arm[layer] for number, arm in enumerate(self.arms) if layer in arm}
            own = {number: axes for number, axes in acting.items() if axes is not None}
            axes = torch.cat([*own.values(), torch.empty(0, like.shape[-1])]).to(like.dtype)
            owners = torch.tensor([number for number, each in own.items() for _ in each])
            whole = torch.tensor([number for number in acting if number not in own])
            made = axes, owners.long(), whole.long()
            self._stacked[key] = tuple(each.to(like.device) for each in made)  # type: ignore[assignment]
        return self._stacked[key]
