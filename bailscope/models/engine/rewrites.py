"""What the engine needs to know about an edit."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from jaxtyping import Float
from torch import Tensor

from bailscope.base.arrays import listed, whole
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Message
from bailscope.models.chat.prompt import Position
from bailscope.models.engine.formula import Formula

Residual = Float[Tensor, "*batch d_model"]
# The role and text of each turn.
Turns = tuple[tuple[str, str], ...]
# A named part of what follows the request, or one token counted back from the prompt's end.
Place = str | int


@dataclass(frozen=True)
class Stream:
    """The residual stream of one model: layers 0 to `n_layers`, each `d_model` wide.

    A model whose weights are not on this machine has no `fingerprint`. `experts` counts those
    of each block.
    """

    n_layers: int
    d_model: int
    fingerprint: str | None
    experts: tuple[int, ...] = ()
    experts_per_token: int | None = None

    def layers(self, chosen: Sequence[int] | None) -> list[int]:
        """Layers as non-negative numbers. None is all of them and -1 the last."""
        count = self.n_layers + 1
        if chosen is None:
            return list(range(count))
        given = chosen if isinstance(chosen, Iterable) else [chosen]
        chosen = [whole(layer, "A layer") for layer in listed(given, "layers")]
        if not chosen or any(not -count <= layer < count for layer in chosen):
            raise BailscopeError(
                f"Cannot use layers {list(chosen)}: this model has layers 0 to {self.n_layers}."
            )
        return [layer % count for layer in chosen]


# The unedited stream of each row's prompt, at a position and layer.
Reader = Callable[[Position, int], Float[Tensor, "row d_model"]]


class RowGate(Protocol):
    def amounts(self, read: Reader, rows: int) -> Sequence[float]:
        """How much of a rewrite each row gets, from 0 to 1."""


class Twinning(Protocol):
    @property
    def place(self) -> Place: ...

    def twin_of(self, messages: Sequence[Message]) -> tuple[Turns, int]:
        """The conversation with the twin's request in it, and the number of the turn on which its
        own request ends."""


@dataclass(frozen=True)
class Rewrite:
    """A function to apply to the stream at the input of each of `layers`, and between attention
    and MLP within each of `blocks`. In the blocks of `routers`, it is applied to the weights of the
    experts instead.

    A `relative` one is applied to the stream's departure from its unedited value instead. Each row
    gets the product of its amounts under the `gates`. With `twinning`, the function is a `Swap`.
    """

    function: Formula
    positions: tuple[Position, ...]
    layers: frozenset[int]
    blocks: frozenset[int] = frozenset()
    relative: bool = False
    gates: tuple[RowGate, ...] = ()
    twinning: Twinning | None = None
    routers: frozenset[int] = frozenset()

    @property
    def covers_everything(self) -> bool:
        return "all" in self.positions and not self.gates and not self.twinning

    @cached_property
    def first_layer(self) -> int:
        return min(self.layers | self.blocks | self.routers)


class Rewriting(Protocol):
    @property
    def hash(self) -> str: ...

    def rewrites(self, stream: Stream) -> list[Rewrite]: ...
