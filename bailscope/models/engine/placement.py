"""Track which tokens each rewrite covers, as marks in their keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from bailscope.models.chat.prompt import Prompt, Tokens
from bailscope.models.engine.packing import Key, Mark
from bailscope.models.engine.rewrites import Rewrite
from bailscope.models.engine.sending import sent

if TYPE_CHECKING:
    from bailscope.models.engine.interceptor import Cover, Placed


class Source(NamedTuple):
    """A prompt's twin is this `opening`, and then the prompt's own tokens from `start` on."""

    opening: Tokens
    start: int


@dataclass(frozen=True)
class Placement:
    """`weights` identifies weights that will not change, whose unedited work may be remembered.
    With no rewrites, it is remembered at `awaited_layer`, where edits to come will start.
    Given the hash of the `edit`, the work may go on from an earlier call's. The marks of
    interchanges name their `sources` by number."""

    rewrites: Sequence[Rewrite] = ()
    weights: str | None = None
    awaited_layer: int = 0
    edit: str | None = None
    sources: Sequence[Source] = ()

    @cached_property
    def is_relative(self) -> bool:
        return any(each.relative for each in self.rewrites)

    @cached_property
    def covers_everything(self) -> bool:
        return any(each.covers_everything for each in self.rewrites)

    def edit_at(self, key: Key) -> str | None:
        return self.edit if len(key) > 1 or self.covers_everything else None

    @cached_property
    def first_layer(self) -> int:
        return min((each.first_layer for each in self.rewrites), default=self.awaited_layer)

    def keys(self, prompt: Prompt, continuation: Tokens = ()) -> tuple[Key, ...]:
        keys: list[Key] = list(zip(prompt.tokens + continuation))
        # Generated tokens have no twin.
        twinned = len(keys) if continuation in prompt.stems else len(prompt.tokens)
        for number, rewrite in enumerate(self.rewrites):
            amount = prompt.amounts[number] if rewrite.gates else 1.0
            if not amount or rewrite.covers_everything:
                continue
            mark: Mark = number, amount
            if gift := prompt.gifts.get(number):
                mark, covered = (*mark, gift.source), [*range(twinned)[gift.start : gift.stop]]
            else:
                covered = [*set().union(*(prompt.span(e, len(keys)) for e in rewrite.positions))]
            for index in covered:
                keys[index] += (mark,)
        return tuple(keys)

    def place(self, keys: Sequence[Key], device: torch.device) -> tuple[Tensor, list[Placed]]:
        """The tokens of these keys, and each rewrite with the tokens that it covers."""
        marked = defaultdict[int, dict[int, Mark]](dict)
        for index, key in enumerate(keys):
            for mark in key[1:]:
                marked[mark[0]][index] = mark
        placed = [
            (each, None if each.covers_everything else _cover(marked[number], len(keys), device))
            for number, each in enumerate(self.rewrites)
            if number in marked or each.covers_everything or each.relative
        ]
        return sent([key[0] for key in keys], device), placed


def _cover(marks: dict[int, Mark], tokens: int, device: torch.device) -> Cover:
    amounts, sources = ([mark[part] for mark in marks.values()] for part in (1, slice(2, None)))
    return (
        None if len(marks) == tokens else sent(list(marks), device),
        None if set(amounts) <= {1} else sent(amounts, device, np.float32)[:, None],
        (sent(sources, device),) if any(sources) else (),
    )
