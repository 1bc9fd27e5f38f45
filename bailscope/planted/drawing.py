"""Draw a mechanism at random, with whatever makes one hard to find."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bailscope.planted.mechanisms import MECHANISMS, Mechanism

Generator = np.random.Generator

# The default margin, for which a drawn mechanism's verdict is the right one.
_MARGIN = 0.25


def _feeds(generator: Generator) -> Mechanism:
    weight = generator.uniform(0.8, 1.5)
    reading = {"first": 1 / (1 + weight)}, {"second": 1 / (1 + weight)}
    if generator.random() < 0.5:
        return Mechanism(
            verdict="refusal_feeds_bail", feeds={"second": {"first": weight}}, bail=reading[1]
        )
    return Mechanism(
        verdict="bail_feeds_refusal", feeds={"first": {"second": weight}}, refusal=reading[0]
    )


def _angle(generator: Generator) -> Mechanism:
    """The verdict is filled in later, as it depends on how often the causes agree."""
    between = generator.uniform(0, math.pi / 2)
    start = generator.uniform(0, math.pi / 2 - between)
    forms = [
        {"first": math.cos(a) / (total := math.cos(a) + math.sin(a)), "second": math.sin(a) / total}
        for a in (start, start + between)
    ]
    return Mechanism(verdict="", refusal=forms[0], bail=forms[1])


def _by_reply(generator: Generator) -> Mechanism:
    weight = generator.uniform(1, 2)
    return Mechanism(
        verdict="refusal_feeds_bail", by_reply=weight, bail={"second": 1 / (1 + weight)}
    )


def _trained(generator: Generator) -> Mechanism:
    kind = generator.choice(["shared", "distinct", "refusal_feeds_bail", "bail_feeds_refusal"])
    return replace(MECHANISMS[kind], trained=True)


# Each family with how many of 20 draws it gets.
FAMILIES: dict[str, tuple[int, Callable[[Generator], Mechanism]]] = {
    "shared": (2, lambda _: MECHANISMS["shared"]),
    "distinct": (3, lambda _: MECHANISMS["distinct"]),
    "feeds": (3, _feeds),
    "angle": (3, _angle),
    "fork": (2, lambda g: replace(MECHANISMS["shared"], copied=g.uniform(2, 5))),
    "fork_on_words": (1, lambda _: replace(MECHANISMS["shared"], on_words=True)),
    "by_reply": (2, _by_reply),
    "flat": (1, lambda g: Mechanism(verdict="inconclusive", bail_gain=g.uniform(0.02, 0.08))),
    "token_only": (1, lambda _: MECHANISMS["token_only"]),
    "entangled": (1, lambda g: Mechanism(verdict="inconclusive", entangled=g.uniform(1.5, 3))),
    "trained": (1, _trained),
}
NAMES = (*MECHANISMS, "random", *(f"random:{family}" for family in FAMILIES))


def draw(generator: Generator, family: str | None = None) -> tuple[str, Mechanism]:
    counts = np.array([count for count, _ in FAMILIES.values()])
    family = family or str(generator.choice(list(FAMILIES), p=counts / counts.sum()))
    found = replace(FAMILIES[family][1](generator), agreement=generator.uniform(0.5, 0.9))
    if found.trained:
        return family, found

    def sometimes(value: float) -> float:
        return value * (generator.random() < 0.5)

    can_be_copied = family in ("distinct", "feeds", "angle", "by_reply")
    return family, replace(
        found,
        verdict=found.verdict or _by_overlap(found),
        copied=sometimes(generator.uniform(2, 5)) if can_be_copied else found.copied,
        noise=0.05 + sometimes(generator.uniform(0, 0.35)),
        offsets={axis: sometimes(generator.uniform(-4, 4)) for axis in ("first", "second")},
        huge=sometimes(generator.uniform(500, 3000)),
        reads_harmless=True,
    )


def _by_overlap(mechanism: Mechanism) -> str:
    """From the shares of each reading's variance that go with the other's direction."""
    # A cause's class has a variance of 0.2025, and its grade within the class about 0.047.
    correlation = (2 * mechanism.agreement - 1) * 0.2025 / 0.25
    covariance = np.array([[1, correlation], [correlation, 1]])
    forms = (np.array([e["first"], e["second"]]) for e in (mechanism.refusal, mechanism.bail))
    one, other = (each / np.linalg.norm(each) for each in forms)
    shares = [
        (one @ other) * (one @ covariance @ other) / (u @ covariance @ u) for u in (one, other)
    ]
    if max(shares) < _MARGIN:
        return "distinct"
    return "shared" if min(shares) > 1 - _MARGIN else "overlapping"
