"""Find the parts of a Hugging Face decoder from its config and behaviour, never its family."""

import sys
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from bailscope import store
from bailscope.errors import BailscopeError

_ATTENTION_LAYERS = {"full_attention", "sliding_attention", "chunked_attention"}
_WINDOWS = ("sliding_window", "attention_chunk_size", "window_size")
_FINGERPRINT_SAMPLE = 4096


def find_blocks(module: Any) -> nn.ModuleList:
    count = module.config.get_text_config().num_hidden_layers
    for child in module.get_decoder().modules():
        if isinstance(child, nn.ModuleList) and len(child) == count:
            return child
    raise BailscopeError(f"Cannot find the {count} decoder blocks of {type(module).__name__}.")


def first_tensor(output: Any) -> Any:
    return output[0] if isinstance(output, tuple) else output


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
    limits = [getattr(config, name, None) for name in _WINDOWS]
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") == "longrope":
        limits.append(rope.get("original_max_position_embeddings", 1))
    return min(filter(None, limits), default=sys.maxsize)


def fingerprint(module: nn.Module) -> str:
    """Identifies the weights from a sample of each tensor, on any device and in any precision."""
    samples = []
    for parameter in module.parameters():
        if not parameter.is_meta:
            flat = parameter.detach().flatten()
            sample = flat[:: (len(flat) // _FINGERPRINT_SAMPLE) | 1].cpu().bfloat16().float()
            survives_float16 = sample.abs() >= torch.finfo(torch.float16).tiny
            samples.append(store.digest_array(sample.where(survives_float16, 0).numpy()))
    return store.digest(samples)


@dataclass(frozen=True)
class Writer:
    """The child of a block whose output, times `gain`, is the first thing added to the stream."""

    module: nn.Module
    gain: float


def find_first_writers(module: Any, tokens: Tensor) -> list[Writer | None]:
    """Watch one pass for the two children of each block whose outputs sum to what it adds.

    Names do not tell: on some families a norm follows each sublayer, and projecting the
    attention's own output would let a direction leak back in.
    """
    writers: list[Writer | None] = []
    outputs: dict[nn.Module, Tensor] = {}

    def note(child: nn.Module, _: Any, output: Any) -> None:
        if isinstance(tensor := first_tensor(output), Tensor):
            outputs[child] = tensor.clone()

    def solve(_: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        before = args[0] if args else kwargs["hidden_states"]
        writers.append(_first_of_pair(outputs, before, first_tensor(output)))
        outputs.clear()

    with ExitStack() as hooks:
        for block in find_blocks(module):
            hooks.enter_context(block.register_forward_hook(solve, with_kwargs=True))
            for child in block.children():
                hooks.enter_context(child.register_forward_hook(note))
        module(input_ids=tokens, use_cache=False)
    return writers


def _first_of_pair(
    outputs: dict[nn.Module, Tensor],
    before: Float[Tensor, "1 token d_model"],
    after: Float[Tensor, "1 token d_model"],
) -> Writer | None:
    flat = partial(torch.Tensor.to, device="cpu", dtype=torch.float64)
    added = (flat(after) - flat(before)).flatten()
    writes = [
        (child, flat(output).flatten())
        for child, output in outputs.items()
        if output.numel() == added.numel()
    ]
    fits = []
    for (child, first), (_, second) in combinations(writes, 2):
        total = first + second
        scaled = float(total @ added / (total @ total).clamp(min=1e-300))
        gain = 1.0 if abs(scaled - 1) < 0.05 or not added.any() else scaled
        fits.append((float((added - gain * total).norm()), Writer(child, gain)))
    error, writer = min(fits, key=lambda fit: fit[0], default=(0.0, None))
    rounding = 4 * torch.finfo(after.dtype).eps * float(flat(after).norm() + flat(before).norm())
    return writer if error <= rounding else None
