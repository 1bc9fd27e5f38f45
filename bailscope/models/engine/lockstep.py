"""Batch the models that cannot attend to a tree: hybrids, and any far past its window.

Padding between a prefix and what follows it is silently wrong on these. So all rows go through the
same positions together, in stages. Between stages the model's own cache is copied for each branch,
and padding only ever follows a row's end.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from bailscope.models.chat.prompt import common_prefix_length
from bailscope.models.engine.packing import Key, Pack, Stage

Sequences = Mapping[int, tuple[Key, ...]]

_PADDING: Key = (0,)
# Copying a row's cache for another stage costs about as much as this many tokens.
_ROW_COST = 2


@dataclass(frozen=True)
class Cutting:
    """A stage may end at `earliest` or later, and should hold no more than `most_tokens`."""

    earliest: int
    most_tokens: int
    pass_cost: int


def pack(rows: Sequences, cutting: Cutting | None = None) -> Pack:
    """Without a way of `cutting`, there is one stage, in which only a whole row can be shared."""
    order = sorted(rows, key=rows.__getitem__)
    lengths = np.array([len(rows[row]) for row in order])
    # How much each shares with the next, which in sorted order is the most with any later one.
    shared = np.array([*(common_prefix_length(rows[a], rows[b]) for a, b in pairwise(order)), 0])
    cuts = [*_cuts(lengths, shared, cutting)] if cutting else [0, int(lengths.max())]
    packed, before = Pack([], paths={row: [] for row in order}), dict.fromkeys(order, 0)
    for start, end in pairwise(cuts):
        parents, riding = list[int](), list[int]()
        for row, length, common in zip(order, lengths.tolist(), shared.tolist(), strict=True):
            riding += [row] * (length > start)
            if length <= start or common >= min(length, end):
                continue
            first, own = len(packed.keys), rows[row][start:end]
            packed.keys += [*own, *[_PADDING] * (end - start - len(own))]
            packed.positions += range(start, end)
            parents.append(before[row])
            for each in riding:
                packed.paths[each] += range(first, first + min(len(rows[each]), end) - start)
                before[each] = len(parents) - 1
            riding = []
        packed.stages.append(Stage(parents, end - start))
    return packed


def _cuts(lengths: np.ndarray, shared: np.ndarray, cutting: Cutting) -> Iterator[int]:
    """The positions between stages at which the whole costs least, by dynamic programming."""
    places = np.unique([0, *lengths, *shared])
    places = places[(places == 0) | (places >= min(cutting.earliest, lengths.max()))]
    cost, came_from = np.zeros(len(places)), [(0, 0)]
    for index, end in enumerate(places[1:], 1):
        carrying = np.sort(lengths[shared < np.minimum(lengths, end)])
        starts = places[:index]
        rows = len(carrying) - np.searchsorted(carrying, starts, side="right")
        totals = cost[:index] + cutting.pass_cost + rows * (end - starts + _ROW_COST)
        best = int(totals.argmin())
        cost[index] = totals[best]
        came_from.append((best, int(rows[best])))
    stages, index = [], len(places) - 1
    while index:
        earlier, count = came_from[index]
        stages.append((int(places[earlier]), int(places[index]), count))
        index = earlier
    yield 0
    for start, end, count in reversed(stages):
        width = max(1, cutting.most_tokens // count)
        yield from range(max(start + width, cutting.earliest), end, width)
        yield end


def batches(rows: Sequences, most_rows: int, most_tokens: int) -> Iterator[Sequences]:
    """Neighbours in sorted order, which share most. `most_tokens` counts padding too."""
    batch, longest = dict[int, tuple[Key, ...]](), 0
    for row in sorted(rows, key=rows.__getitem__):
        longest = max(longest, len(rows[row]))
        if batch and (len(batch) >= most_rows or (len(batch) + 1) * longest > most_tokens):
            yield batch
            batch, longest = {}, len(rows[row])
        batch[row] = rows[row]
    if batch:
        yield batch


def either_side(rows: Sequences, switch: int | None) -> Sequence[Sequences]:
    """Past a rotary switch, the longest row in a pass would change the frequencies of the rest."""
    short = {row: keys for row, keys in rows.items() if switch is None or len(keys) <= switch}
    return [side for side in (short, {r: k for r, k in rows.items() if r not in short}) if side]
