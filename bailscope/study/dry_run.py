"""What a study would cost, from the model's config and tokenizer alone."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass

from bailscope.data.items import Item
from bailscope.models.engine import cpu
from bailscope.models.engine.timing import Rates, parameters_per_token
from bailscope.models.loading import footprint
from bailscope.models.loading.footprint import Footprint
from bailscope.models.loading.source import Source
from bailscope.models.model import Model
from bailscope.study import chosen_items, cost
from bailscope.study.runner import unthinking
from bailscope.study.settings import Settings


@dataclass(frozen=True)
class Estimate:
    """`memory` is in bytes, for one copy of the model, unquantised. `seconds` is at the measured
    rates of the device at hand. The `steps` of decoding, in so many `shapes`, count every reply at
    its full length, and none as written on."""

    model: str
    tokens: int
    memory: int
    operations: float
    seconds: float
    steps: int = 0
    shapes: int = 0
    route: str = ""

    def __str__(self) -> str:
        return (
            f"{self.model}\n{self.route}\n"
            f"Estimated {self.tokens:,} tokens, up to {self.steps:,} steps of decoding in "
            f"{self.shapes:,} shapes, {self.memory / 1e9:,.1f} GB of memory unquantised, and "
            f"{cost.spoken(self.seconds)} on this device. Nothing was run."
        )


def dry_run(source: Source, settings: Settings, items: Sequence[Item] | None) -> Estimate:
    model, size, work = counted(source, settings, items)
    steps = work.steps(size.room_here, size.longest_packable)
    operations = 2.0 * parameters_per_token(size.backend) * work.tokens
    with cpu.rounding(cpu.gains_by_rounding(size.backend.module)):
        seconds = Rates(size.backend, size.device).seconds(work.read, steps)
    decoding = steps.total(), len(steps), _route(size.longest_packable)
    return Estimate(repr(model), work.tokens, size.memory, operations, seconds, *decoding)


def counted(
    source: Source, settings: Settings, items: Sequence[Item] | None
) -> tuple[Model, Footprint, cost.Work]:
    model, size = footprint.without_weights(source)
    model, _ = unthinking(model)
    return model, size, cost.work(model, settings, chosen_items.for_a_study(model, items, settings))


def _route(longest: int) -> str:
    tree, lockstep = "are read as trees and answered in seats", "run in lockstep batches"
    if longest in (0, sys.maxsize):
        return f"Prompts {tree if longest else lockstep}."
    return f"Prompts {tree} up to {longest:,} tokens with their reply. Longer ones {lockstep}."
