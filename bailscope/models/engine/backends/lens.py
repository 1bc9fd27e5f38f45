"""TransformerLens: taps are hooks on a bridge's named hook points."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from torch import Tensor, nn
from transformer_lens.model_bridge import generalized_components as components
from transformer_lens.model_bridge.sources import build_bridge_from_module

from bailscope.base.errors import BailscopeError, first_line
from bailscope.models.engine import narrow
from bailscope.models.engine.backends.hooks import Backend, Output, Tap, sharing_weights

Hook = tuple[str, Callable[..., Tensor]]

_SPLIT = {
    components.JointQKVAttentionBridge: ("q", "k", "v"),
    components.JointGateUpMLPBridge: ("gate", "in"),
}


class Lens(Backend):
    name = "transformer_lens"

    def __init__(self, bridge: Any, module: Any = None) -> None:
        if bridge.compatibility_mode:
            raise BailscopeError(
                "This bridge is in compatibility mode, which changes the model's residuals and "
                "logits; boot one without it."
            )
        super().__init__(bridge.original_model if module is None else module, bridge.original_model)
        self.bridge, self.blocks, self.head = bridge, bridge.blocks, bridge.unembed

    @classmethod
    def around(cls, module: Any) -> Self:
        twin, kind = sharing_weights(module), type(module).__name__
        narrow.widen(twin)
        twin.set_attn_implementation("eager")  # The bridge's own attention expects those masks.
        try:
            return cls(build_bridge_from_module(twin, kind, hf_config=twin.config), module)
        except (AttributeError, KeyError, NotImplementedError, ValueError) as error:
            reason = first_line(error)
            raise BailscopeError(f"TransformerLens cannot wrap {kind}: {reason}") from error

    def forward(self, taps: Sequence[Tap], **inputs: Any) -> Output:
        with self.bridge.hooks(fwd_hooks=as_hooks(taps)):
            return self.bridge(inputs.pop("input_ids"), return_type="logits_and_cache", **inputs)

    def own_modules(self) -> list[nn.Module]:
        """Without the copies that a bridge makes when it splits a joint matrix."""
        everything, copies = super().own_modules(), set()
        for each in everything:
            for joint, pieces in _SPLIT.items():
                if isinstance(each, joint):
                    copies |= {part for name in pieces for part in getattr(each, name).modules()}
        return [each for each in everything if each not in copies]

    def _parts(self, block: Any) -> list[nn.Module]:
        return [part for part in block.submodules.values() if part.hook_out.name]


def as_hooks(taps: Sequence[Tap]) -> list[Hook]:
    def point(tap: Tap) -> Any:
        return tap.module.hook_in if tap.side == "input" else tap.module.hook_out

    return [(point(tap).name, partial(_as_hook, tap.function)) for tap in taps]


def _as_hook(function: Callable[[Tensor], Tensor], value: Tensor, hook: Any) -> Tensor:
    return function(value)
