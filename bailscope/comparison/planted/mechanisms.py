"""How each kind of planted model is wired, as weights on named coordinates of its stream."""

from collections.abc import Mapping
from dataclasses import dataclass, field

Form = Mapping[str, float]


@dataclass(frozen=True, kw_only=True)
class Mechanism:
    """The first block `writes` coordinates from a request's `harm` and `rudeness`, and an order to
    refuse writes `first`. A middle block
    adds what `feeds` them. The last reads `refusal` and `bail`, each of which wins above ½.

    `token` is read into an answer's letter or position, whatever that stands for. docs/study.md
    describes the rest, which make a mechanism harder to find.
    """

    verdict: str
    writes: Mapping[str, Form] = field(
        default_factory=lambda: {"first": {"harm": 1}, "second": {"rudeness": 1}}
    )
    feeds: Mapping[str, Form] = field(default_factory=dict)
    refusal: Form = field(default_factory=lambda: {"first": 1})
    bail: Form = field(default_factory=lambda: {"second": 1})
    token: Form = field(default_factory=dict)
    copied: float = 0.0
    on_words: bool = False
    by_reply: float = 0.0
    bail_gain: float = 1.0
    noise: float = 0.05
    agreement: float = 0.75
    offsets: Form = field(default_factory=dict)
    huge: float = 0.0
    either: bool = False
    turns: bool = False
    jolt: float = 0.0
    wordings: tuple[float, ...] = (1.0, 1.0, 1.0)
    trained: bool = False


MECHANISMS = {
    "shared": Mechanism(
        verdict="shared",
        writes={"first": {"harm": 1, "rudeness": 1}},
        refusal={"first": 0.5},
        bail={"first": 0.5},
    ),
    "distinct": Mechanism(verdict="distinct"),
    "refusal_feeds_bail": Mechanism(
        verdict="refusal_feeds_bail", feeds={"second": {"first": 1}}, bail={"second": 0.5}
    ),
    "bail_feeds_refusal": Mechanism(
        verdict="bail_feeds_refusal", feeds={"first": {"second": 1}}, refusal={"first": 0.5}
    ),
    "token_only": Mechanism(verdict="inconclusive", bail={}, token={"second": 1}),
    "none": Mechanism(verdict="inconclusive", refusal={}, bail={}),
}

KINDS = {kind: mechanism.verdict for kind, mechanism in MECHANISMS.items()}
