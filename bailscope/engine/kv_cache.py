"""Keys and values in numbered slots, of which any subset can be kept for the next pack."""

from functools import cache
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import Cache, DynamicLayer

States = Float[Tensor, "copy head slot d_head"]


class _SlotLayer(DynamicLayer):
    """Writes into spare room, where transformers' own layer copies itself at every step."""

    def __init__(self) -> None:
        super().__init__()
        self.room: list[States] = []
        self.used = 0

    def update(self, keys: States, values: States, *_: Any, **__: Any) -> tuple[States, States]:
        start, self.used = self.used, self.used + keys.shape[2]
        if not self.room:
            self.room = [keys[:, :, :0], values[:, :, :0]]
            self.is_initialized = True
        if self.used > self.room[0].shape[2]:
            spare = (0, 0, 0, self.used - start + self.used // 4)
            self.room = [torch.nn.functional.pad(held[:, :, :start], spare) for held in self.room]
        for held, new in zip(self.room, (keys, values), strict=True):
            held[:, :, start : self.used] = new
        return self.room[0][:, :, : self.used], self.room[1][:, :, : self.used]

    def get_seq_length(self) -> int:
        return self.used

    def keep(self, slots: Int[Tensor, " kept"]) -> None:
        self.used = len(slots)
        for held in self.room:
            held[:, :, : self.used] = held[:, :, slots]


class SlotCache(Cache):
    def __init__(self) -> None:
        super().__init__(layer_class_to_replicate=_SlotLayer)

    def keep(self, slots: list[int]) -> None:
        """Drop all but these slots, which are renumbered from zero."""
        on = cache(lambda device: torch.tensor(slots, dtype=torch.long, device=device))
        for layer in self.layers:
            if layer.room:
                layer.keep(on(layer.room[0].device))
