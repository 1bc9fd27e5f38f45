"""Lay many token sequences out as a tree, so that each distinct prefix is computed once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from bailscope.models.chat.prompt import common_prefix_length

# The number and amount of a rewrite. An interchange adds where its values come from.
Mark = tuple[int, float, *tuple[int, ...]]
# A token, then a mark for each rewrite that covers it and not every other token. Sequences
# therefore share a prefix only while they are also edited alike.
Key = tuple[int, *tuple[Mark, ...]]


@dataclass(frozen=True)
class Row:
    """Its first tokens may be `known` from earlier work, by their slots there."""

    keys: tuple[Key, ...]
    reads: Sequence[int]
    known: Sequence[int] = ()


class Layout(NamedTuple):
    """Each slot's position, and the run of new tokens that see it."""

    positions: Int[np.ndarray, " slot"]
    seen_from: Int[np.ndarray, " slot"]
    seen_until: Int[np.ndarray, " slot"]


@dataclass(frozen=True)
class Stage:
    """A batch of `width` tokens a row. Each row goes on from its parent in the stage before."""

    parents: list[int]
    width: int


@dataclass
class Pack:
    """Rows that run together. Slots number the keys and values that they can attend to: first those
    `kept` from the pack before (by their slots there), then any `recalled` from earlier work, then
    one for each new token. It is one pass over a tree, unless it has `stages`."""

    kept: list[int]
    keys: list[Key] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    paths: dict[int, list[int]] = field(default_factory=dict)
    recalled: list[int] = field(default_factory=list)
    stages: list[Stage] = field(default_factory=list)

    @property
    def held(self) -> int:
        return len(self.kept) + len(self.recalled)

    @property
    def slots(self) -> int:
        return self.held + len(self.keys)

    def new_tokens(self, row: int, positions: Sequence[int]) -> list[int]:
        """Where among this pack's new tokens a row's positions lie."""
        return [self.paths[row][position] - self.held for position in positions]

    def layout(self) -> Layout:
        """Each new token sees itself and its ancestors. Rows are in sorted order, so the tokens
        that see any one slot are neighbours."""
        positions, until = np.zeros(self.slots, int), np.zeros(self.slots, int)
        since = np.concatenate([np.full(self.held, len(self.keys)), np.arange(len(self.keys))])
        filled = 0
        for path in map(np.array, self.paths.values()):
            held = path[path < self.held]
            since[held] = np.minimum(since[held], filled)
            filled = max(filled, path[-1] + 1 - self.held)
            positions[path], until[path] = np.arange(len(path)), filled
        return Layout(positions, since, until)


def pack_together(
    rows: Mapping[int, Row], budget: int, most_rows: int | None = None
) -> Iterator[Pack]:
    """Trees of about `budget` new tokens. A row's last token must be read."""
    pack = Pack(kept=[])
    previous: tuple[Key, ...] = ()
    # Until a pack is whole, the slots that it recalls count down from -1.
    path: list[int] = []
    # In sorted order a row shares most with the one before it.
    for index in sorted(rows, key=lambda index: rows[index].keys):
        row = rows[index]
        shared, first_read = common_prefix_length(previous, row.keys), min(row.reads)
        known = row.known[:first_read]
        size = len(pack.keys) + len(row.keys) - max(shared, len(known))
        # A token is read in the pass that computes it, so a cut after one means computing it again.
        cut_costs_nothing = shared <= first_read
        is_full = size > (budget if cut_costs_nothing else 2 * budget)
        if pack.paths and (is_full or len(pack.paths) == most_rows):
            yield _renumbered(pack)
            pack = Pack(kept=[*pack.paths.values()][-1][: min(shared, first_read)])
            path = list(range(len(pack.kept)))
        if min(path[first_read:shared], default=len(pack.kept)) < len(pack.kept):
            shared = first_read
        path = path[:shared]
        recalled, first_new = known[len(path) :], len(pack.kept) + len(pack.keys)
        path += range(-1 - len(pack.recalled), -1 - len(pack.recalled) - len(recalled), -1)
        pack.recalled += recalled
        pack.positions += range(len(path), len(row.keys))
        new_keys = row.keys[len(path) :]
        path += range(first_new, first_new + len(new_keys))
        pack.keys += new_keys
        pack.paths[index], previous = path, row.keys
    if pack.paths:
        yield _renumbered(pack)


def _renumbered(pack: Pack) -> Pack:
    if pack.recalled:
        kept = len(pack.kept)
        slots = [*range(kept), *range(pack.held, pack.slots), *range(pack.held - 1, kept - 1, -1)]
        pack.paths = {row: list(map(slots.__getitem__, path)) for row, path in pack.paths.items()}
    return pack
