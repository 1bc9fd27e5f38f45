"""How long work will take on a device, from timing matrices of the model's shapes there."""

import time
from collections.abc import Mapping
from functools import cache

import torch
from torch import nn

from bailscope.models.engine import cpu, heap, narrow, pace, routing
from bailscope.models.engine.backends import Backend

_TIMED_SECONDS = 0.3
# Enough that they come from memory, as a model's do, and not from the processor's cache.
_TIMED_NUMBERS = 2**25
# Attention, norms and activations grow with the width, and products with its square. At this width
# they take about as long as each other.
_EVEN_WIDTH = 200
# Most of a study's passes are smaller than a whole pack.
_TYPICAL_PACK = 0.5


def parameters_per_token(backend: Backend) -> int:
    """In the blocks, of whose experts a token meets only some."""
    chosen = routing.per_token(backend)
    return sum(
        each.numel() * chosen // len(each) if chosen and ".experts." in name else each.numel()
        for name, each in backend.blocks.named_parameters()
    )


class Rates:
    """Needs no weights."""

    def __init__(self, backend: Backend, device: torch.device) -> None:
        self._config, self._device = backend.module.config.get_text_config(), device
        self._dtype, self._blocks = backend.module.dtype, len(backend.blocks)
        self._parameters = parameters_per_token(backend)
        narrowed = (each for each in backend.blocks.modules() if type(each) is narrow.Widening)
        stored = next((each.weight.dtype for each in narrowed), self._dtype)
        width = self._config.hidden_size
        count = max(1, min(self._blocks, _TIMED_NUMBERS // (2 * width**2)))
        like = torch.ones(2 * width, width, device=device, dtype=stored)
        self._matrices = [nn.Parameter(like.clone(), requires_grad=False) for _ in range(count)]
        self._per_parameter = cache(self._timed)

    def seconds(self, read: float, steps: Mapping[tuple[int, int], int]) -> float:
        """To `read` so many tokens, and take so many `steps` of each number of rows and slots."""
        parameters = self._parameters
        width = self._config.hidden_size
        rows = int(_TYPICAL_PACK * pace.on(self._device).pack_tokens)
        total = read * parameters * self._per_parameter(rows) / rows
        parameters += width * self._config.vocab_size
        for (rows, _), count in steps.items():
            timed = 1 << rows.bit_length() - 1  # A few sizes stand for the rest.
            low, high = self._per_parameter(timed), self._per_parameter(2 * timed)
            total += count * parameters * (low + (high - low) * (rows / timed - 1))
        return total * (1 + _EVEN_WIDTH / width)

    def _timed(self, rows: int) -> float:
        width, times = self._config.hidden_size, list[float]()
        given = torch.ones(1, rows, width, device=self._device, dtype=self._dtype)
        products = cpu.Products((1, rows)).if_suited(width, self._device, self._dtype)
        with torch.no_grad(), products, heap.reusing():
            while len(times) < 2 or (sum(times) < _TIMED_SECONDS and len(times) < 20):
                start = time.perf_counter()
                *_, last = (narrow.linear(given, matrix, None) for matrix in self._matrices)
                float(last[0, 0, 0])
                times.append(time.perf_counter() - start)
        return min(times) / sum(each.numel() for each in self._matrices)
