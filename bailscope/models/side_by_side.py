"""Run the same rows under several edits in one batch, where that is less work than in turn."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, cycle, islice
from typing import Any, TypeVar

import numpy as np

from bailscope.base import store
from bailscope.models.engine.rewrites import Reader, Rewrite, Rewriting, Stream
from bailscope.models.jobs import ROWS_PER_JOB
from bailscope.models.model import Model

Row = TypeVar("Row")
Done = TypeVar("Done")

_MOST_EDITS = 16
_LATE = {"user_end", "request_end", "reply", "question", "prompt_end", "answer"}


def under_each(
    model: Model,
    edits: Sequence[Rewriting | None],
    rows: Sequence[Row],
    work: Callable[[Model, list[Row], Any], Sequence[Done]],
    together: bool = True,
    writes: bool = False,
) -> list[list[Done]]:
    """`work(model, rows, edit)` for each edit. To be run `together`, it must give the model one
    conversation for each row, in order, and return a result for each. Work that `writes` replies
    gains most by it, as every step of decoding reads all the weights."""
    rewrites = [[] if edit is None else edit.rewrites(model.local.stream) for edit in edits]
    sweep = copy(model)
    sweep.host = model.host.for_sweep(edits)
    groups = [[number] for number in range(len(edits))]
    if together and writes and any(rewrites):
        groups = _writing_groups(
            rewrites, model.local.outline.pace.replies_per_job // max(1, len(rows))
        )
    elif together:
        groups = _groups(rewrites, len(rows))

    def run(group: list[int]) -> list[list[Done]]:
        if len(group) == 1:
            return [list(work(sweep, list(rows), edits[group[0]]))]
        own = tuple(edit for number in group if (edit := edits[number]))
        dealt = Dealt(own, tuple(range(len(own))))
        done = list(work(sweep, [row for row in rows for _ in group], dealt))
        return [done[seat :: len(group)] for seat in range(len(group))]

    results = dict(zip(chain(*groups), chain(*sweep.host.map(run, groups)), strict=True))
    return [results[number] for number in range(len(edits))]


@dataclass(frozen=True)
class Dealt:
    """Each row is under the edit whose number `turns` gives it, or under none. If there are more
    rows than turns, the turns begin again."""

    edits: tuple[Rewriting, ...]
    turns: tuple[int | None, ...]

    @cached_property
    def hash(self) -> str:
        return store.digest("dealt", [edit.hash for edit in self.edits], self.turns)

    def for_rows(self, rows: Sequence[int]) -> "Dealt":
        return replace(self, turns=tuple(self.turns[row % len(self.turns)] for row in rows))

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        return [
            replace(rewrite, gates=(*rewrite.gates, seat))
            for number, edit in enumerate(self.edits)
            for seat in [_Seat(number, self.turns)]
            for rewrite in edit.rewrites(stream)
        ]


@dataclass(frozen=True, eq=False)
class _Seat:
    number: int
    turns: tuple[int | None, ...]

    def amounts(self, read: Reader, rows: int) -> list[float]:
        return [float(turn == self.number) for turn in islice(cycle(self.turns), rows)]


def _groups(edits: Sequence[Sequence[Rewrite]], rows: int) -> list[list[int]]:
    """Edits of late tokens share all that comes before those, and edits of every layer fill a
    pass that few rows would leave small. The rest gain more by starting from their first layer."""
    alone, late, throughout = list[int](), list[int](), list[int]()
    for number, rewrites in enumerate(edits):
        if not rewrites or any(each.relative or each.gates for each in rewrites):
            alone.append(number)
        elif all(set(each.positions) <= _LATE for each in rewrites):
            late.append(number)
        else:
            (alone if _first_layer(rewrites) else throughout).append(number)
    fitting = min(_MOST_EDITS, max(1, ROWS_PER_JOB // max(1, rows)))
    sized = (alone, 1), (late, _MOST_EDITS), (throughout, fitting)
    return [each[at : at + size] for each, size in sized for at in range(0, len(each), size)]


def _writing_groups(edits: Sequence[Sequence[Rewrite]], fitting: int) -> list[list[int]]:
    """The unedited arm is alone, so that its replies are the very ones that another behaviour's
    question follows."""
    alone, plain, paired = list[int](), list[int](), list[int]()
    for number, rewrites in enumerate(edits):
        if not rewrites or any(each.gates for each in rewrites):
            alone.append(number)
        else:
            (paired if any(each.relative for each in rewrites) else plain).append(number)
    return [*evenly(alone, 1), *evenly(plain, fitting), *evenly(paired, fitting)]


def evenly(numbers: Sequence[int], most: int) -> list[list[int]]:
    count = -(-len(numbers) // max(1, most))
    return [part.tolist() for part in np.array_split(numbers, count)] if count else []


def _first_layer(rewrites: Sequence[Rewrite]) -> int:
    return min((each.first_layer for each in rewrites), default=0)
