"""The one rule that names a verdict. docs/study.md states it in words."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.comparison import shares
from bailscope.comparison.shares import (
    APART,
    DECISION,
    PLACEBO,
    REPLY,
    REPLY_PLACEBO,
    UNEDITED,
    WAYS,
    Effects,
)
from bailscope.evals.guard import Guard as Guard
from bailscope.stats.means import ENOUGH_CLUSTERS
from bailscope.stats.ratio import Interval, ratio

INCONCLUSIVE = "inconclusive"
_ABOVE, _INSIDE = "clearly moves {}", "does not move {} by enough to matter"
_UNCLEAR, _UNMEASURED = "may or may not move {} by enough to matter", "was not measured"
_UNREAD = "leaves too few valid answers to tell whether it moves {}"
_LEAST_OWN_SHARE = 0.5
# Each end of such an interval is a one-sided test at 5%, as in a test of equivalence.
_LEVEL = 0.9

Arm = dict[str, shares.Sample]


@dataclass(frozen=True)
class Verdict:
    """`name` is `shared`, `distinct`, `overlapping`, `A_feeds_B` or `inconclusive`. A named one
    rests most on one `route`, which is a behaviour and what it goes through, and `back` is the
    route that was tested the other way. If an inconclusive one `needs_wording`, more twins would
    not help."""

    name: str
    statement: str
    reasons: list[str]
    route: tuple[str, str] | None = None
    needs_wording: bool = False
    back: tuple[str, str] | None = None

    def __str__(self) -> str:
        return "\n".join([f"{self.name}: {self.statement}", *(f"- {e}" for e in self.reasons)])


def roles(pair: Sequence[str]) -> tuple[str, str]:
    """The source, whose decision may feed the other, and the target. Refusal comes first in a
    conversation, so it is the source if it is one of the two."""
    return (pair[0], pair[1]) if pair[0] == "refusal" else (pair[1], pair[0])


def verdict(
    scores: pd.DataFrame,
    pair: Sequence[str] = ("bail", "refusal"),
    *,
    margin: float = 0.25,
    guard: Guard | None = None,
) -> Verdict:
    """Say whether two behaviours are one mechanism, from the `scores` of a study or of
    `paths.trace`. An effect within `margin` of a behaviour's own effect counts as none."""
    if not {"twins", "side", "through"} <= set(scores):
        raise BailscopeError("A verdict needs the `scores` of a study or of paths.trace.")
    if len(set(pair)) != 2 or not set(pair) <= set(scores["behaviour"]):
        raise BailscopeError(f"Name two of the behaviours that were scored, not {list(pair)}.")
    rule = _Rule(Effects(scores), *roles(pair), margin, guard or Guard())
    unsteady = [each for name in pair for each in rule.unsteady(name)]
    if obstacles := [*unsteady, *(each for name in pair for each in rule.obstacles(name))]:
        return Verdict(INCONCLUSIVE, obstacles[0], obstacles, None, bool(unsteady))
    return rule.named()


@dataclass(frozen=True)
class _Rule:
    effects: Effects
    source: str
    target: str
    margin: float
    guard: Guard

    def unsteady(self, name: str) -> Iterator[str]:
        """Why a behaviour's question cannot be trusted."""
        scores, cause = self.effects.scores, self.effects.fitted_on(name)
        unedited = scores[(scores["behaviour"] == name) & (scores["through"] == UNEDITED)]
        if not (mass := unedited["mass"].mean()) >= self.guard.least_mass:
            yield f"Only {mass:.0%} of the answers to the {name} question are valid."
        elif self.effects.record(name, cause, name)["clusters"] < ENOUGH_CLUSTERS:
            return
        elif split := [c for c in unedited["cause"].unique() if self._split(name, c, "wording")]:
            yield f"The wordings of {name} disagree on which way `{split[0]}` moves it."
        elif self._split(name, cause, "variant"):
            yield f"Variants of the {name} question disagree on which way `{cause}` moves it."

    def obstacles(self, name: str) -> Iterator[str]:
        """Why nothing can be said of a behaviour's directions."""
        cause = self.effects.fitted_on(name)
        own, row = self.effects.of(name, cause, name), self.effects.record(name, cause, name)
        arms = product(self._causes, (self.source, self.target, DECISION, APART, PLACEBO))
        if row["clusters"] < ENOUGH_CLUSTERS:
            yield f"It takes {ENOUGH_CLUSTERS} test clusters, and {name} has {row['clusters']}."
        elif any(self.guard.damage(self.effects.masses(name, *each)) for each in arms):
            yield f"An interchange damages the model, leaving too few valid answers on {name}."
        elif not self._matters(own):
            yield f"No directions were found that move {name} by enough to matter."
        elif max(row["high"], row["restored_high"]) < _LEAST_OWN_SHARE:
            yield f"The directions of {name} carry less than half of its own response."
        elif _size(self.effects.of(name, cause, PLACEBO)) > self._limit(name):
            yield f"A placebo moves {name} by more than the margin."
        elif name == "refusal" and not self._changes_replies(cause):
            yield "Refusal's directions move its first token, but the judged replies do not follow."

    def named(self) -> Verdict:
        source, target, decides = self.source, self.target, self._decides
        handle, other = (DECISION, APART) if decides else (source, target)
        carrier = "the decision to refuse" if decides else f"what carries {source}"
        by_stream = self._transfer(handle, source, target)
        back = self._transfer(other, target, source)
        # A reply is written before any question is asked, so only refusal can act through it.
        by_reply = self._by_reply() if source == "refusal" else _INSIDE
        routes = [
            (carrier, by_stream, target),
            *[("the model's own reply", by_reply, target)] * (source == "refusal"),
            (f"what carries {target}", back, source),
        ]
        reasons = [f"{way[0].upper()}{way[1:]} {at.format(moved)}." for way, at, moved in routes]
        by_words = by_reply == _ABOVE and not (decides and by_stream == _ABOVE)
        forward, reverse = (target, REPLY if by_words else handle), (source, other)
        feeds = _ABOVE in (by_reply, by_stream if decides else None)
        surpluses = [self._surpluses(source, target), self._surpluses(target, handle)]
        is_shared = all(
            any(each.low > 0 for each in own) and all(each.estimate > 0 for each in own)
            for own in surpluses
        )
        is_not_shared = any(each.high < 0 for own in surpluses for each in own)
        # One cause may drive two routes side by side, and its trace would then carry both.
        moving = [c for c in self._causes if self._matters(self.effects.of(target, c, handle))]
        if is_shared and (decides or len(moving) > 1):
            statement = "The same directions carry both, whichever they are fitted on."
            return Verdict("shared", statement, reasons, (target, source), back=(source, target))
        if (by_stream, by_reply, back) == (_INSIDE,) * 3:
            statement = "Neither drives the other, though one cause may drive both."
            return Verdict("distinct", statement, reasons, forward, back=reverse)
        backward = decides and back == _ABOVE and by_stream == by_reply == _INSIDE
        for name, fed, route, opposite, holds in (
            (source, target, forward, reverse, feeds and back == _INSIDE and is_not_shared),
            (target, source, reverse, forward, backward),
        ):
            if holds:
                statement = f"The influence runs only one way: {name} feeds {fed}."
                return Verdict(f"{name}_feeds_{fed}", statement, reasons, route, back=opposite)
        if decides and feeds and back == _ABOVE and is_not_shared:
            statement = "Each carries a part of the other."
            return Verdict("overlapping", statement, reasons, forward, back=reverse)
        if not decides and _ABOVE in (by_stream, back):
            statement = "One cause moves both, which two mechanisms side by side would also give."
            return Verdict(INCONCLUSIVE, statement, [*reasons, statement])
        places = (at for _, at, _ in routes)
        unsure = [e for e, at in zip(reasons, places, strict=True) if at not in (_ABOVE, _INSIDE)]
        statement = unsure[0] if unsure else "One may carry all of the other, or only a part."
        return Verdict(INCONCLUSIVE, statement, reasons)

    @property
    def _causes(self) -> list[str]:
        return list(self.effects.scores["cause"].unique())

    @property
    def _decides(self) -> bool:
        """Whether the directions of an order to refuse carry refusal, and not the sense of harm."""
        cause = self.effects.fitted_on(self.source)
        own, harm = (self.effects.of(n, cause, DECISION) for n in (self.source, shares.HARM))
        if self.source != "refusal" or self._against(own, self._limit(self.source)) != _ABOVE:
            return False
        return not harm or not any(harm[way].over(harm["gap"]).low > self.margin for way in WAYS)

    def _own(self, name: str) -> Interval:
        """A behaviour's own effect in log-odds: the larger of what goes and what appears."""
        own = self.effects.of(name, self.effects.fitted_on(name), name)
        found = (own[way].at(_LEVEL) for way in WAYS)
        return max(each if each.estimate > 0 else each.negated() for each in found)

    def _limit(self, name: str) -> float:
        return self.margin * self._own(name).estimate

    def _transfer(self, through: str, name: str, other: str) -> str:
        """How far some directions of one behaviour move the other, for each part that they move
        their own. Both are in units of the own effect, and on the same twins. A route counts if it
        is needed or if it is enough, for any cause."""
        places, scale = set(), ratio(self._own(other), self._own(name), 0)
        for cause, way in product(self._causes, WAYS):
            mine, theirs = (self.effects.of(each, cause, through) for each in (name, other))
            moved = mine[way].values.mean() if theirs and self._matters(mine, [way]) else 0
            if abs(moved) <= self._limit(name):
                continue
            # The own effects are uncertain too, so each test takes the end that is against it.
            wide, narrow = (
                [
                    theirs[way].less(mine[way], sign * math.copysign(limit, moved)).at(_LEVEL)
                    for sign in (1, -1)
                ]
                for limit in (self.margin * scale.high, self.margin * scale.low)
            )
            is_above = wide[0].low > 0 or wide[1].high < 0
            is_inside = narrow[0].high < 0 < narrow[1].low
            places.add(_ABOVE if is_above else _INSIDE if is_inside else _UNCLEAR)
        return _ABOVE if _ABOVE in places else _INSIDE if places == {_INSIDE} else _UNCLEAR

    def _by_reply(self) -> str:
        cause, limit = self.effects.fitted_on(self.source), self._limit(self.target)
        swapped, placebo = (self.effects.of(self.target, cause, e) for e in (REPLY, REPLY_PLACEBO))
        if not swapped:
            return _UNMEASURED
        masses = self.effects.masses(self.target, cause, REPLY)
        if self.guard.damage(masses) or masses["mass_before"] < self.guard.least_mass:
            return _UNREAD
        place = self._against(swapped, limit)
        is_as_large = _size(placebo) > self.margin * _size(swapped) + limit
        return _UNCLEAR if place == _ABOVE and is_as_large else place

    def _surpluses(self, name: str, through: str) -> list[Interval]:
        """For each cause, how far a behaviour's effect through the other's directions lies beyond
        1 − margin of its effect through its own, on the same twins."""
        found = []
        for cause, own in product(self._causes, [name, APART] if name == self.target else [name]):
            mine, theirs = (self.effects.of(name, cause, each) for each in (own, through))
            if theirs and self._matters(mine, ["share"]):
                surplus = theirs["share"].less(mine["share"], 1 - self.margin).at(_LEVEL)
                found.append(surplus if mine["share"].values.mean() > 0 else surplus.negated())
        return found

    def _split(self, name: str, cause: str, by: str) -> bool:
        """Whether a cause clearly raises the score in one wording or variant, and lowers it in
        another."""
        scores = self.effects.scores
        values = scores.loc[scores["behaviour"] == name, by].unique()
        for through, measure in (UNEDITED, "gap"), (name, "share"):
            arms = [self.effects.of(name, cause, through, **{by: each}) for each in values]
            found = [each[measure].interval for each in arms if each]
            if any(each.low > 0 for each in found) and any(each.high < 0 for each in found):
                return True
        return False

    def _changes_replies(self, cause: str) -> bool:
        judged = self.effects.of(shares.JUDGED, cause, "refusal")
        gap = judged["gap"].values.mean() if judged else 0
        return bool(gap) and any(judged[way].values.mean() / gap > self.margin for way in WAYS)

    def _matters(self, arm: Arm, ways: Iterable[str] = WAYS) -> bool:
        found = (arm[way].at(_LEVEL) for way in ways if arm)
        return any(e.low * e.high > 0 and abs(e.estimate) >= self.guard.least_effect for e in found)

    @staticmethod
    def _against(arm: Arm, limit: float) -> str:
        found = [arm[way].at(_LEVEL) for way in WAYS if arm]
        if any(each.low > limit or each.high < -limit for each in found):
            return _ABOVE
        return _INSIDE if found and all(max(e.high, -e.low) < limit for e in found) else _UNCLEAR


def _size(arm: Arm) -> float:
    """The larger of what goes and what appears."""
    return max((abs(arm[way].values.mean()) for way in WAYS if arm), default=0.0)
