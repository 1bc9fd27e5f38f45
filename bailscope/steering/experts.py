"""Switch experts off or on, as in Mixture of Tunable Experts (Dahlke et al., 2025)."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.arrays import listed, whole
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Rewrite, Stream
from bailscope.steering.edit import Edit, Positions, as_tuple

Expert = tuple[int, int]


@dataclass(frozen=True, eq=False, kw_only=True)
class Experts(Edit):
    """Switch some experts of a mixture-of-experts model off or on, by changing the routing.

    `off` and `on` are each a list of (block, expert) pairs, or rows of `readouts.rank_experts`. An
    expert that is off gets no weight, and no other is chosen in its place. An expert that is on
    gets the weight of the token's strongest expert, and displaces the weakest, so a token never
    uses more experts than before. The token's weights are then rescaled to their original sum.
    """

    off: Any = ()
    on: Any = ()
    positions: Positions = "all"
    _seen: tuple[object, ...] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        seen = (SimpleNamespace(**getattr(each, "attrs", {})) for each in (self.off, self.on))
        object.__setattr__(self, "_seen", tuple(seen))
        for name in "off", "on":
            object.__setattr__(self, name, as_experts(getattr(self, name)))
        if not isinstance(self.positions, str | int):
            object.__setattr__(self, "positions", tuple(self.positions))
        if not (self.off or self.on) or set(self.off) & set(self.on) or self.positions == ():
            raise BailscopeError("Experts takes one or more, none both off and on, at a position.")

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        require_experts(stream)
        switches: dict[int, Tensor] = {}
        for side, experts in enumerate((self.off, self.on)):
            for block, expert in experts:
                count = stream.experts[block] if 0 <= block < stream.n_layers else 0
                if not 0 <= expert < count:
                    raise BailscopeError(f"Block {block} has {count} experts, and no {expert}.")
                switches.setdefault(block, torch.zeros(2, count))[side, expert] = 1
        for block, (_, on) in switches.items():
            if (most := stream.experts_per_token) and on.sum() > most:
                raise BailscopeError(
                    f"A token uses {most} experts, so {on.sum():.0f} cannot be on in block {block}."
                )
        at = as_tuple(self.positions)
        return [
            Rewrite(Formula(_switched, *own), at, frozenset(), routers=frozenset([block]))
            for block, own in switches.items()
        ]

    @property
    def hash(self) -> str:
        return store.digest("Experts", self.off, self.on, self.positions)

    @property
    def fitted(self) -> tuple[object, ...]:
        return self._seen


def require_experts(stream: Stream) -> None:
    if not any(stream.experts):
        raise BailscopeError(
            "This model has no routed experts that bailscope can reach. It needs a mixture of "
            "experts with transformers' usual interface, on the torch backend, and with no fused "
            "kernel for its routing, as MXFP4 has."
        )


def as_experts(given: Iterable[Any]) -> tuple[Expert, ...]:
    table: Any = given
    pairs = table[["block", "expert"]].to_numpy() if hasattr(given, "columns") else given
    try:
        found = {(whole(b, "A block"), whole(e, "An expert")) for b, e in listed(pairs, "experts")}
    except TypeError:
        raise BailscopeError("Give experts as a list of (block, expert) pairs.") from None
    return tuple(sorted(found))


def _switched(
    weights: Float[Tensor, "*token expert"],
    off: Float[Tensor, " expert"],
    on: Float[Tensor, " expert"],
) -> Float[Tensor, "*token expert"]:
    changed = torch.where(on > 0, weights.amax(-1, keepdim=True), weights * (1 - off))
    # A token keeps as many experts as it had, and those that are on come first.
    places = (changed * (1 + on)).argsort(-1, descending=True).argsort(-1)
    kept = changed * (places < (weights > 0).sum(-1, keepdim=True))
    total = kept.sum(-1, keepdim=True).clamp(min=torch.finfo(kept.dtype).tiny)
    return kept / total * weights.sum(-1, keepdim=True)
