"""One pass of a decoder with its edits and readings, on any backend. The host waits for nothing."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.base.overriding import overridden
from bailscope.models.engine import anatomy, cpu, narrow, norms, recurrence
from bailscope.models.engine.attention import (
    Attention,
    SeatAttention,
    Sight,
    TreeAttention,
    standing_in,
)
from bailscope.models.engine.backends import Backend, Tap
from bailscope.models.engine.head import Float32Head
from bailscope.models.engine.interceptor import Interceptor
from bailscope.models.engine.kv_cache import SeatCache
from bailscope.models.engine.rewrites import Residual, Rewrite
from bailscope.models.engine.routing import experts_in

if TYPE_CHECKING:
    from bailscope.models.engine.interceptor import Placed


@dataclass
class Pass:
    """What to run and what to read. `Network.run` fills in the results and advances `cache`.

    The tokens are `rows` sequences of one length, end to end, that continue the cache. With
    `sight` they are a tree instead, or with a `SeatCache` one token for each seat.

    With `start`, a layer and the unedited stream there, the blocks below it do not run. The
    unedited stream at layer `keep`, below which nothing may be edited, is `kept` for a later pass
    to start from. With `only_where_read`, the last block to run may leave other tokens unfinished.
    """

    tokens: Int[Tensor, " token"]
    positions: Int[Tensor, " token"]
    sight: Sight | None = None
    cache: Any = None
    rewrites: Sequence[Placed] = ()
    layers: Sequence[int] = ()
    capture_at: Int[Tensor, " read"] | None = None
    logits_at: Int[Tensor, " read"] | None = None
    start: tuple[int, Residual] | None = None
    keep: int | None = None
    only_where_read: bool = False
    rows: int = 1

    kept: Residual | None = None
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
        first, given = step.start or (0, None)
        last = max(step.layers) if step.logits_at is None else self.n_layers
        shape = step.rows * step.copies, len(step.tokens) // step.rows
        interceptor, products, sums = Interceptor(step.rewrites), cpu.Products(shape), []

        def end_to_end(tap: Tap, batch: Residual) -> Residual:
            width = batch.shape[-1] if tap.side == "routing" else self.d_model
            if batch.shape not in ((*shape, width), (shape[0] * shape[1], width)):
                raise anatomy.unsupported(self.module, "it has no single residual stream")
            stream = _end_to_end(batch.reshape(*shape, -1), step.rows)
            return _as_batch(tap.function(stream), step.rows).reshape(batch.shape)

        def batched(values: Int[Tensor, " token"]) -> Int[Tensor, "batch column"]:
            return _as_batch(values.expand(step.copies, -1), step.rows)

        def visit(layer: int, residual: Residual) -> Residual:
            if layer == first and given is not None:
                residual = given.to(residual.device, copy=True)  # Some blocks add in place.
            if layer == step.keep:
                step.kept = residual.clone()
            products.only, residual = None, interceptor.at_layer(layer, residual)
            sums.append(residual.sum(dtype=torch.float32))
            if layer in step.layers:
                step.residuals[layer] = _at(step.capture_at, residual)[0]
            if layer == last and step.logits_at is None:
                raise _DeepEnough
            return residual

        def after_attention() -> None:
            """In the last block to run, nothing more passes between tokens."""
            if step.only_where_read and first + len(sums) == last:
                read = torch.cat([at for at in (step.capture_at, step.logits_at) if at is not None])
                products.only = read if len(read) < len(step.tokens) else None

        def at_head(batch: Residual) -> Residual:
            if batch.dtype in narrow.DTYPES:
                shortcuts.enter_context(Float32Head(self.config.vocab_size))
            return _at(step.logits_at, _end_to_end(batch, step.rows))

        shortcuts = ExitStack()
        taps = self.taps([rewrite for rewrite, _ in step.rewrites], interceptor, visit, first)
        taps = [tap._replace(function=partial(end_to_end, tap)) for tap in taps]
        taps.append(Tap(self.backend.head, "input", at_head))
        with shortcuts, suppress(_DeepEnough):
            mask, attentions = self._masks(step)
            if attentions:
                shortcuts.enter_context(standing_in(attentions, after_attention))
            for owner, functions in self._stand_ins.items():
                shortcuts.enter_context(overridden(vars(owner), **functions))
            shortcuts.enter_context(self.backend.skipping(first))
            shortcuts.enter_context(products.if_suited(self.d_model, self.device, self.dtype))
            logits, step.cache = self.backend.forward(
                taps,
                input_ids=batched(step.tokens),
                position_ids=batched(step.positions),
                attention_mask=mask,
                past_key_values=step.cache,
                use_cache=True,
            )
            step.logits = logits[0].to(self.device, torch.float32)
        if len(sums) != (expected := 1 + last - first):
            reason = f"it skips or repeats blocks, showing {len(sums)} layers and not {expected}"
            raise anatomy.unsupported(self.module, reason)
        totals = torch.stack([total.to(self.device) for total in sums])
        layers = torch.nn.functional.pad(totals, (first, 0)).isfinite()
        top = step.logits.amax() if step.logits.numel() else totals.new_zeros(())
        step.sound = torch.cat([layers, (top < torch.inf).to(self.device)[None]])

    def taps(
        self,
        rewrites: Sequence[Rewrite],
        interceptor: Interceptor,
        visit: Callable[[int, Residual], Residual],
        first: int = 0,
    ) -> list[Tap]:
        """`visit` at each layer from `first`, and `interceptor` within the rewrites' blocks."""
        blocks, taps = self.backend.blocks, []
        writers = self.writers({block for rewrite in rewrites for block in rewrite.blocks})
        for layer, block in list(enumerate(blocks))[first:]:
            taps.append(Tap(block, "input", partial(visit, layer)))
            if own := writers.get(layer):
                # The last write needs no tap, as the next layer comes straight after it.
                within = partial(interceptor.within_block, layer, own.gain)
                taps += [Tap(part, "output", within) for part in own.parts[:-1]]
            if any(layer in each.routers for each in rewrites) and (
                own_experts := experts_in(block)
            ):
                taps.append(Tap(own_experts, "routing", partial(interceptor.at_router, layer)))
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

    def writers(self, blocks: Collection[int]) -> dict[int, anatomy.Writers]:
        found = {block: own for block in blocks if (own := self._all_writers[block])}
        if lacking := set(blocks) - set(found):
            raise BailscopeError(
                f"Cannot ablate inside the blocks of {type(self.module).__name__}: block "
                f"{min(lacking)} is not a sum of sublayers added to the stream."
            )
        return found

    def _masks(self, step: Pass) -> tuple[Any, list[Attention]]:
        """What the model is given as its mask. Blocks of two kinds each get their own."""
        if step.sight is None:
            return None, []
        (visible, near, runs), terms = step.sight, (step.copies, self.dtype)
        is_seated = isinstance(step.cache, SeatCache)
        kind = SeatAttention if is_seated else partial(TreeAttention, runs=runs)
        if near is None or not getattr(self.config, "layer_types", None):
            only = kind(visible if near is None else near, *terms)
            return only.mask, [only]
        full, sliding = kind(visible, *terms), kind(near, *terms)
        return {"full_attention": full.mask, "sliding_attention": sliding.mask}, [full, sliding]

    @cached_property
    def _stand_ins(self) -> dict[Any, dict[str, Callable[..., Any]]]:
        if self.device.type == "cpu":
            return recurrence.stand_ins(self.backend.running)
        fuses = self.device.type == "cuda" and self.backend.name == "torch"
        found = norms.fused(self.backend.blocks) if fuses else {}
        return {part: {"forward": forward} for part, forward in found.items()}

    @cached_property
    def _all_writers(self) -> list[anatomy.Writers | None]:
        with self.backend.inference():
            watched = self.backend.watch(torch.arange(3, 5, device=self.device)[None])
        return [anatomy.find_writers(block) for block in watched]


def _end_to_end(batch: Tensor, rows: int) -> Tensor:
    """A batch, in which each row's copies are neighbours, as one sequence for each copy."""
    return batch if rows == 1 else batch.unflatten(0, (rows, -1)).transpose(0, 1).flatten(1, 2)


def _as_batch(copies: Tensor, rows: int) -> Tensor:
    return copies if rows == 1 else copies.unflatten(1, (rows, -1)).transpose(0, 1).flatten(0, 1)


def _at(tokens: Tensor | None, states: Residual) -> Residual:
    return states if tokens is None else states[:, tokens.to(states.device)]
