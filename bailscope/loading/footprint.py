"""A model's size, and its prompts' tokens, without reading its weights."""

import os
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NoReturn, cast

import torch

from bailscope.engine import anatomy
from bailscope.engine.backends import Backend
from bailscope.engine.runner import Outline, Runner
from bailscope.errors import BailscopeError
from bailscope.loading import opening
from bailscope.loading.source import Source
from bailscope.models.local import Local
from bailscope.models.model import Model

# Python and its libraries, or a GPU's context, and one pass's activations and logits.
_OVERHEAD_BYTES = 1.5e9


@dataclass(frozen=True)
class Footprint:
    device: torch.device
    dtype: torch.dtype
    parameters_per_token: int
    memory: int


@dataclass(frozen=True)
class _Unloaded:
    outline: Outline
    workers = 1

    def run(self, job: object) -> NoReturn:
        raise BailscopeError(
            f"This needs the weights of {self.outline.name}, so it cannot be counted."
        )


def without_weights(source: Source) -> tuple[Model, Footprint]:
    """A model that can render and count prompts. One that is loaded already is used as it is."""
    if not isinstance(source.model, str | os.PathLike):
        backend = source.model.local.engine.network.backend
        return source.model, _footprint(backend, backend.device)
    checkpoint, chat = opening.located(source.model, source.loading)
    backend, device = checkpoint.skeleton()
    place = f"{backend.module.dtype} on {device}"
    outline = replace(Outline.of(backend, checkpoint.commit), name=source.name, place=place)
    return Model(Local(cast(Runner, _Unloaded(outline)), chat)), _footprint(backend, device)


def _footprint(backend: Backend, device: torch.device) -> Footprint:
    module, config = backend.module, backend.module.config.get_text_config()
    slots = 4096
    numbers = 2 * len(backend.blocks) * _key_width(config) * slots
    chosen = getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", None)
    used = sum(
        each.numel() * chosen // len(each) if chosen and ".experts." in name else each.numel()
        for name, each in backend.blocks.named_parameters()
    )
    weights = sum(each.nbytes for each in module.parameters())
    memory = int(weights + numbers * module.dtype.itemsize + _OVERHEAD_BYTES)
    return Footprint(device, module.dtype, used, memory)


def _key_width(config: Any) -> float:
    names = "num_attention_heads", "num_key_value_heads", "head_dim"
    layers = zip(*(anatomy.by_layer(config, name) for name in names), strict=True)
    return fmean(
        (shared or heads) * (size or config.hidden_size // heads) if heads else 0
        for heads, shared, size in layers
    )
