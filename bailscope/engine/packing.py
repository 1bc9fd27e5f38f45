"""Lay many token sequences out as a tree, so that each distinct prefix is computed once."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from jaxtyping import Bool

from bailscope.chat.prompt import common_prefix_length

# A token, then the number, amount and level of each rewrite that covers it and not every other
# token. Sequences therefore share a prefix only while they are also edited alike.
Key = tuple[int, *tuple[tuple[int, float, float], ...]]


@dataclass(frozen=True)
class Row:
    keys: tuple[Key, ...]
    reads: Sequence[int]


@dataclass(frozen=True)
class Stage:
    """A batch of `width` tokens a row. Each row goes on from its parent in the stage before."""

    parents: list[int]
    width: int


@dataclass
class Pack:
    """Rows that run together. Slots number the keys and values that they can attend to: first those
    `kept` from the pack before (by their slots there), then any `recalled` from earlier calls, then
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

    def visibility(self) -> Bool[np.ndarray, "token slot"]:
        """Each new token sees itself and its ancestors."""
        visible = np.zeros((len(self.keys), self.slots), dtype=bool)
        filled = self.held
        for path in map(np.array, self.paths.values()):
            own = np.flatnonzero(path >= filled)
            visible[np.ix_(path[own] - self.held, path)] = np.arange(len(path)) <= own[:, None]
            filled += len(own)
        return visible


def pack_together(
    rows: Mapping[int, Row], budget: int, most_rows: int | None = None
) -> Iterator[Pack]:
    """Trees of about `budget` tokens."""
    pack = Pack(kept=[])
    previous: tuple[Key, ...] = ()
    path: list[int] = []
    # In sorted order a row shares most with the one before it.
    for index in sorted(rows, key=lambda index: rows[index].keys):
        row = rows[index]
        shared, first_read = common_prefix_length(previous, row.keys), min(row.reads)
        size = len(pack.keys) + len(row.keys) - shared
        # A token is read in the pass that computes it, so a cut after one means computing it again.
        cut_costs_nothing = shared <= first_read
        is_full = size > (budget if cut_costs_nothing else 2 * budget)
        if pack.paths and (is_full or len(pack.paths) == most_rows):
            yield pack
            pack = Pack(kept=path[: min(shared, first_read)])
            path = list(range(len(pack.kept)))
        if first_read < len(path) and path[first_read] < len(pack.kept):
            shared = min(shared, first_read)
        path = path[:shared]
        pack.positions += range(len(path), len(row.keys))
        new_keys = row.keys[len(path) :]
        path += range(pack.slots, pack.slots + len(new_keys))
        pack.keys += new_keys
        pack.paths[index], previous = path, row.keys
    if pack.paths:
        yield pack
