"""Edits for a decoding step, in which every row may be under another.

Rewrites that differ only in their operands run as one, so a step launches no more operations for
fifty arms than for one. Each runs on all rows, by an amount that may be 0, so no shape depends on
which rows are there.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import torch
from jaxtyping import Float, Int
from torch import Tensor

from bailscope.models.engine.formula import Formula
from bailscope.models.engine.packing import Key, Mark
from bailscope.models.engine.rewrites import Rewrite

if TYPE_CHECKING:
    from bailscope.models.engine.interceptor import Placed

# Each row gets its own copy of a stacked rewrite's operands.
_MOST_STACKED_NUMBERS = 2**16


class RowEdits:
    """For tokens with these `keys`. One more, numbered after them, stands for an empty seat."""

    def __init__(
        self, rewrites: Sequence[Rewrite], keys: Sequence[Key], device: torch.device
    ) -> None:
        everywhere = [(n, 1.0) for n, each in enumerate(rewrites) if each.covers_everything]
        kinds = list(map(_kind, rewrites))
        groups = defaultdict[tuple[int, Hashable], dict[int, Mark]](dict)
        for row, (_, *marks) in enumerate(keys):
            for turn, mark in enumerate(sorted([*everywhere, *marks])):
                groups[turn, kinds[mark[0]]][row] = mark
        self._placed: list[tuple[Rewrite, Tensor | None, list[Tensor]]] = []
        for _, marked in sorted(groups.items(), key=lambda pair: pair[0][0]):
            numbers = sorted({mark[0] for mark in marked.values()})
            marks = [marked.get(row, (numbers[0], 0.0)) for row in range(len(keys) + 1)]
            chosen, amounts = zip(*marks, strict=True)
            rewrite, extras = rewrites[numbers[0]], []
            if len(numbers) > 1:
                rewrite = _stacked([rewrites[number] for number in numbers])
                extras.append(torch.tensor(list(map(numbers.index, chosen)), device=device))
            is_whole = set(amounts[:-1]) == {1}
            partly = None if is_whole else torch.tensor(amounts, device=device)[:, None]
            self._placed.append((rewrite, partly, extras))
        # The unedited copy of each row runs on, whether or not these tokens need it.
        nowhere = torch.empty(0, dtype=torch.long), None, ()
        self._pairing: list[Placed] = [(each, nowhere) for each in rewrites if each.relative]

    def of(self, rows: Int[Tensor, " row"]) -> list[Placed]:
        return self._pairing + [
            (each, (None, None if part is None else part[rows], tuple(e[rows] for e in extras)))
            for each, part, extras in self._placed
        ]


def _kind(rewrite: Rewrite) -> Hashable:
    formula = rewrite.function
    if rewrite.twinning or sum(each.numel() for each in formula.operands) > _MOST_STACKED_NUMBERS:
        return id(rewrite)
    arithmetic = formula.function, *(each.shape for each in formula.operands)
    sites = rewrite.layers, rewrite.blocks, rewrite.routers
    return arithmetic, sites, rewrite.relative


def _stacked(alike: Sequence[Rewrite]) -> Rewrite:
    own = ([operand.cpu().double() for operand in each.function.operands] for each in alike)
    operands = [torch.stack(each) for each in zip(*own, strict=True)]
    function = partial(_by_row, alike[0].function.function)
    return replace(alike[0], function=Formula(function, *operands))


def _by_row(
    function: Callable[..., Tensor],
    residual: Float[Tensor, "1 row d_model"],
    *given: Tensor,
) -> Float[Tensor, "1 row d_model"]:
    """`given` are the stacked operands, and then which of them each row takes."""
    own = (each[given[-1]] for each in given[:-1])
    return torch.vmap(function)(residual[0, :, None], *own)[None, :, 0]
