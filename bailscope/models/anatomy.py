"""Find the parts of a Hugging Face decoder from its config and behaviour, never its family."""

import sys
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from bailscope.errors import BailscopeError

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size", "index_topk")


def unsupported(module: Any, reason: str) -> BailscopeError:
    return BailscopeError(f"{type(module).__name__} is not supported: {reason}.")


def find_blocks(module: Any) -> nn.ModuleList:
    if module.config.is_encoder_decoder:
        raise unsupported(module, "it has an encoder")
    count = getattr(module.config.get_text_config(), "num_hidden_layers", None)
    for child in module.get_decoder().modules():
        if isinstance(child, nn.ModuleList) and len(child) == count:
            return child
    raise unsupported(module, "it has no single list of decoder blocks")


def find_head(module: Any) -> nn.Module:
    if (head := module.get_output_embeddings()) is None:
        raise unsupported(module, "it has no language-model head")
    return head


def input_device(module: Any) -> torch.device:
    """Where tokens go in. Offloaded weights are on no device until accelerate's hook runs."""
    embedding = module.get_input_embeddings()
    hooked = (getattr(each, "_hf_hook", None) for each in embedding.modules())
    planned = (getattr(hook, "execution_device", None) for hook in hooked)
    device = next((each for each in planned if each is not None), None)
    return next(embedding.parameters()).device if device is None else torch.device(device)


def rotary_switch(config: Any) -> int | None:
    """The length past which a sequence gets other rotary frequencies at all its tokens."""
    rope = getattr(config, "rope_parameters", None) or {}
    is_long = rope.get("rope_type") == "longrope"
    return rope.get("original_max_position_embeddings", 1) if is_long else None


def longest_packable(config: Any) -> int:
    """The longest sequence on which a tree mask is exact.

    It is silently wrong for recurrent and convolutional layers, beyond an attention window, and
    wherever the longest sequence in a pass changes the rotary frequencies of the others.
    """
    kinds = set(getattr(config, "layer_types", None) or ())
    if kinds - _ATTENTION_LAYERS or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    if hasattr(config, "attention_layers"):  # These window by slot, whatever the positions say.
        return 0
    limits = [rotary_switch(config), *(getattr(config, name, None) for name in _WINDOWS)]
    return min(filter(None, limits), default=sys.maxsize)


@dataclass(frozen=True)
class Writer:
    """The child of a block whose output, times `gain`, is the first thing added to the stream."""

    module: nn.Module
    gain: float


@dataclass(frozen=True)
class Watched:
    """A block's `input` and `output` in one pass, and its parts' outputs in the order they ran."""

    sides: dict[str, Float[Tensor, "1 token d_model"]] = field(default_factory=dict)
    parts: dict[nn.Module, Tensor] = field(default_factory=dict)


def first_writer(block: Watched) -> Writer | None:
    """The first of the two parts whose outputs sum to what the block adds, or its only one.

    Names do not tell: on some families a norm follows each sublayer, and projecting the
    attention's own output would let a direction leak back in.
    """
    before, after = (_flat(block.sides[side]) for side in ("input", "output"))
    added = after - before
    writes = {part: _flat(out) for part, out in block.parts.items() if out.numel() == len(added)}
    rounding = 4 * torch.finfo(block.sides["output"].dtype).eps * (after.norm() + before.norm())
    for count in (2, 1):
        fits = []
        for parts in combinations(writes, count):
            total = torch.stack([writes[part] for part in parts]).sum(0)
            scaled = float(total @ added / (total @ total).clamp(min=1e-300))
            gain = 1.0 if abs(scaled - 1) < 0.05 or not added.any() else scaled
            fits.append((float((added - gain * total).norm()), Writer(parts[0], gain)))
        error, writer = min(fits, key=lambda fit: fit[0], default=(float("inf"), None))
        if error <= rounding:
            return writer
    return None


def _flat(values: Tensor) -> Float[Tensor, " value"]:
    return values.detach().cpu().double().flatten()
