"""Which interchanges the test twins get, and running them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bailscope.comparison.paths.fitting import Fit, layers_of
from bailscope.comparison.paths.questions import Ask, Questions
from bailscope.comparison.rule import roles
from bailscope.comparison.shares import APART, DECISION, HARM, PLACEBO, REFITS, UNEDITED
from bailscope.data.twins import Twins
from bailscope.models.side_by_side import Dealt
from bailscope.steering import Chain, Edit, Interchange

# These few get the least work and run first, so that there is soon a first table.
QUICK_TWINS = 4

_QUICK, _DEEP, _SIDE = range(3)
_TWINS_AT_ONCE = 16
_TWINS_FOR_A_REFIT = 4
_SPARE_TWINS = 2


class Arm(NamedTuple):
    """An interchange `through` some directions. For a `profile`, it is cut down to some `layers`
    or a `place`, or widened to a `rank`."""

    through: str
    refit: int = -1
    profile: str = ""
    layers: range | None = None
    place: str = "all"
    rank: int = 1

    @property
    def columns(self) -> dict[str, Any]:
        parts = {"place": f"the {self.place}", "rank": f"rank {self.rank}"}
        if self.layers:
            parts["depth"] = f"layers {self.layers[0]} to {self.layers[-1]}"
        about = {"through": self.through, "refit": self.refit, "profile": self.profile}
        return about | {"part": parts.get(self.profile, "")}


@dataclass(frozen=True)
class Design:
    """Every pair of twins gets the interchanges between the two compared behaviours. All but the
    last few get those that the verdict needs, and their refits. The first `side` pairs
    get the rest as well: other behaviours, and profiles. A cause has only those unless it is one
    of the compared behaviours' own `causes`, of which the source's is first. A behaviour is edited
    only under the causes that `moves` names for it. At least `least_replying` pairs get replies."""

    questions: Questions
    pair: Sequence[str]
    causes: Sequence[str]
    moves: Callable[[str, str], bool]
    side: int
    bands: int
    ranks: Sequence[int]
    least_replying: int

    def tested(self, cause: str, twins: Sequence[Twins]) -> Sequence[Twins]:
        return twins if cause in self.causes else twins[: self.side]

    def tiers(self, cause: str, twins: Sequence[Twins]) -> list[tuple[int, range]]:
        """The pairs' numbers, from those that get the fewest arms."""
        numbers = range(len(self.tested(cause, twins)))
        cut = max(self.side, len(numbers) - QUICK_TWINS)
        return [
            (_QUICK, numbers[cut:]),
            (_DEEP, numbers[self.side : cut]),
            (_SIDE, numbers[: self.side]),
        ]

    def batches(self, cause: str, twins: Sequence[Twins]) -> Iterator[tuple[int, range]]:
        """The pairs of a batch share a refit and a placebo."""
        for tier, numbers in self.tiers(cause, twins):
            for own in (numbers[start :: self._refits] for start in range(self._refits)):
                for start in range(0, len(own), _TWINS_AT_ONCE):
                    yield tier, own[start : start + _TWINS_AT_ONCE]

    def replying(self, twins: Sequence[Twins]) -> Sequence[Twins]:
        """Those whose replies are written. Some may finish no sentence, so a few are spare."""
        return twins[: max(self.side + _SPARE_TWINS, self.least_replying)]

    def asks(self, cause: str, twins: Twins, number: int, tier: int) -> Iterator[tuple[Arm, Ask]]:
        for arm, name, only in self._arms(cause, number, tier):
            for ask in self.questions.ask(name, twins, number, only):
                yield arm, ask.kept(cause=cause, **arm.columns)

    def _arms(self, cause: str, number: int, tier: int) -> Iterator[tuple[Arm, str, int | None]]:
        """Each with a behaviour, and with the number of a wording unless it is asked in all."""
        is_side, (source, _) = tier == _SIDE, roles(self.pair)
        names = self.questions.names if is_side else list(self.pair)
        for name in names:
            yield Arm(UNEDITED), name, None
            if not self.moves(name, cause):
                continue
            yield Arm(PLACEBO), name, None
            apart = [DECISION] * (source == "refusal") + [APART]
            for through in names + apart * (tier != _QUICK and name in self.pair):
                yield Arm(through), name, None
                if tier != _QUICK:
                    yield Arm(through, number % self._refits), name, number
        if not (is_side and cause == self.causes[0]):
            return
        for through in (UNEDITED, PLACEBO, source, DECISION) if source == "refusal" else ():
            yield Arm(through), HARM, None
        for profile in self._profiles():
            for through in source, PLACEBO:
                yield from ((profile._replace(through=through), name, 0) for name in self.pair)

    @property
    def _refits(self) -> int:
        """With too few pairs for each refit, their noise would swamp its shift."""
        return REFITS if self.side >= REFITS * _TWINS_FOR_A_REFIT else REFITS // 2

    def _profiles(self) -> Iterator[Arm]:
        layers = layers_of(self.questions.model.n_layers)
        for band in np.array_split(layers, min(self.bands, len(layers))):
            yield Arm("", profile="depth", layers=range(band[0], band[-1] + 1))
        yield from (Arm("", profile="place", place=place) for place in ("reply", "question"))
        yield from (Arm("", profile="rank", rank=rank) for rank in self.ranks)


def interchanged(
    fit: Fit, design: Design, cause: str, twins: Sequence[Twins], batch: tuple[int, range]
) -> pd.DataFrame:
    """All the arms of some twins in one call, which runs each unedited twin once."""
    tier, numbers = batch
    asked = [each for number in numbers for each in design.asks(cause, twins[number], number, tier)]
    asked.sort(key=lambda each: (each[1].columns["twins"], each[1].columns["side"]))
    arms = list(dict.fromkeys(arm for arm, _ in asked if arm.through != UNEDITED))
    own = [twins[number] for number in numbers]
    edits = tuple(edit_for(fit, arm, cause, own, numbers[0]) for arm in arms)
    turns = tuple(arms.index(arm) if arm in arms else None for arm, _ in asked)
    return design.questions.scored([ask for _, ask in asked], Dealt(edits, turns))[0]


def edit_for(fit: Fit, arm: Arm, cause: str, twins: Sequence[Twins], draw: int = 0) -> Edit:
    layers = arm.layers or layers_of(fit.questions.model.n_layers)
    every = fit.directions(arm.through, cause, arm.rank, arm.refit, draw)
    used = [each for each in every if each.layer in layers]
    return Interchange(used, twins, place=arm.place) if used else Chain()
