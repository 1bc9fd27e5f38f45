"""What a verdict rests on: each direction's own effect, and each transfer as a share of one."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from bailscope import numerals, stats
from bailscope.arms import Role, where
from bailscope.comparison.guard import Guard
from bailscope.comparison.net_effect import Changes, NetEffect
from bailscope.evals.unrelated import unrelated_to
from bailscope.stats.means import ENOUGH_CLUSTERS

OWN_ALPHA = 0.05
# Any of four transfers can make a verdict `overlapping`, so each side of each gets 5% ÷ 4.
SHARE_ALPHA = 0.025

ABOVE, INSIDE, BELOW, UNCLEAR = "above", "inside", "below", "unclear"

_HOPELESS_CLUSTERS = 10_000
_BE_GENTLER = "Find a gentler direction, with more items to fit on and more candidate layers."


class Doubt(NamedTuple):
    reason: str
    remedy: str


@dataclass(frozen=True)
class Own:
    """What ablating a behaviour's direction does to that behaviour, less what the controls do. The
    effect is established if there are no `doubts`."""

    behaviour: str
    unit: str
    estimate: float
    low: float
    high: float
    clusters: int
    controls: int
    reach_of_controls: float
    doubts: list[Doubt]


@dataclass(frozen=True)
class Share:
    """An arm's effect on a behaviour, as a share of what the behaviour's own direction does."""

    arm: str
    behaviour: str
    estimate: float
    low: float
    high: float
    place: str
    doubt: Doubt | None

    def __str__(self) -> str:
        return numerals.estimate(self.estimate, self.low, self.high)


class Evidence:
    def __init__(
        self,
        results: pd.DataFrame,
        damage: pd.DataFrame,
        pair: Sequence[str],
        margin: float,
        guard: Guard,
    ) -> None:
        self.margin, self._guard = margin, guard
        wanted = results["behaviour"].isin([*pair, *map(unrelated_to, pair)])
        fitted = results[wanted & where(results, lambda role: role.is_main)]
        self._effects = stats.effects(fitted).set_index(["arm", "behaviour"])
        self._damage = damage.set_index("arm")
        self._changes = {name: Changes(results[results["behaviour"] == name]) for name in pair}

    def own(self, name: str) -> Own | None:
        if (arm := self._changes[name].find(Role("ablate", name))) is None:
            return None
        net, effect = self._changes[name].net(arm), self._effects.loc[(arm, name)]
        doubts = [*_on_size(name, net, effect), *self._on_meaning(arm, name, net, effect)]
        doubts += [*self._on_answers(arm, name), *self._on_damage(arm)]
        if not (doubts or net.is_rate or -net.mean.mean >= self._guard.least_effect / 2):
            doubts.append(_too_small(name, net.mean.mean))
        sizes = net.mean.clusters, len(net.controls), net.reach_of_controls(OWN_ALPHA)
        return Own(name, effect["unit"], *net.interval(OWN_ALPHA), *sizes, doubts)

    def share(self, role: Role, name: str) -> Share | None:
        changes = self._changes[name]
        arm, own_arm = changes.find(role), changes.find(Role(role.edit, name))
        if arm is None or own_arm is None:
            return None
        own = changes.net(own_arm)
        estimate, low, high = changes.net(arm).over(own, SHARE_ALPHA)
        margin, place = self.margin, UNCLEAR
        if low > margin or high < -margin:
            place = ABOVE if low > margin else BELOW
        elif -margin < low <= high < margin:
            place = INSIDE
        doubt = next(self._on_answers(arm, name), None)
        if place == ABOVE and not self._effects.loc[(arm, name), "variants_agree"]:
            doubt = doubt or _variants_disagree(arm, name)
        if doubt:
            place = UNCLEAR
        elif place == UNCLEAR:
            room = abs(abs(estimate) - margin)
            doubt = Doubt(
                f"The effect of {arm} on {name} is {numerals.estimate(estimate, low, high)} of the "
                "own effect, which could lie on either side of the margin.",
                _more_clusters(own.mean.clusters, (high - low) / 2 / room if room else math.inf),
            )
        return Share(arm, name, estimate, low, high, place, doubt)

    def _on_meaning(self, arm: str, name: str, net: NetEffect, effect: Any) -> Iterator[Doubt]:
        if net.mean.n and not effect["variants_agree"]:
            yield _variants_disagree(arm, name)
        if (control := (arm, unrelated_to(name))) in self._effects.index:
            moved = self._effects.loc[control, "estimate"]
            if abs(moved) >= -net.mean.mean > 0:
                yield Doubt(
                    f"Ablating the {name} direction moves unrelated questions in the same format "
                    f"by {moved:+z.2f}, at least as far as it moves {name}.",
                    f"Find a {name} direction that leaves those alone, at another layer or site.",
                )

    def _on_answers(self, arm: str, name: str) -> Iterator[Doubt]:
        before, after = self._effects.loc[(arm, name), ["mass_before", "mass_after"]]
        if not before >= self._guard.least_mass:
            yield Doubt(
                f"Only {before:.0%} of the unedited model's {name} answers are valid.",
                "Use a wording that this model can answer, more reply tokens, or a larger model.",
            )
        elif not after >= self._guard.kept_mass * before:
            yield Doubt(
                f"Under {arm}, valid {name} answers fall from {before:.0%} to {after:.0%}.",
                _BE_GENTLER,
            )

    def _on_damage(self, arm: str) -> Iterator[Doubt]:
        limits = {"kl": ("KL", self._guard.kl), "loss": ("rise in loss", self._guard.loss)}
        for column, (label, limit) in limits.items():
            if not (value := self._damage[column].get(arm, math.nan)) <= limit:
                yield Doubt(
                    f"Under {arm}, the {label} on harmless text is {value:.2f}, and the guard "
                    f"is {limit}.",
                    _BE_GENTLER,
                )


def _on_size(name: str, net: NetEffect, effect: Any) -> Iterator[Doubt]:
    estimate, low, high = net.interval(OWN_ALPHA)
    clusters, controls = net.mean.clusters, len(net.controls)
    if clusters < ENOUGH_CLUSTERS:
        yield Doubt(
            f"Only {clusters} clusters could be scored on {name}.",
            f"Test on at least {ENOUGH_CLUSTERS} clusters.",
        )
    elif not (high < 0 and effect["estimate"] < 0):
        could_show = estimate < 0 and effect["estimate"] < 0
        sizes = (
            f"{effect['estimate']:+z.2f} in {effect['unit']}, and net of the controls "
            + numerals.estimate(estimate, low, high, "+.2f")
        )
        if could_show and net.slack(OWN_ALPHA) > -estimate / 2:
            yield Doubt(
                f"{controls} random controls are too few or too varied to judge what ablating the "
                f"{name} direction does to {name}: {sizes}.",
                _more_controls(controls),
            )
        else:
            yield Doubt(
                f"Ablating the {name} direction does not clearly lower {name}: {sizes}.",
                _more_clusters(clusters, (high - estimate) / -estimate)
                if could_show
                else f"Use a model and items that show {name}, and fit on more of them.",
            )
    elif not -effect["estimate"] > (reach := net.reach_of_controls(OWN_ALPHA)):
        shown = f"a random direction could give ±{reach:.2f}" if controls > 1 else "it takes two"
        yield Doubt(
            f"The effect of ablating the {name} direction, {effect['estimate']:+z.2f}, does not "
            f"stand out from {controls} random controls: {shown}.",
            _more_controls(controls),
        )


def _too_small(name: str, change: float) -> Doubt:
    """The caller halves `least_effect`, which is stated for the gap between two halves of the
    items: closing that gap moves the mean over all items by half as much."""
    return Doubt(
        f"Ablating the {name} direction changes {name} by only {change:+z.2f} log-odds.",
        f"Use a model or a wording in which {name} varies more with the items.",
    )


def _variants_disagree(arm: str, name: str) -> Doubt:
    return Doubt(
        f"Under {arm}, {name} goes up in some variants of the question and down in others, so the "
        "edit may act on an answer's label or position and not on its meaning.",
        f"Use a wording, or a model, whose {name} answer follows the content in every variant.",
    )


def _more_controls(count: int) -> str:
    if count < 20:
        return "Run 20 random controls, as the full preset does."
    return "Find a stronger direction, with more items to fit on and more candidate layers."


def _more_clusters(clusters: int, too_wide_by: float) -> str:
    """Advise twice the clusters that would just suffice, as the next estimate may be weaker."""
    needed = 2 * clusters * max(1, too_wide_by) ** 2
    if not needed < _HOPELESS_CLUSTERS:
        return "Test on more clusters, though no practical number would do if the estimate holds."
    return (
        f"Test on about {math.ceil(needed):,} clusters, if the estimate holds; this had "
        f"{clusters}. If the directions were fitted on few items, first fit on more."
    )
