"""A model's size, and its prompts' tokens, without reading its weights."""

import os
from dataclasses import replace
from statistics import fmean
from typing import Any

import torch

from bailscope.models.engine import anatomy, pace
from bailscope.models.engine.backends import Backend
from bailscope.models.engine.engine import logit_bytes
from bailscope.models.engine.pace import Pace
from bailscope.models.engine.runner import Outline, Runner
from bailscope.models.engine.seating import Room
from bailscope.models.loading import opening
from bailscope.models.loading.source import Source
from bailscope.models.local import Local
from bailscope.models.model import Model

# Python and its libraries, or a GPU's context, and one pass's activations and logits.
_OVERHEAD_BYTES = 1.5e9
_LEAST_SLOTS = 4096


class Footprint:
    def __init__(self, backend: Backend, device: torch.device) -> None:
        module, config = backend.module, backend.module.config.get_text_config()
        self.backend, self.device = backend, device
        self.weights = sum(each.nbytes for each in module.parameters())
        widths = 2 * len(backend.blocks) * _key_width(config)
        self.bytes_per_slot = int(widths * module.dtype.itemsize)

    @property
    def longest_packable(self) -> int:
        """By the config alone. A model that has been loaded may be found to allow less."""
        return anatomy.longest_packable(self.backend.module.config.get_text_config())

    def room(self, pace: Pace, memory: int) -> Room:
        per_row = logit_bytes(self.backend.module.config.get_text_config())
        return Room(pace, memory, per_row, self.bytes_per_slot)

    @property
    def room_here(self) -> Room:
        is_loaded = not next(self.backend.module.parameters()).is_meta
        memory = pace.cache_bytes([self.device], 0 if is_loaded else self.weights)
        return self.room(pace.on(self.device), memory)

    @property
    def memory(self) -> int:
        """The least that a study needs. On an accelerator, decoding also takes what is free."""
        return int(self.weights + _LEAST_SLOTS * self.bytes_per_slot + _OVERHEAD_BYTES)


def without_weights(source: Source) -> tuple[Model, Footprint]:
    """A model that can render and count prompts. One that is loaded already is used as it is."""
    if not isinstance(source.model, str | os.PathLike):
        backend = source.model.local.engine.network.backend
        return source.model, Footprint(backend, backend.device)
    checkpoint, chat = opening.located(source.model, source.loading)
    backend, device = checkpoint.skeleton()
    place = f"{backend.module.dtype} on {device}"
    outline = replace(Outline.of(backend, checkpoint.place.commit), name=source.name, place=place)
    outline = replace(outline, pace=pace.on(device))
    return Model(Local(Runner(outline), chat)), Footprint(backend, device)


def _key_width(config: Any) -> float:
    names = "num_attention_heads", "num_key_value_heads", "head_dim"
    layers = zip(*(anatomy.by_layer(config, name) for name in names), strict=True)
    return fmean(
        (shared or heads) * (size or config.hidden_size // heads) if heads else 0
        for heads, shared, size in layers
    )
