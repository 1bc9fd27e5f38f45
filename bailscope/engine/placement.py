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
    With no rewrites, it is remembered at `awaited_layer`, where edits to come will start."""

    rewrites: Sequence[Rewrite] = ()
    weights: str | None = None
    awaited_layer: int = 0

    @cached_property
    def first_layer(self) -> int:
        return min((each.first_layer for each in self.rewrites), default=self.awaited_layer)

    def keys(self, prompt: Prompt, continuation: Tokens = ()) -> tuple[Key, ...]:
        keys: list[Key] = [(token,) for token in prompt.tokens + continuation]
        for number, rewrite in enumerate(self.rewrites):
            amount = prompt.amounts[number] if rewrite.gates else 1.0
            if amount and not rewrite.covers_everything:
                spans = (prompt.span(position, len(keys)) for position in rewrite.positions)
                for index in set().union(*spans):
                    keys[index] = (*keys[index], (number, amount))
        return tuple(keys)

    def place(self, keys: Sequence[Key], device: torch.device) -> tuple[Tensor, list[Placed]]:
        """The tokens of these keys, and each rewrite with the tokens that it covers."""
        marked: dict[int, dict[int, float]] = defaultdict(dict)
        for index, (_, *marks) in enumerate(keys):
            for number, amount in marks:
                marked[number][index] = amount
        placed = [
            (rewrite, None if rewrite.covers_everything else _cover(marked[number], device))
            for number, rewrite in enumerate(self.rewrites)
        ]
        return torch.tensor([key[0] for key in keys], device=device), placed


def _cover(amounts: dict[int, float], device: torch.device) -> Cover:
    tokens = torch.tensor(list(amounts), dtype=torch.long, device=device)
    if set(amounts.values()) <= {1}:
        return tokens, None
    return tokens, torch.tensor(list(amounts.values()), device=device)[:, None]
