"""What a study would cost, from the model's config and tokenizer alone."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from bailscope.data.items import Item
from bailscope.loading import footprint
from bailscope.loading.source import Source
from bailscope.study import cost
from bailscope.study.procedure import laid_out, unthinking
from bailscope.study.settings import Settings

_TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class Estimate:
    """`memory` is in bytes, for one copy of the model, unquantised. `seconds` is the blocks'
    arithmetic alone, at the measured rate of the device at hand."""

    model: str
    tokens: int
    memory: int
    operations: float
    seconds: float

    def __str__(self) -> str:
        return (
            f"{self.model}\n"
            f"Estimated {self.tokens:,} tokens, {self.memory / 1e9:,.1f} GB of memory unquantised, "
            f"and {self.seconds / 60:,.1f} minutes at this device's best rate. Nothing was run."
        )


def dry_run(source: Source, settings: Settings, items: Sequence[Item] | None) -> Estimate:
    model, size = footprint.without_weights(source)
    model, _ = unthinking(model)
    settings, chosen, behaviours, _ = laid_out(model, settings, items)
    tokens = cost.tokens(model, behaviours, chosen, settings)
    operations = 2.0 * size.parameters_per_token * tokens
    seconds = operations / _operations_per_second(size.device, size.dtype)
    return Estimate(repr(model), tokens, size.memory, operations, seconds)


def _operations_per_second(device: torch.device, dtype: torch.dtype) -> float:
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.ones(side, side, device=device, dtype=dtype)
    times: list[float] = []
    while len(times) < 2 or sum(times) < _TIMED_SECONDS:
        start = time.perf_counter()
        float((matrix @ matrix)[0, 0])
        times.append(time.perf_counter() - start)
    return 2 * side**3 / min(times)
