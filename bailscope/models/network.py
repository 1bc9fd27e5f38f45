"""One hooked forward pass of a Hugging Face decoder."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor, nn

from bailscope.errors import BailscopeError
from bailscope.models import anatomy, cpu
from bailscope.models.rewrites import Residual, Rewrite

Placed = tuple[Rewrite, Bool[Tensor, "token 1"] | None]


@dataclass
class Pass:
    """What to run and what to read. `Network.run` fills in the results and advances `cache`.

    Without `visible` the tokens are an ordinary sequence that continues the cache.
    """

    tokens: Int[Tensor, " token"]
    positions: Int[Tensor, " token"]
    visible: Bool[Tensor, "token slot"] | None
    cache: Any
    rewrites: Sequence[Placed] = ()
    layers: Sequence[int] = ()
    capture_at: Sequence[int] = ()
    logits_at: Sequence[int] = ()

    residuals: dict[int, Float[Tensor, "read d_model"]] = field(default_factory=dict)
    logits: Float[Tensor, "read vocab"] = field(default_factory=lambda: torch.empty(0, 0))

    @property
    def copies(self) -> int:
        """A relative rewrite needs the same tokens unedited, as a second row of the batch."""
        return 1 + any(rewrite.relative for rewrite, _ in self.rewrites)


class _DeepEnough(Exception):
    """Ends a pass once its last wanted layer has been read."""


class Network:
    def __init__(self, module: Any) -> None:
        self.module = module
        self.blocks = anatomy.find_blocks(module)
        self._width: int = module.config.get_text_config().hidden_size

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients and no dropout, and afterwards each submodule's mode as it was."""
        training = [child for child in self.module.modules() if child.training]
        try:
            for child in training:
                child.training = False
            with torch.no_grad():
                yield
        finally:
            for child in training:
                child.training = True

    @cached_property
    def first_writers(self) -> list[anatomy.Writer | None]:
        tokens = torch.arange(1, 3, device=self.module.device)[None]
        return anatomy.find_first_writers(self.module, tokens)

    def run(self, step: Pass) -> None:
        """Needs `inference()`. Blocks above the last one read are skipped."""
        device, dtype = self.module.device, self.module.dtype
        mask = None
        if step.visible is not None:
            mask = torch.zeros(step.visible.shape, dtype=dtype, device=device)
            mask = mask.masked_fill_(~step.visible.to(device), torch.finfo(dtype).min)
            mask = mask.expand(step.copies, 1, -1, -1)
        hooks = _Hooks(step, depth=None if step.logits_at else max(step.layers))
        with ExitStack() as attached, suppress(_DeepEnough):
            self._attach(hooks, attached)
            attached.enter_context(cpu.products_for(self._width, device, dtype))
            output = self.module(
                input_ids=step.tokens.to(device).expand(step.copies, -1),
                position_ids=step.positions.to(device).expand(step.copies, -1),
                attention_mask=mask,
                past_key_values=step.cache,
                use_cache=True,
            )
            step.logits = output.logits[0].float()
            step.cache = getattr(output, "past_key_values", None)
        hooks.check(n_layers=len(self.blocks))

    def _attach(self, hooks: "_Hooks", attached: ExitStack) -> None:
        within = {block for rewrite, _ in hooks.step.rewrites for block in rewrite.blocks}
        for layer, writer in [(layer, self.first_writers[layer]) for layer in within]:
            if writer is None:
                raise BailscopeError(
                    f"Cannot ablate inside the blocks of {type(self.module).__name__}: block "
                    f"{layer} is not two sublayers added to the stream."
                )
            edit = partial(hooks.within_block, layer, writer.gain)
            attached.enter_context(writer.module.register_forward_hook(edit))
        for layer, block in enumerate(self.blocks):
            edit = partial(hooks.before_block, layer)
            attached.enter_context(block.register_forward_pre_hook(edit, with_kwargs=True))
        last = partial(hooks.after_block, len(self.blocks))
        attached.enter_context(self.blocks[-1].register_forward_hook(last))
        head = self.module.get_output_embeddings()
        attached.enter_context(head.register_forward_pre_hook(hooks.before_head))


@dataclass
class _Hooks:
    step: Pass
    depth: int | None
    block_input: Tensor = field(default_factory=lambda: torch.empty(0))
    sums: list[Tensor] = field(default_factory=list)

    def before_block(self, layer: int, _: nn.Module, args: Any, kwargs: Any) -> Any:
        if args:
            return (self._visit(layer, args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": self._visit(layer, kwargs["hidden_states"])}

    def within_block(self, layer: int, gain: float, _: nn.Module, __: Any, output: Any) -> Any:
        written = anatomy.first_tensor(output)
        before = self.block_input.to(written.device) + gain * written
        after = _apply(
            [placed for placed in self.step.rewrites if layer in placed[0].blocks], before
        )
        return _with_first(output, written + (after - before) / gain)

    def after_block(self, layer: int, _: nn.Module, __: Any, output: Any) -> Any:
        return _with_first(output, self._visit(layer, anatomy.first_tensor(output)))

    def before_head(self, _: nn.Module, args: Any) -> Any:
        return (args[0][:, self.step.logits_at], *args[1:])

    def check(self, n_layers: int) -> None:
        expected = 1 + (n_layers if self.depth is None else self.depth)
        if len(self.sums) != expected:
            raise BailscopeError(
                f"Expected to see {expected} layers in a pass but saw {len(self.sums)}: the "
                "model skips or repeats blocks, so edits and readings would be misplaced."
            )
        sums = torch.stack([total.to(self.sums[-1].device) for total in self.sums])
        if not sums.isfinite().all():
            layer = int((~sums.isfinite()).int().argmax())
            raise BailscopeError(
                f"The residual stream overflowed at layer {layer}: "
                "use bfloat16 or float32, or a weaker edit."
            )
        if self.step.logits.isnan().any():
            raise BailscopeError(f"The logits after layer {n_layers} are not numbers.")

    def _visit(self, layer: int, residual: Residual) -> Residual:
        step = self.step
        residual = _apply(
            [placed for placed in step.rewrites if layer in placed[0].layers], residual
        )
        self.block_input = residual
        self.sums.append(residual.sum(dtype=torch.float32))
        if layer in step.layers:
            step.residuals[layer] = residual[0, list(step.capture_at)]
        if layer == self.depth:
            raise _DeepEnough
        return residual


def _apply(rewrites: Sequence[Placed], batch: Residual) -> Residual:
    if not rewrites:
        return batch
    residual, unedited = batch[:1], batch[1:]
    for rewrite, where in rewrites:
        if rewrite.relative:
            edited = unedited + rewrite.function(residual - unedited)
        else:
            edited = rewrite.function(residual)
        residual = edited if where is None else edited.where(where.to(edited.device), residual)
    return torch.cat([residual, unedited]) if len(unedited) else residual


def _with_first(output: Any, first: Tensor) -> Any:
    return (first, *output[1:]) if isinstance(output, tuple) else first
