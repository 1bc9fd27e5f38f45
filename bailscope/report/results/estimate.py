"""What a job would cost, in words."""

import sys
from dataclasses import dataclass

# For the judge, the statistics and the report's figures.
_OTHER_SECONDS = 30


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
    steps: int
    shapes: int
    route: str

    def __str__(self) -> str:
        return (
            f"{self.model}\n{self.route}\n"
            f"Estimated {self.tokens:,} tokens, up to {self.steps:,} steps of decoding in "
            f"{self.shapes:,} shapes, {self.memory / 1e9:,.1f} GB of memory unquantised, and "
            f"{duration(self.seconds)} on this device. Nothing was run."
        )


def duration(seconds: float) -> str:
    """With the work beside the model's own."""
    minutes = round((seconds + _OTHER_SECONDS) / 60)
    return f"about {minutes:,} minutes" if minutes > 1 else "about a minute"


def route(longest_packable: int) -> str:
    tree, lockstep = "are read as trees and answered in seats", "run in lockstep batches"
    if longest_packable in (0, sys.maxsize):
        return f"Prompts {tree if longest_packable else lockstep}."
    return (
        f"Prompts {tree} up to {longest_packable:,} tokens with their reply. "
        f"Longer ones {lockstep}."
    )
