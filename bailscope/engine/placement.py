"""Track which tokens each rewrite covers, as marks in their keys."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from bailscope.chat.prompt import Prompt, Tokens
from bailscope.engine.packing import Key
from bailscope.engine.rewrites import Rewrite

if TYPE_CHECKING:
    from bailscope.engine.interceptor import Cover, Placed


@dataclass(frozen=True)
class Placement:
    """`weights` identifies weights that will not change, whose unedited work may be remembered.
    With no rewrites, it is remembered at `awaited_layer`, where edits to come will start.
    Given the hash of the `edit`, the work may go on from an earlier call's."""

    rewrites: Sequence[Rewrite] = ()
    weights: str | None = None
    awaited_layer: int = 0
    edit: str | None = None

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
        keys: list[Key] = [(token,) for token in prompt.tokens + continuation]
        # Generated tokens have no twin, so they go on from the levels of the bare prompt.
        given = prompt.levels.get(continuation) or prompt.levels.get((), {})
        for number, rewrite in enumerate(self.rewrites):
            amount = prompt.amounts[number] if rewrite.gates else 1.0
            if amount and not rewrite.covers_everything:
                spans = (prompt.span(position, len(keys)) for position in rewrite.positions)
                levels = (
                    given.get(number, {})
                    if rewrite.twinning
                    else dict.fromkeys(set().union(*spans), 0.0)
                )
                for index, level in levels.items():
                    keys[index] = (*keys[index], (number, amount, level))
        return tuple(keys)

    def place(self, keys: Sequence[Key], device: torch.device) -> tuple[Tensor, list[Placed]]:
        """The tokens of these keys, and each rewrite with the tokens that it covers."""
        marked: dict[int, list[tuple[int, float, float]]] = defaultdict(list)
        for index, (_, *marks) in enumerate(keys):
            for number, amount, level in marks:
                marked[number].append((index, amount, level))
        placed = [
            (each, None if each.covers_everything else _cover(each, marked[number], device))
            for number, each in enumerate(self.rewrites)
            if number in marked or each.covers_everything or each.relative
        ]
        return torch.tensor([key[0] for key in keys], device=device), placed


def _cover(rewrite: Rewrite, marks: list[tuple[int, float, float]], device: torch.device) -> Cover:
    tokens, amounts, levels = ([mark[part] for mark in marks] for part in range(3))
    return (
        torch.tensor(tokens, dtype=torch.long, device=device),
        None if set(amounts) <= {1} else torch.tensor(amounts, device=device)[:, None],
        (torch.tensor(levels, device=device),) if rewrite.twinning else (),
    )
