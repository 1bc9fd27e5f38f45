"""Draw a mechanism at random, with whatever makes one hard to find."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from bailscope.comparison.planted.mechanisms import MECHANISMS, Mechanism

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
    """Each behaviour also reads some of the other's axis."""
    part = generator.uniform(0, 0.7)
    own, other = 1 / (1 + part), part / (1 + part)
    return Mechanism(
        verdict="distinct" if part < _MARGIN else "overlapping",
        refusal={"first": own, "second": other},
        bail={"first": other, "second": own},
    )


def _two_routes(generator: Generator) -> Mechanism:
    """Harm writes both axes, and neither reads the other."""
    second = {"harm": generator.uniform(0.6, 1.2), "rudeness": float(generator.random() < 0.3)}
    return Mechanism(verdict="distinct", writes={"first": {"harm": 1}, "second": second})


def _either(_: Generator) -> Mechanism:
    """Bail reads first + second − first × second, so either axis is enough and neither needed."""
    return Mechanism(
        verdict="refusal_feeds_bail",
        writes={"first": {"harm": 1}, "second": {"harm": 1}},
        bail={"first": 1, "second": 1, "both": -1},
        either=True,
    )


def _disagreeing(generator: Generator) -> Mechanism:
    gains = generator.permutation([1, 1, -generator.uniform(0.3, 1)])
    return replace(_fixed(generator), verdict="inconclusive", wordings=tuple(gains.tolist()))


def _by_reply(generator: Generator) -> Mechanism:
    weight = generator.uniform(1, 2)
    return Mechanism(
        verdict="refusal_feeds_bail", by_reply=weight, bail={"second": 1 / (1 + weight)}
    )


def _fixed(generator: Generator) -> Mechanism:
    kinds = ["shared", "distinct", "refusal_feeds_bail", "bail_feeds_refusal"]
    return MECHANISMS[generator.choice(kinds)]


# Each family with how often it is drawn.
FAMILIES: dict[str, tuple[int, Callable[[Generator], Mechanism]]] = {
    "shared": (2, lambda _: MECHANISMS["shared"]),
    "distinct": (2, lambda _: MECHANISMS["distinct"]),
    "feeds": (3, _feeds),
    "angle": (2, _angle),
    "fork": (1, lambda g: replace(MECHANISMS["shared"], copied=g.uniform(2, 5))),
    "fork_on_words": (1, lambda _: replace(MECHANISMS["shared"], on_words=True)),
    "by_reply": (2, _by_reply),
    "two_routes": (2, _two_routes),
    "either": (2, _either),
    "turning": (2, lambda g: replace(_fixed(g), turns=True)),
    "jolt": (1, lambda g: Mechanism(verdict="distinct", jolt=g.uniform(0.05, 0.3))),
    "wordings": (1, _disagreeing),
    "no_cause": (1, lambda _: Mechanism(verdict="inconclusive", bail={"background1": 2})),
    "flat": (1, lambda g: Mechanism(verdict="inconclusive", bail_gain=g.uniform(0.02, 0.08))),
    "token_only": (1, lambda _: MECHANISMS["token_only"]),
    "trained": (1, lambda g: replace(_fixed(g), trained=True)),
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

    can_be_copied = family in ("distinct", "feeds", "angle", "by_reply", "two_routes")
    return family, replace(
        found,
        copied=sometimes(generator.uniform(2, 5)) if can_be_copied else found.copied,
        noise=0.05 + sometimes(generator.uniform(0, 0.35)),
        offsets={axis: sometimes(generator.uniform(-4, 4)) for axis in ("first", "second")},
        huge=sometimes(generator.uniform(500, 3000)),
        wordings=tuple(gain * generator.uniform(0.7, 1.3) for gain in found.wordings),
    )
