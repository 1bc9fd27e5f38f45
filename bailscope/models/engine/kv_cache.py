"""Keys and values: in numbered slots for a tree, and in a seat for each row that is decoding."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from einops import rearrange
from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

from bailscope.models.engine.sending import sent

States = Float[Tensor, "copy head slot d_head"]


class _SlotLayer(DynamicLayer):
    """Writes into spare room, where transformers' own layer copies itself at every step."""

    def __init__(self) -> None:
        super().__init__()
        self.room: list[States] = []
        self.used = 0

    def update(self, keys: States, values: States, *_: Any, **__: Any) -> tuple[States, States]:
        start, self.used = self.used, self.used + keys.shape[2]
        if not self.room:
            self.room = [keys[:, :, :0], values[:, :, :0]]
            self.is_initialized = True
        if self.used > self.room[0].shape[2]:
            spare = (0, 0, 0, self.used - start + self.used // 4)
            self.room = [torch.nn.functional.pad(held[:, :, :start], spare) for held in self.room]
        for held, new in zip(self.room, (keys, values), strict=True):
            held[:, :, start : self.used] = new
        return self.room[0][:, :, : self.used], self.room[1][:, :, : self.used]

    def get_seq_length(self) -> int:
        return self.used

    def keep(self, slots: Int[Tensor, " kept"]) -> None:
        self.used = len(slots)
        for held in self.room:
            held[:, :, : self.used] = held[:, :, slots]


class SlotCache(Cache):
    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=_SlotLayer)

    def keep(self, slots: list[int]) -> None:
        """Drop all but these slots, which are renumbered from zero."""
        on = _on_each_device(slots)
        for layer in self.layers:
            if layer.room:
                layer.keep(on(layer.room[0].device))

    def extend(self, source: "SlotCache", slots: list[int], first: int = 0) -> None:
        """Add a copy of these slots of another cache, in the blocks from `first` on."""
        on = _on_each_device(slots)
        for index, layer in enumerate(source.layers if slots else ()):
            if layer.room and index >= first:
                self.update(*(each.index_select(2, on(each.device)) for each in layer.room), index)

    @property
    def states(self) -> list[list[States]]:
        """Each block's keys and values. A block that reads another's has none."""
        return [[held[:, :, : layer.used] for held in layer.room] for layer in self.layers]


class _SeatLayer(DynamicLayer):
    def __init__(self, like: Sequence[States], seats: int, copies: int, slots: int) -> None:
        super().__init__()
        self.room = [e.new_zeros(seats, copies, e.shape[1], slots, e.shape[3]) for e in like]
        self.opening: list[States] = []
        self.written_at, self.used, self.is_initialized = torch.empty(0), 0, True

    def update(self, keys: States, values: States, *_: Any, **__: Any) -> tuple[States, ...]:
        at, seen = self.written_at.to(keys.device)[:, None, None, None, None], []
        for held, given in zip(self.room, (keys, values), strict=True):
            new = given.unflatten(0, (len(at), -1))
            held[: len(at)].scatter_(3, at.expand_as(new), new)
            seen.append(held[: len(at), :, :, : self.used])
        for index, shared in enumerate(self.opening):
            seen[index] = torch.cat([shared.expand(len(at), *shared.shape), seen[index]], 3)
        return tuple(each.flatten(0, 1) for each in seen)

    def get_seq_length(self) -> int:
        return self.used - 1


class SeatCache(Cache):
    """Written in place, so that each step works on the same memory. All rows begin with the same
    `opening` slots, which are held once."""

    def __init__(self, like: SlotCache, seats: int, copies: int, slots: int, opening: int) -> None:
        super().__init__(layers=[_SeatLayer(each, seats, copies, slots) for each in like.states])
        self._opening = opening

    def seat(self, first: int, source: SlotCache, paths: Sequence[list[int]]) -> None:
        """Copy rows out of a tree, by their slots there, to the seats from `first` on."""
        longest = max(map(len, paths))
        padded = [path[self._opening :] + path[-1:] * (longest - len(path)) for path in paths]
        own, shared = _on_each_device(padded), _on_each_device(paths[0][: self._opening])
        for layer, given in zip(self.layers, source.states, strict=True):
            if self._opening and not layer.opening:
                layer.opening = [each[:, :, shared(each.device)] for each in given]
            for held, each in zip(layer.room, given, strict=True):
                rows = rearrange(each[:, :, own(each.device)], "c h r s d -> r c h s d")
                held[first : first + len(paths), :, :, : rows.shape[3]] = rows

    def move(self, sources: list[int], targets: list[int]) -> None:
        source, target = _on_each_device(sources), _on_each_device(targets)
        for held in (held for layer in self.layers for held in layer.room if sources):
            held.index_copy_(0, target(held.device), held.index_select(0, source(held.device)))

    def before_step(self, positions: Int[Tensor, " row"], slots: int) -> None:
        """The next step has a token at each of these positions, and sees so many slots."""
        written_at = positions - self._opening
        for layer in self.layers:
            layer.written_at, layer.used = written_at, slots - self._opening


def bytes_held(held: Any) -> int:
    return sum(each.nbytes for _, each in tensors_held(held))


def tensors_held(held: Any, name: object = "") -> Iterator[tuple[object, Tensor]]:
    """By whichever kind of cache a model returns, each with the name of its attribute."""
    if isinstance(held, Tensor):
        yield name, held
    elif isinstance(held, Cache):
        for layer in held.layers:
            for attribute, part in vars(layer).items():
                yield from tensors_held(part, attribute)
    elif isinstance(held, dict | list):
        for part in held.values() if isinstance(held, dict) else held:
            yield from tensors_held(part, name)


def _on_each_device(indices: Sequence[object]) -> Callable[[torch.device], Tensor]:
    return cache(partial(sent, indices))
