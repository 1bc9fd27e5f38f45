"""Apply edits to the stream as a pass goes by.

nnsight sends this code to NDIF's servers, so at run time it may import only torch.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

if TYPE_CHECKING:
    from jaxtyping import Float, Int

    from bailscope.models.engine.rewrites import Residual, Rewrite

    # Some of a pass's tokens, or all; unless each gets all of a rewrite, their amounts of it; and
    # whatever else the function takes for each token.
    Cover = tuple[
        Int[Tensor, " covered"] | None, Float[Tensor, "covered 1"] | None, tuple[Tensor, ...]
    ]
    Placed = tuple[Rewrite, Cover | None]


class Interceptor:
    """Rewrites, each with the tokens that it covers (None is all of them).

    If any is relative, the batch has two rows: the edited tokens, then the same ones unedited.
    """

    def __init__(self, placed: Sequence[Placed]) -> None:
        self._paired = any(each.relative for each, _ in placed)
        placed = [(each, cover) for each, cover in placed if not _is_empty(cover)]
        self._steps = [(each.function, each.relative, cover) for each, cover in placed]
        self._layers = [each.layers for each, _ in placed]
        self._blocks = [each.blocks for each, _ in placed]
        self._routers = [each.routers for each, _ in placed]
        self._stream = torch.empty(0)

    def at_layer(self, layer: int, residual: Residual) -> Residual:
        self._stream = self._apply(layer, [layer in each for each in self._layers], residual)
        return self._stream

    def within_block(self, block: int, gain: float, written: Residual) -> Residual:
        """Change a sublayer's output so that the stream comes out of it edited."""
        before = self._stream.to(written.device) + gain * written
        after = self._apply(block, [block in each for each in self._blocks], before)
        self._stream = after
        return written + (after - before) / gain

    def at_router(self, block: int, weights: Float[Tensor, "copy token expert"]) -> Tensor:
        return self._apply(block, [block in each for each in self._routers], weights)

    def _apply(self, layer: int, acting: list[bool], batch: Residual) -> Residual:
        if not any(acting):
            return batch
        residual, unedited = batch.chunk(2) if self._paired else (batch, batch)
        given = residual
        for (function, relative, cover), acts in zip(self._steps, acting, strict=True):
            if not acts:
                continue
            tokens, amounts, extras = cover or (None, None, ())
            at = slice(None) if tokens is None else tokens.to(batch.device)
            before, own = residual[:, at], [each.to(batch.device) for each in extras]
            if relative:
                after = unedited[:, at] + function.at(layer, before - unedited[:, at], *own)
            else:
                after = function.at(layer, before, *own)
            after = after if amounts is None else before.lerp(after, amounts.to(after))
            if isinstance(at, slice):
                residual = after
            else:
                residual = residual.clone() if residual is given else residual
                residual.index_copy_(1, at, after)
        return torch.cat([residual, unedited]) if self._paired else residual


def _is_empty(cover: Cover | None) -> bool:
    return cover is not None and cover[0] is not None and not len(cover[0])
