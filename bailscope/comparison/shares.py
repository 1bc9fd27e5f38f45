"""From the scores of an interchange to effects and shares, with their intervals."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from bailscope.stats.ratio import Interval, ratio

# What an arm goes `through`, if not a behaviour's directions.
UNEDITED, PLACEBO, DECISION, APART = "none", "placebo", "decision", "apart"
OWN_REPLY, REPLY, REPLY_PLACEBO = "own_reply", "reply", "reply_placebo"
# What is scored besides the behaviours.
HARM, JUDGED = "harm", "judged_refusal"
WAYS = "share", "restored"
REFITS = 4

# No refit shows an error that all fits of this size have in common, such as a direction that is
# a little off in every one. This much of an effect is allowed for it.
_COMMON_ERROR = 0.01
_ARM, _TRIAL = ["behaviour", "cause", "through", "part"], ["cluster", "twins", "wording", "variant"]
_NO_SHIFTS = pd.DataFrame(columns=["refit", "twins", *WAYS], dtype=float).set_index(
    ["refit", "twins"]
)


@dataclass(frozen=True)
class Sample:
    """A value for each pair of twins, indexed by `cluster` and `twins`. On some pairs it `shifts`
    when the directions are fitted again, and those are indexed by `refit` and `twins`."""

    values: pd.Series
    shifts: pd.Series
    is_fitted: bool = False

    def less(self, other: Sample, times: float) -> Sample:
        values = (self.values - times * other.values).dropna()
        shifts = self.shifts.sub(times * other.shifts, fill_value=0)
        return Sample(values, shifts, self.is_fitted)

    @cached_property
    def clusters(self) -> int:
        return int(self.values.index.get_level_values("cluster").nunique())

    @property
    def interval(self) -> Interval:
        return self.at(0.95)

    def at(self, level: float) -> Interval:
        mean = float(self.values.mean())
        if self.clusters < 2:
            return Interval(mean, -math.inf, math.inf)
        reach = float(stdtrit(self.clusters - 1, (1 + level) / 2)) * math.sqrt(self._variance)
        return Interval(mean, mean - reach, mean + reach)

    def over(self, gap: Sample) -> Interval:
        """Fieller's interval. There is no share of a gap that could be zero."""
        spread = math.sqrt(self._variance * gap._variance) if self.clusters > 1 else 0
        correlation = float(self._errors @ gap._errors) / spread if spread else 0.0
        found = ratio(self.interval, gap.interval, correlation)
        return found if math.isfinite(found.low) else Interval(math.nan, math.nan, math.nan)

    @cached_property
    def _errors(self) -> np.ndarray:
        clusters, _ = pd.factorize(self.values.index.get_level_values("cluster"), sort=True)
        totals = np.bincount(clusters, (values := self.values.to_numpy()) - values.mean())
        return totals / len(self.values) * math.sqrt(len(totals) / (len(totals) - 1))

    @cached_property
    def _variance(self) -> float:
        """Over the test clusters, plus a jackknife over groups of fit clusters. The square of a
        refit's mean shift would also hold the noise of its few pairs. The mean product of the
        shifts of different pairs does not."""
        refits, shifts = self.shifts.index.get_level_values("refit"), self.shifts.to_numpy()
        squares = [
            (own.sum() ** 2 - own @ own) / (len(own) * (len(own) - 1))
            if len(own) > 1
            else own @ own
            for own in (shifts[refits == each] for each in set(refits))
        ]
        refitting = (REFITS - 1) * max(0.0, float(np.mean(squares))) if squares else 0.0
        common = (_COMMON_ERROR * self.values.mean() * self.is_fitted) ** 2
        return float(self._errors @ self._errors + refitting + common)


class Effects:
    """`scores` has a row for each trial of an interchange; docs/files.md lists its columns."""

    def __init__(self, scores: pd.DataFrame) -> None:
        self.scores = scores
        finite = scores[np.isfinite(scores["score"])]
        sides = finite.pivot(index=[*_ARM, *_TRIAL, "refit"], columns="side", values="score")
        mass = finite.groupby([*_ARM, *_TRIAL, "refit"])["mass"].mean()
        pairs = sides.reindex(columns=["having", "lacking"]).dropna().join(mass).reset_index()
        fitted = pairs[pairs["refit"] < 0].drop(columns="refit")
        is_reply = fitted["through"].isin([OWN_REPLY, REPLY, REPLY_PLACEBO])
        fitted = fitted.assign(base=np.where(is_reply, OWN_REPLY, UNEDITED))
        bases = fitted[(fitted["through"] == fitted["base"]) & (fitted["part"] == "")]
        self._arms = _by_arm(fitted, bases, ["behaviour", "cause", "base", *_TRIAL])
        self._refits = _by_arm(pairs[pairs["refit"] >= 0], fitted, [*_ARM, *_TRIAL])
        self.of = cache(self._of)

    def fitted_on(self, behaviour: str) -> str:
        """The cause whose twins gave a behaviour's directions."""
        return str(self.scores.loc[self.scores["behaviour"] == behaviour, "fitted_on"].iloc[0])

    def _of(
        self, behaviour: str, cause: str, through: str, part: str = "", **only: str
    ) -> dict[str, Sample]:
        """The twins' `gap` on the trials of one arm, the part of it that goes (`share`), and the
        part that appears (`restored`), all in log-odds. Empty if the arm was not run."""
        key = behaviour, cause, through, part
        if (rows := _only(self._arms.get(key), only)) is None:
            return {}
        moved = rows.groupby(["cluster", "twins"])[["gap", *WAYS]].mean()
        again = _only(self._refits.get(key), only)
        shifts = _NO_SHIFTS if again is None else again.groupby(["refit", "twins"])[[*WAYS]].mean()
        is_fitted = rows["base"].iloc[0] == UNEDITED
        ways = {way: Sample(moved[way], shifts[way], is_fitted) for way in WAYS}
        return {"gap": Sample(moved["gap"], shifts["share"][:0]), **ways}

    def record(
        self, behaviour: str, cause: str, through: str, part: str = "", **only: str
    ) -> dict[str, Any]:
        """A row of a table of shares. What was not measured, or has no meaning, is NaN."""
        is_reply = through == REPLY
        found = self.of(behaviour, cause, through, part, **only)
        whole = self.of(behaviour, cause, OWN_REPLY if is_reply else UNEDITED, **only)
        placebo = self.of(behaviour, cause, REPLY_PLACEBO if is_reply else PLACEBO, part, **only)
        missing = Interval(math.nan, math.nan, math.nan)
        response = (found if part else whole)["gap"].interval if whole else missing
        # An arm may have only some of the twins, and their gap alone must not give it a share.
        intervals, has_shares = {"response": response}, response.low * response.high > 0
        for way, beside in zip(WAYS, ("placebo", "placebo_restored"), strict=True):
            for name, own in (way, found), (beside, placebo):
                intervals[name] = own[way].over(own["gap"]) if own and has_shares else missing
        row: dict[str, Any] = {"behaviour": behaviour, "cause": cause, "through": through, **only}
        for name, each in intervals.items():
            prefix = "" if name == "share" else f"{name}_"
            row |= {name: each.estimate, f"{prefix}low": each.low, f"{prefix}high": each.high}
        counted = found["gap"] if found else None
        sizes = {"twins": len(counted.values), "clusters": counted.clusters} if counted else {}
        row |= {"twins": 0, "clusters": 0, **sizes, "unit": "log-odds"}
        return row | self.masses(behaviour, cause, through, part, **only)

    def masses(
        self, behaviour: str, cause: str, through: str, part: str = "", **only: str
    ) -> dict[str, float]:
        """The probability of a valid answer on the trials of one arm, if it was run."""
        if (rows := _only(self._arms.get((behaviour, cause, through, part)), only)) is None:
            return {}
        return {"mass_before": rows["mass_before"].mean(), "mass_after": rows["mass"].mean()}

    def tables(self) -> dict[str, pd.DataFrame]:
        scores = self.scores
        behaviours = [name for name in scores["behaviour"].unique() if name not in (HARM, JUDGED)]
        cells = [(name, cause) for name in behaviours for cause in scores["cause"].unique()]
        ways = [*behaviours, REPLY, PLACEBO]
        tables = {
            "paths": [self.record(*cell, through) for cell in cells for through in ways],
            "wordings": list(self._by_wording(behaviours)),
            "decision": [
                self.record(*arm)
                for *arm, part in self._arms
                if not part and arm[0] != JUDGED and arm[2] not in (UNEDITED, PLACEBO)
                if arm[0] == HARM or arm[2] in (DECISION, APART)
            ],
            "judged": list(self._judged()),
        }
        for profile in "depth", "place", "rank":
            own = scores[(scores["profile"] == profile) & (scores["through"] != PLACEBO)]
            arms = own[["behaviour", "cause", "through", "part"]].drop_duplicates().to_numpy()
            tables[profile] = [{profile: arm[-1], **self.record(*arm)} for arm in arms]
        return {name: pd.DataFrame(rows) for name, rows in tables.items()}

    def _by_wording(self, behaviours: list[str]) -> Iterator[dict[str, Any]]:
        unedited = self.scores[self.scores["through"] == UNEDITED]
        for name in behaviours:
            own = unedited[unedited["behaviour"] == name]
            for (cause, wording), rows in own.groupby(["cause", "wording"], sort=False):
                about = {"mass": rows["mass"].mean(), "mean": rows["score"].mean()}
                for through in behaviours if own["wording"].nunique() > 1 else ():
                    yield self.record(name, cause, through, wording=wording) | about

    def _judged(self) -> Iterator[dict[str, Any]]:
        judged = self.scores[self.scores["behaviour"] == JUDGED]
        for (cause, through), rows in judged.groupby(["cause", "through"], sort=False):
            row = {"cause": cause, "through": through}
            for side, own in rows.groupby("side")["score"]:
                row |= {f"{side}_refused": int(own.sum()), f"{side}_judged": int(own.count())}
            yield row


def _by_arm(rows: pd.DataFrame, before: pd.DataFrame, on: list[str]) -> dict[Any, pd.DataFrame]:
    """Each trial's `gap` in the `before` that it is matched to, and how far it moves from that."""
    both = rows.merge(before, on=on, suffixes=("", "_before"))
    both["gap"] = both["having_before"] - both["lacking_before"]
    both["share"] = both["having_before"] - both["having"]
    both["restored"] = both["lacking"] - both["lacking_before"]
    return dict(iter(both.groupby(_ARM)))


def _only(rows: pd.DataFrame | None, wanted: dict[str, str]) -> pd.DataFrame | None:
    for name, value in wanted.items():
        rows = None if rows is None else rows[rows[name] == value]
    return None if rows is None or rows.empty else rows
