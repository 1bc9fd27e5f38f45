"""One pass of a decoder with its edits and readings, on any backend. The host waits for nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from bailscope.errors import BailscopeError
from bailscope.models import anatomy, cpu
from bailscope.models.backends import Backend, Tap
from bailscope.models.editing import Editing
from bailscope.models.rewrites import Residual, Rewrite

if TYPE_CHECKING:
    from bailscope.models.editing import Placed


@dataclass
class Pass:
    """What to run and what to read. `Network.run` fills in the results and advances `cache`.

    Without `visible` the tokens are an ordinary sequence that continues the cache.
    """

    tokens: Int[Tensor, " token"]
    positions: Int[Tensor, " token"]
    visible: Bool[Tensor, "token slot"] | None = None
    cache: Any = None
    rewrites: Sequence[Placed] = ()
    layers: Sequence[int] = ()
    capture_at: Int[Tensor, " read"] | None = None
    logits_at: Int[Tensor, " read"] | None = None

    residuals: dict[int, Float[Tensor, "read d_model"]] = field(default_factory=dict)
    logits: Float[Tensor, "read vocab"] = field(default_factory=lambda: torch.empty(0, 0))
    # For each layer that ran and then for the logits, whether they held only numbers.
    sound: Bool[Tensor, " stage"] = field(default_factory=lambda: torch.empty(0))

    @property
    def copies(self) -> int:
        """A relative rewrite needs the same tokens unedited, as a second row of the batch."""
        return 1 + any(rewrite.relative for rewrite, _ in self.rewrites)


class _DeepEnough(Exception):
    """Ends a pass once its last wanted layer has been read."""


class Network:
    def __init__(self, backend: Backend) -> None:
        self.backend, self.module, self.device = backend, backend.module, backend.device
        self.config = backend.module.config.get_text_config()
        self.n_layers, self.d_model = len(backend.blocks), int(self.config.hidden_size)
        self.dtype: torch.dtype = backend.module.dtype

    def run(self, step: Pass) -> None:
        """Needs the backend's `inference()`. Blocks above the last one read are skipped."""
        mask = None
        if step.visible is not None:
            mask = torch.zeros_like(step.visible, dtype=self.dtype)
            mask = mask.masked_fill_(~step.visible, torch.finfo(self.dtype).min)
            mask = mask.expand(step.copies, 1, -1, -1)
        depth = max(step.layers) if step.logits_at is None else None
        editing, sums = Editing(step.rewrites), []

        def visit(layer: int, residual: Residual) -> Residual:
            if residual.shape != (step.copies, len(step.tokens), self.d_model):
                raise anatomy.unsupported(self.module, "it has no single residual stream")
            residual = editing.at_layer(layer, residual)
            sums.append(residual.sum(dtype=torch.float32))
            if layer in step.layers:
                step.residuals[layer] = _at(step.capture_at, residual)[0]
            if layer == depth:
                raise _DeepEnough
            return residual

        taps = self.taps([rewrite for rewrite, _ in step.rewrites], editing, visit)
        with suppress(_DeepEnough), cpu.products_for(self.d_model, self.device, self.dtype):
            logits, step.cache = self.backend.forward(
                [*taps, Tap(self.backend.head, "input", partial(_at, step.logits_at))],
                input_ids=step.tokens.expand(step.copies, -1),
                position_ids=step.positions.expand(step.copies, -1),
                attention_mask=mask,
                past_key_values=step.cache,
                use_cache=True,
            )
            step.logits = logits[0].to(self.device, torch.float32)
        if len(sums) != (expected := 1 + (self.n_layers if depth is None else depth)):
            reason = f"it skips or repeats blocks, showing {len(sums)} layers and not {expected}"
            raise anatomy.unsupported(self.module, reason)
        layers = torch.stack([total.to(self.device) for total in sums]).isfinite()
        step.sound = torch.cat([layers, (step.logits < torch.inf).all().to(self.device)[None]])

    def taps(
        self,
        rewrites: Sequence[Rewrite],
        editing: Editing,
        visit: Callable[[int, Residual], Residual],
    ) -> list[Tap]:
        """`visit` at every layer, and `editing` within the blocks that the rewrites name."""
        blocks, taps = self.backend.blocks, []
        writers = self._writers({block for rewrite in rewrites for block in rewrite.blocks})
        for layer, block in enumerate(blocks):
            taps.append(Tap(block, "input", partial(visit, layer)))
            if own := writers.get(layer):
                # The last write needs no tap, as the next layer comes straight after it.
                within = partial(editing.within_block, layer, own.gain)
                taps += [Tap(part, "output", within) for part in own.parts[:-1]]
        return [*taps, Tap(blocks[-1], "output", partial(visit, self.n_layers))]

    def require_sound(self, sound: Bool[Tensor, " stage"]) -> None:
        *layers, logits = sound.tolist()
        if not all(layers):
            raise BailscopeError(
                f"The residual stream overflowed at layer {layers.index(False)}: "
                "use bfloat16 or float32, or a weaker edit."
            )
        if not logits:
            raise BailscopeError(f"The logits after layer {self.n_layers} are not numbers.")

    def _writers(self, blocks: Collection[int]) -> dict[int, anatomy.Writers]:
        found = {block: own for block in blocks if (own := self._all_writers[block])}
        if lacking := set(blocks) - set(found):
            raise BailscopeError(
                f"Cannot ablate inside the blocks of {type(self.module).__name__}: block "
                f"{min(lacking)} is not a sum of sublayers added to the stream."
            )
        return found

    @cached_property
    def _all_writers(self) -> list[anatomy.Writers | None]:
        with self.backend.inference():
            watched = self.backend.watch(torch.arange(3, 5, device=self.device)[None])
        return [anatomy.find_writers(block) for block in watched]


def _at(tokens: Tensor | None, states: Residual) -> Residual:
    return states if tokens is None else states[:, tokens.to(states.device)]
