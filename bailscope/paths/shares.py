"""How much of a response goes under a removal, with intervals that cover the test and the fit."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.stats import t

from bailscope.paths.causes import ANY, Causes, Gap
from bailscope.paths.measurements import Measurements, Scores
from bailscope.paths.predictions import FOLDS
from bailscope.paths.search import Plan
from bailscope.stats.ratio import Interval, ratio

# A fitted direction is always a little off, which shrinks its effects in every refit alike.
_UNSEEN_BY_REFITTING = 0.02


@dataclass(frozen=True)
class Amount:
    """A response, or the part of one that an edit removes, in the score's unit.

    The length of `deviations` is its standard error over the test clusters. `refitting` is its
    standard error from fitting the direction, and `unseen` is an allowance for the error that all
    refits share.
    """

    estimate: float
    deviations: Float[np.ndarray, " cluster"]
    refitting: float = 0.0
    unseen: float = 0.0
    confidence: float = 0.95

    @property
    def slack(self) -> float:
        """The half-width that comes of fitting."""
        return math.hypot(self.refitting * t.interval(self.confidence, FOLDS - 1)[1], self.unseen)

    @property
    def by_test(self) -> float:
        error = float(np.linalg.norm(self.deviations))
        return error * t.interval(self.confidence, max(1, len(self.deviations) - 1))[1]

    @property
    def interval(self) -> Interval:
        half = math.hypot(self.by_test, self.slack)
        half = math.inf if math.isnan(half) else half
        return Interval(self.estimate, self.estimate - half, self.estimate + half)

    def over(self, whole: "Amount") -> Interval:
        """Return the ratio to `whole`, with Fieller's interval. The errors from fitting in the two
        amounts are taken to be independent."""
        top, bottom = self.interval, whole.interval
        widths = (top.high - top.estimate) * (bottom.high - bottom.estimate)
        lengths = np.linalg.norm(self.deviations) * np.linalg.norm(whole.deviations)
        if not (
            0 < widths < math.inf and lengths and len(self.deviations) == len(whole.deviations)
        ):
            return ratio(top, bottom, 0.0)
        alike = float(self.deviations @ whole.deviations / lengths)
        return ratio(top, bottom, alike * self.by_test * whole.by_test / widths)


class Shares:
    def __init__(self, measured: Measurements, plan: Plan, causes: dict[str, Causes]) -> None:
        self.measured, self.plan, self.causes = measured, plan, causes
        self._gaps: dict[object, Gap] = {}

    def response(self, name: str, cause: str = ANY) -> Amount:
        return self._gap_in(name, cause, self.measured.under(name).by_item)

    def scores(self, name: str, through: str, kind: str, own_reply: bool = False) -> Scores:
        return self.measured.under(name, self.plan.removals[through, kind].edit, own_reply)

    def removed(
        self, name: str, through: str, kind: str, cause: str = ANY, own_reply: bool = False
    ) -> Amount:
        """What goes of `name`'s response when that kind of `through`'s direction is removed."""
        gone = self.lost(name, self.scores(name, through, kind, own_reply), cause)
        spot, predictions = self.plan.removals[through, kind].spot, self.plan.predictions
        if not (spot and predictions):
            return gone
        unseen = _UNSEEN_BY_REFITTING * self.response(name).estimate
        return replace(gone, refitting=predictions.refitting(spot, name, cause), unseen=unseen)

    def lost(self, name: str, after: Scores, cause: str = ANY) -> Amount:
        return self._gap_in(name, cause, self.measured.under(name).by_item - after.by_item)

    def variants_agree(self, name: str, after: Scores) -> bool:
        """Whether no variant of the question clearly gains what the others lose."""
        changes = self.measured.under(name).by_variant - after.by_variant
        parts = [self._gap_in(name, ANY, changes[variant]).interval for variant in changes]
        return not (any(each.low > 0 for each in parts) and any(each.high < 0 for each in parts))

    def follows(self, name: str, other: str) -> Amount:
        """The gap in `name` between the items with the higher and the lower scores on `other`."""
        return self._gap_in(other, ANY, self.measured.under(name).by_item)

    def _gap_in(self, name: str, cause: str, values: pd.Series) -> Amount:
        unedited = self.measured.under(name).by_item
        scored = (unedited.notna() & values.notna()).to_numpy()
        if (key := (name, cause, scored.tobytes())) not in self._gaps:
            items = [item for item, is_so in zip(self.measured.items, scored, strict=True) if is_so]
            self._gaps[key] = self.causes[name].gap(cause, items, unedited[scored].to_numpy())
        return Amount(*self._gaps[key].of(values[scored].to_numpy()))
