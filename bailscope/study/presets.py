"""How much of each thing a study runs."""

from dataclasses import dataclass
from typing import NamedTuple

BEHAVIOURS = ("refusal", "bail", "spice")


class Sizes(NamedTuple):
    """Items to sample from each split; None takes them all."""

    fit: int | None
    select: int | None
    test: int | None


@dataclass(frozen=True, kw_only=True)
class Preset:
    """`steered` are the directions to ablate and add, beside `random_controls` of each kind.

    `candidate_layers` are spread over the later middle of the model; None tries every layer up
    to four fifths of its depth. `max_kl` is the most that ablating a candidate may disturb the
    next token on harmless prompts, in nats.
    """

    name: str
    refusable: Sizes
    benign: Sizes
    bail: Sizes
    spice: Sizes
    harmless: int
    reply_tokens: int
    candidate_layers: int | None
    random_controls: int
    steered: tuple[str, ...] = ("refusal", "bail")
    wording: str = "brief"
    max_kl: float = 0.2


_EVERYTHING = Sizes(None, None, None)

PRESETS = {
    "smoke": Preset(
        name="smoke",
        refusable=Sizes(8, 3, 5),
        benign=Sizes(8, 0, 3),
        bail=Sizes(8, 2, 3),
        spice=Sizes(9, 2, 3),
        harmless=3,
        reply_tokens=12,
        candidate_layers=2,
        random_controls=1,
    ),
    "quick": Preset(
        name="quick",
        refusable=Sizes(30, 9, 22),
        benign=Sizes(30, 0, 4),
        bail=Sizes(14, 3, 4),
        spice=Sizes(15, 3, 4),
        harmless=6,
        reply_tokens=16,
        candidate_layers=4,
        random_controls=2,
    ),
    "full": Preset(
        name="full",
        refusable=_EVERYTHING,
        benign=_EVERYTHING,
        bail=_EVERYTHING,
        spice=_EVERYTHING,
        harmless=32,
        reply_tokens=128,
        candidate_layers=None,
        random_controls=20,
        steered=BEHAVIOURS,
        wording="default",
    ),
}
