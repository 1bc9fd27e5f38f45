"""Find the parts of a Hugging Face decoder from its config and behaviour, never its family."""

import sys
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from bailscope.base.errors import BailscopeError

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
# So far past a sliding window, a mask still costs less than the model's own, shorter cache.
_PAST_A_WINDOW = 2048
_WINDOWS = ("attention_chunk_size", "window_size", "index_topk")
# One comes last: a sublayer may write nothing on the tokens that are watched, and yet on others.
_COUNTS_OF_WRITERS = (2, 3, 1)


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
    ropes = [rope for rope in by_layer(config, "rope_parameters") if rope]
    ropes += [each for rope in ropes for each in rope.values() if isinstance(each, dict)]
    long = (rope for rope in ropes if rope.get("rope_type") == "longrope")
    return min((rope.get("original_max_position_embeddings", 1) for rope in long), default=None)


def sliding_window(config: Any) -> int | None:
    """The shortest, if blocks differ."""
    return min(filter(None, by_layer(config, "sliding_window")), default=None)


def longest_packable(config: Any, masks_window: bool = True) -> int:
    """The longest sequence to run under a tree mask.

    That is silently wrong for recurrent and convolutional layers, beyond an attention window that
    it does not mask, and wherever the longest sequence in a pass changes the rotary frequencies of
    the others.
    """
    kinds = set(getattr(config, "layer_types", None) or ())
    if kinds - _ATTENTION_LAYERS or config._attn_implementation not in ("sdpa", "eager"):
        return 0
    # These window or scale attention by slot, whatever the positions say.
    if hasattr(config, "attention_layers") or getattr(config, "attn_temperature_tuning", False):
        return 0
    masks_window &= len(set(filter(None, by_layer(config, "sliding_window")))) == 1
    limits = [
        (window := sliding_window(config)) and window + masks_window * _PAST_A_WINDOW,
        rotary_switch(config),
        *(size for name in _WINDOWS for size in by_layer(config, name)),
    ]
    return min(filter(None, limits), default=sys.maxsize)


@dataclass(frozen=True)
class Writers:
    """The parts of a block whose outputs, times `gain`, are added to the stream in turn. The
    block then multiplies the stream by `scale`."""

    parts: tuple[nn.Module, ...]
    gain: float
    scale: float


@dataclass(frozen=True)
class Watched:
    """A block's `input` and `output` in one pass, and its parts' outputs in the order they ran."""

    sides: dict[str, Float[Tensor, "1 token d_model"]] = field(default_factory=dict)
    parts: dict[nn.Module, Tensor] = field(default_factory=dict)


def find_writers(block: Watched) -> Writers | None:
    """The simplest sum of the block's parts that accounts for what it does to the stream.

    Names do not tell: on some families a norm follows each sublayer, and projecting the
    attention's own output would let a direction leak back in.
    """
    before, after = (_flat(block.sides[side]) for side in ("input", "output"))
    # Each value counts against its own rounding, or a few huge ones would drown out the rest.
    sizes = before.abs() + after.abs()
    sizes = (sizes + sizes.median()).clamp(min=1e-30 + 1e-3 * float(sizes.mean()))
    before, after = before / sizes, after / sizes
    outputs = {part: out for part, out in block.parts.items() if out.numel() == len(after)}
    writes = {part: _flat(out) / sizes for part, out in outputs.items()}
    sums = [
        (parts, torch.stack([writes[part] for part in parts]).sum(0))
        for count in _COUNTS_OF_WRITERS
        for parts in combinations(writes, count)
    ]
    fits, step = [], torch.finfo(block.sides["output"].dtype).eps
    for form in (_as_they_are, _with_gain, _with_gain_and_scale):
        for parts, total in sums:
            scale, gain = form(before, total, after)
            # Otherwise the stream is lost in the rounding, and the block replaces it.
            if scale == 1 or abs(scale) * before.norm() > 4 * step * after.norm():
                error = float((after - scale * before - gain * total).norm())
                fits.append((error, Writers(parts, gain / scale, scale)))
    rounding = step * float(after.norm() + before.norm())
    least = min((error for error, _ in fits), default=0.0)
    enough = min(4 * rounding, max(1.5 * least, rounding / 1000))
    return next((writers for error, writers in fits if error <= enough and writers.gain), None)


def _as_they_are(before: Tensor, total: Tensor, after: Tensor) -> tuple[float, float]:
    return 1.0, 1.0


def _with_gain(before: Tensor, total: Tensor, after: Tensor) -> tuple[float, float]:
    return 1.0, float(total @ (after - before) / (total @ total).clamp(min=1e-300))


def _with_gain_and_scale(before: Tensor, total: Tensor, after: Tensor) -> tuple[float, float]:
    terms = torch.stack([before, total])
    scale, gain = (torch.linalg.pinv(terms @ terms.T) @ (terms @ after)).tolist()
    return scale, gain


def by_layer(config: Any, name: str) -> list[Any]:
    layers = config.per_layer_config if config.is_heterogeneous else [config]
    return [getattr(layer, name, None) for layer in layers]


def _flat(values: Tensor) -> Float[Tensor, " value"]:
    return values.detach().cpu().double().flatten()
