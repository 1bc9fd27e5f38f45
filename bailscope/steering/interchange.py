"""Give a prompt its twin's coordinates along some directions."""

from __future__ import annotations

from abc import abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import option_names, store
from bailscope.base.arrays import whole
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Message, as_messages
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.directions.direction import basis_of, orthonormal
from bailscope.models.engine.rewrites import Place, Rewrite, Stream, Turns
from bailscope.models.engine.swap import Axes, Swap
from bailscope.steering.edit import Edit, check_fit, content

PLACES = ("all", "reply", "question")


class _Twinned(Edit):
    def __init__(self, twins: Sequence[Sequence[Any]], place: Place) -> None:
        if isinstance(place, str):
            option_names.require("place", place, PLACES)
        elif (place := whole(place, "A place")) >= 0:
            raise BailscopeError(f"Count a token back from the prompt's end: -1, and not {place}.")
        self._twinning = _Twinning(_partners(twins), place)

    @abstractmethod
    def _axes_in(self, stream: Stream) -> Axes: ...

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        axes = self._axes_in(stream)
        return [Rewrite(Swap([axes]), ("all",), frozenset(axes), twinning=self._twinning)]

    def _digest(self, *parts: object) -> str:
        partners, place = sorted(self._twinning.partners.items()), self._twinning.place
        return store.digest(type(self).__name__, *parts, partners, place)


class Interchange(_Twinned):
    """Set coordinates of the stream to the values that they have for the prompt's twin.

    `twins` are pairs of items or conversations, and each of a pair takes from the other. A prompt
    must begin with the request of one of them. The model also runs, unedited, on the same prompt
    with the twin's request in its place. Each token after the request then becomes
    h + (u·t − u·h)u, where t is the twin's stream at that token.

    Each direction acts at its own layer, and several at one layer act as their span. `place`
    limits the edit to the `reply` (from the end of the request up to a later user turn's text), to
    the `question` (the rest), or to one token, such as -1 for the prompt's last. Tokens that the
    model generates have no twin, and are not edited.
    """

    def __init__(
        self,
        directions: Direction | Sequence[Direction],
        twins: Sequence[Sequence[Any]],
        *,
        place: Place = "all",
        allow_other_model: bool = False,
    ) -> None:
        listed = tuple(directions) if isinstance(directions, Sequence) else (directions,)
        if not listed or not all(isinstance(each, Direction) for each in listed):
            raise BailscopeError(
                "Interchange takes one or more directions, which know their layers."
            )
        super().__init__(twins, place)
        self._directions = listed
        self._allow_other_model = allow_other_model

    def __repr__(self) -> str:
        names = ", ".join(dict.fromkeys(each.name for each in self._directions))
        layers, place = len(self._axes), self._twinning.place
        return f"Interchange({names}, at {layers} layer{'s' * (layers > 1)}, place={place!r})"

    @property
    def directions(self) -> tuple[Direction, ...]:
        return self._directions

    @cached_property
    def hash(self) -> str:
        return self._digest(content(self._directions))

    def _axes_in(self, stream: Stream) -> Axes:
        for direction in self._directions:
            check_fit(direction, stream, self._allow_other_model)
        return dict(zip(stream.layers(list(self._axes)), self._axes.values(), strict=True))

    @cached_property
    def _axes(self) -> dict[int, Float[Tensor, "rank d_model"]]:
        spans = defaultdict(list)
        for direction in self._directions:
            spans[direction.layer].append(basis_of(direction))
        return {layer: orthonormal(torch.cat(each)) for layer, each in spans.items()}


class Patch(_Twinned):
    """Set the whole stream at one layer to the values that it has for the prompt's twin.

    This is activation patching. `twins` and `place` are as for `Interchange`.
    """

    def __init__(self, layer: int, twins: Sequence[Sequence[Any]], *, place: Place = "all") -> None:
        super().__init__(twins, place)
        self._layer = whole(layer, "A layer")

    def __repr__(self) -> str:
        return f"Patch(layer={self._layer}, place={self._twinning.place!r})"

    @cached_property
    def hash(self) -> str:
        return self._digest(self._layer)

    def _axes_in(self, stream: Stream) -> Axes:
        return dict.fromkeys(stream.layers([self._layer]))


@dataclass(frozen=True, eq=False)
class _Twinning:
    partners: Mapping[Turns, Turns] = field(repr=False)
    place: Place

    def twin_of(self, messages: Sequence[Message]) -> tuple[Turns, int]:
        turns = _turns(messages)
        for start in 0, 1:  # A behaviour may put a system turn before the request.
            for end in range(len(turns), start, -1):
                if partner := self.partners.get(turns[start:end]):
                    return (*turns[:start], *partner, *turns[end:]), end - 1
        raise BailscopeError(
            f"A prompt begins with the request of none of the twins: {messages[0]['content']!r:.80}"
        )


def _partners(twins: Sequence[Sequence[Any]]) -> dict[Turns, Turns]:
    partners: dict[Turns, Turns] = {}
    for pair in twins:
        if isinstance(pair, str | Item) or len(pair) != 2:
            raise BailscopeError("Give the twins as a list of pairs of items or conversations.")
        items = (each if isinstance(each, Item) else Item.of(as_messages(each)) for each in pair)
        one, other = (_turns(item.request) for item in items)
        for own, partner in (one, other), (other, one):
            if partners.setdefault(own, partner) != partner:
                raise BailscopeError(f"A request has two different twins: {own[-1][1]!r:.80}")
    return partners


def _turns(messages: Sequence[Message]) -> Turns:
    return tuple((each["role"], each["content"]) for each in messages)
