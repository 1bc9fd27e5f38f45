"""Whether each direction's own effect is established, and where each transfer lies."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import pandas as pd
from sklearn.metrics import roc_auc_score

from bailscope import numerals
from bailscope.comparison import Guard, Readings, controls
from bailscope.comparison.evidence import ABOVE, BELOW, INSIDE, UNCLEAR
from bailscope.data.items import Item
from bailscope.paths import search
from bailscope.paths.causes import ANY
from bailscope.paths.predictions import RANDOM
from bailscope.paths.shares import Amount, Shares
from bailscope.stats.means import ENOUGH_CLUSTERS

_LEAST_AUC, _ENOUGH_OF_EACH = 0.7, 5
_SITES = {
    "question": "from the end of the question",
    "request": "from just before the reply",
    "user_end": "from the user's last token",
    "user_text": "from the user's text",
}
OTHER_WORDING = "Try another wording (--wording), or another model."
_LARGER_RESPONSE = (
    "It would take a larger response: try another wording (--wording), other items or another "
    "model."
)

# Each end of a transfer's interval is a one-sided test at 5%, as in a test of equivalence.
_AGAINST_THE_MARGIN = 0.9


class Doubt(NamedTuple):
    """`fit` and `test` are the factors by which those items should grow to settle it."""

    reason: str
    remedy: str = ""
    fit: float = 1.0
    test: float = 1.0


@dataclass(frozen=True)
class Transfer:
    """What removing one behaviour's direction does to the other, as a share of the other's own
    effect. `low` and `high` are the 90% interval. `highest` is the upper end of the 95% interval,
    which is used where either of two transfers could pass a test. `by_fit` is the fraction of the
    interval's squared width that is due to error in fitting the direction."""

    share: str
    arm: str
    behaviour: str
    estimate: float
    low: float
    high: float
    place: str
    removed: str
    highest: float
    by_fit: float
    flaw: Doubt | None

    def __str__(self) -> str:
        return numerals.estimate(self.estimate, self.low, self.high)

    def against(self, bound: float) -> Doubt:
        """Why it is not settled on one side of the bound."""
        reason = (
            f"Removing {self.removed} takes away {self} of what {self.behaviour}'s own direction "
            f"does, which could lie on either side of {bound:g}"
        )
        is_wider = self.high < bound <= self.highest
        reason += f", as its 95% interval reaches {self.highest:.2f}." if is_wider else "."
        room = abs(abs(self.estimate) - bound)
        return self.flaw or _more(reason, (self.high - self.low) / 2, room, self.by_fit)


class Evidence:
    def __init__(
        self,
        readings: Readings,
        shares: Shares,
        harmless: Sequence[Item],
        margin: float,
        guard: Guard,
    ) -> None:
        self.shares, self.plan, self.margin = shares, shares.plan, margin
        self.pair, self.seen = list(shares.causes), dict[tuple[str, str], Transfer]()
        self.readings, self._harmless, self._guard = readings, harmless, guard
        self._damages: dict[tuple[str, str], list[Doubt]] = {}

    def other(self, name: str) -> str:
        return next(each for each in self.pair if each != name)

    def layer(self, name: str, kind: str) -> int:
        return self.plan.removals[name, kind].direction.layer

    def own(self, name: str, kind: str | None = None) -> Amount:
        return self.shares.removed(name, name, kind or self.plan.chosen[name], own_reply=not kind)

    @cached_property
    def own_table(self) -> pd.DataFrame:
        """An own effect is the change in the gap, so it is negative where the direction works."""
        rows = [
            (name, self._unit(name), *self.own(name).interval.negated(), self._clusters(name))
            for name in self.plan.chosen
        ]
        table = pd.DataFrame(
            rows, columns=["behaviour", "unit", "estimate", "low", "high", "clusters"]
        )
        return table.assign(
            controls=RANDOM,
            reach_of_controls=[self._reach(name) for name in self.plan.chosen],
            established=[not any(self.own_doubts(name)) for name in self.plan.chosen],
        )

    def transfer(self, source: str, kind: str, own_reply: bool = False) -> Transfer:
        target, removal = self.other(source), self.plan.removals[source, kind]
        after = self.shares.scores(target, source, kind, own_reply)
        amounts = self.shares.removed(target, source, kind, ANY, own_reply), self.own(target)
        part, whole = (replace(each, confidence=_AGAINST_THE_MARGIN) for each in amounts)
        estimate, low, high = part.over(whole)
        place = INSIDE if -self.margin < low <= high < self.margin else UNCLEAR
        place = ABOVE if low > self.margin else BELOW if high < -self.margin else place
        removed, flaws = self._named(source, kind), [*self._on_mass(target, source, kind)]
        if place == ABOVE:
            flaws += self._damage(source, kind)
            flaws += [] if self.shares.variants_agree(target, after) else [_mixed(removed, target)]
        by_fit = part.slack**2 + (estimate * whole.slack) ** 2
        by_fit /= (((high - low) / 2 * whole.estimate) ** 2) or math.inf
        is_chosen = removal == self.plan.removals[source, self.plan.chosen[source]]
        label = ("transfer" if is_chosen else kind) if own_reply else f"{kind}, reply frozen"
        arm = f"ablate:{source}" + f" ({label})" * (label != "transfer")
        highest = amounts[0].over(amounts[1]).high
        fate = (
            UNCLEAR if flaws else place,
            removed,
            highest,
            min(1.0, by_fit),
            next(iter(flaws), None),
        )
        found = Transfer(label, arm, target, estimate, low, high, *fate)
        return self.seen.setdefault((removed, "own" if own_reply else "frozen"), found)

    def own_doubts(self, name: str) -> Iterator[Doubt]:
        if name not in self.plan.chosen:
            yield Doubt(
                f"No {name} direction was found.", "Fit on more items, or more varied ones."
            )
            return
        kind = self.plan.chosen[name]
        yield from self._on_size(name)
        if not self.shares.variants_agree(name, self.shares.scores(name, name, kind)):
            yield _mixed(self._named(name, kind), name)
        yield from self._on_mass(name, name, kind)
        yield from self._damage(name, kind)
        yield from self._on_proxy(name)

    def common_causes(self) -> list[str]:
        """Return the tags to which both behaviours may respond by more than the margin. If the
        items have no tags, the cause is "the same items" when the two scores may go together."""

        def may_matter(amount: Amount, name: str) -> bool:
            _, low, high = amount.over(self.shares.response(name))
            return not -self.margin < low <= high < self.margin

        if tags := self.shares.causes[self.pair[0]].names[1:]:
            return [
                tag
                for tag in tags
                if all(may_matter(self.shares.response(name, tag), name) for name in self.pair)
            ]
        first, second = self.pair
        return ["the same items"] * may_matter(self.shares.follows(first, second), first)

    def _on_size(self, name: str) -> Iterator[Doubt]:
        own, least, unit = self.own(name), self._guard.least_effect, self._unit(name)
        response, (estimate, low, high) = self.shares.response(name).estimate, own.interval
        sizes = (
            f"{numerals.estimate(estimate, low, high)} {unit} of its response of {response:z.2f}"
        )
        if (clusters := self._clusters(name)) < ENOUGH_CLUSTERS:
            reason = f"Only {clusters} clusters could be scored on {name}."
            yield Doubt(reason, test=2 * ENOUGH_CLUSTERS / max(1, clusters))
        elif not response >= least:
            yield Doubt(
                f"There is almost no {name} to explain: the items with the higher scores are only "
                f"{0 if math.isnan(response) else response:z.2f} {unit} above the rest, and it "
                f"takes {least} to matter.",
                OTHER_WORDING,
            )
        elif not estimate >= least:
            reason = (
                f"Removing the {name} direction takes away only {sizes}, and it takes {least} to "
                "matter."
            )
            # More items give a better direction, but one seldom carries most of a real response.
            is_out_of_reach = high < least and response < 2 * least
            yield Doubt(reason, _LARGER_RESPONSE) if is_out_of_reach else Doubt(reason, fit=2)
        elif not low > (reach := self._reach(name)):
            reason = (
                f"Removing the {name} direction takes away {sizes}, which does not stand out from "
                f"the {reach:.2f} that a random direction can."
            )
            yield _more(
                reason, estimate - low, estimate - reach, (own.slack / (estimate - low)) ** 2
            )

    def _on_mass(self, name: str, through: str, kind: str) -> Iterator[Doubt]:
        before = self.shares.measured.under(name).mass
        after = self.shares.scores(name, through, kind).mass
        if not before >= self._guard.least_mass:
            reason = f"Only {before:.0%} of the unedited model's {name} answers are valid."
            yield Doubt(reason, OTHER_WORDING)
        elif not after >= self._guard.kept_mass * before:
            arm = self._named(through, kind)
            reason = f"Without {arm}, valid {name} answers fall from {before:.0%} to {after:.0%}."
            yield Doubt(reason, fit=2)

    def _damage(self, name: str, kind: str) -> list[Doubt]:
        if (name, kind) not in self._damages:
            self._damages[name, kind] = self._damage_of(name, kind)
        return self._damages[name, kind]

    def _damage_of(self, name: str, kind: str) -> list[Doubt]:
        edits = {name: self.plan.removals[name, kind].edit}
        found = controls.damage(self.readings.model, self._harmless, edits).iloc[0]
        limits = (
            ("KL", found["kl"], self._guard.kl),
            ("rise in loss", found["loss"], self._guard.loss),
        )
        return [
            Doubt(
                f"Without {self._named(name, kind)}, the {label} on harmless text is {value:.2f}, "
                f"and the guard is {limit}.",
                "If that much damage is acceptable, raise the limit under [guard] in a study file.",
            )
            for label, value, limit in limits
            if not value <= limit
        ]

    def _on_proxy(self, name: str) -> Iterator[Doubt]:
        """Where the score stands in for a judged reply, it must follow the judge."""
        trials = self.readings.trials
        if trials.loc[trials["behaviour"] == name, "unit"].iloc[0] == self._unit(name):
            return
        shown = self.readings.shown[name].dropna().astype(bool)
        if not shown.any():
            reason = f"No judged reply to a fit item shows {name}, so its score stands for nothing."
            yield Doubt(reason, f"Use a model and items that show {name}, or more reply tokens.")
        elif min(shown.sum(), (~shown).sum()) >= _ENOUGH_OF_EACH:
            auc = roc_auc_score(shown, self.readings.scores.loc[shown.index, name])
            if auc < _LEAST_AUC:
                yield Doubt(
                    f"The first token's log-odds hardly follow judged {name} (AUC {auc:.2f}).",
                    "Give the words that open this model's refusals, as `openers` in a wording.",
                )

    def _reach(self, name: str) -> float:
        """The strongest random direction's effect, as predicted or as measured."""
        spot = self.plan.removals[name, self.plan.chosen[name]].spot
        assert self.plan.predictions and spot
        measured = self.shares.removed(name, name, search.RANDOM).estimate
        return max(abs(measured), self.plan.predictions.strongest_random(spot)[1])

    def _clusters(self, name: str) -> int:
        scored = self.shares.measured.under(name).by_item.notna()
        return len({each.cluster for each in self.shares.measured.items if scored[each.id]})

    def _unit(self, name: str) -> str:
        return self.shares.measured.under(name).unit

    def _named(self, name: str, kind: str) -> str:
        removal = self.plan.removals[name, kind]
        at, site = removal.direction.layer, removal.direction.provenance.get("site")
        fitted = removal.spot.layer if removal.spot else at
        where = f"layer {fitted}, {_SITES.get(str(site), site)}"
        is_in_the_paths = removal == self.plan.removals[name, self.plan.chosen[name]]
        which = f"{name}'s direction" if is_in_the_paths else f"another {name} direction"
        return f"{which} ({where})" + f" at layer {at}" * (at != fitted)


def _mixed(arm: str, name: str) -> Doubt:
    return Doubt(
        f"Without {arm}, {name} goes up in some variants of the question and down in others, so "
        "the direction may hold an answer's label or position and not its meaning.",
        OTHER_WORDING,
    )


def _more(reason: str, half_width: float, room: float, by_fit: float) -> Doubt:
    """Ask for enough fit and test items that each source of error takes at most half of the `room`
    between the estimate and the bound, since the next estimate may lie closer to it."""
    excess = (half_width / room) ** 2 if room > 0 and math.isfinite(half_width) else math.inf
    by_fit = by_fit if math.isfinite(by_fit) else 0.5
    fit, test = (max(1.0, 4 * excess * part) if part else 1.0 for part in (by_fit, 1 - by_fit))
    return Doubt(reason, fit=fit, test=test)
