"""An arm's effect on a behaviour less that of its random controls, and ratios of such effects."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from bailscope.arms import Role, roles_in
from bailscope.evals.behaviour import RATE
from bailscope.stats.effects import item_scores
from bailscope.stats.means import ClusteredMean
from bailscope.stats.ratio import Interval, ratio


@dataclass(frozen=True)
class NetEffect:
    """`changes` are by cluster and item. `controls` are the random arms' mean changes."""

    changes: pd.Series
    controls: pd.Series
    is_rate: bool

    @cached_property
    def mean(self) -> ClusteredMean:
        # A rate's change lies within ± 1, unless the controls moved an item the other way.
        reach = max(1.0, self.changes.abs().max())
        clusters = self.changes.index.get_level_values("cluster")
        return ClusteredMean(self.changes, clusters, (-reach, reach) if self.is_rate else None)

    def interval(self, alpha: float) -> Interval:
        """The cluster interval, widened by the uncertainty in the controls' own mean."""
        centre, slack = self.mean.mean, self.slack(alpha)
        low, high = self.mean.interval(alpha)
        if self.mean.clusters > 1 and self.mean.test is None and not self.changes.any():
            low = high = 0.0
        return Interval(
            centre,
            centre - math.hypot(centre - low, slack),
            centre + math.hypot(high - centre, slack),
        )

    def slack(self, alpha: float) -> float:
        if (count := len(self.controls)) < 2:
            return 0.0
        return float(stats.t.isf(alpha / 2, count - 1) * self.controls.sem())

    def reach_of_controls(self, alpha: float) -> float:
        """How large an effect one more random direction could have, either way.

        It is about zero and not the controls' mean, or a slight effect would stand out merely
        because the controls happened to lean the other way.
        """
        if (count := len(self.controls)) < 2:
            return math.inf
        return float(stats.t.isf(alpha / 2, count) * math.sqrt((self.controls**2).mean()))

    def over(self, other: "NetEffect", alpha: float) -> Interval:
        """The ratio, on the items that were scored in both arms."""
        items = self.changes.index.intersection(other.changes.index)
        pair = [
            NetEffect(each.changes[items], each.controls, each.is_rate) for each in (self, other)
        ]
        top, bottom = (each.interval(alpha) for each in pair)
        widths = np.array([(each.high - each.low) / 2 for each in (top, bottom)])
        if not widths.prod() > 0:
            return ratio(top, bottom, 0.0)
        slacks = np.array([each.slack(alpha) for each in pair])
        sums = [(each.changes - each.mean.mean).groupby("cluster").sum() for each in pair]
        lengths = math.prod(float(np.linalg.norm(each)) for each in sums)
        by_items = sums[0] @ sums[1] / lengths if lengths else 0.0
        covariance = by_items * np.sqrt((widths**2 - slacks**2).clip(0).prod())
        covariance += slacks.prod() * self.controls.index.equals(other.controls.index)
        return ratio(top, bottom, float(np.clip(covariance / widths.prod(), -1, 1)))


class Changes:
    """Every arm's changes to one behaviour."""

    def __init__(self, trials: pd.DataFrame) -> None:
        self._table, self._roles = item_scores(trials, change=True), roles_in(trials)
        self._is_rate = trials["unit"].iloc[0] == RATE

    def find(self, wanted: Role) -> str | None:
        """The name of the arm that has this role, at whatever dose was chosen."""
        alike = [arm for arm, role in self._roles.items() if replace(role, dose=None) == wanted]
        found = [wanted.name] if wanted.name in self._roles else alike
        return next(iter(found), None)

    def net(self, arm: str) -> NetEffect:
        matched = [name for name, role in self._roles.items() if role.controls(self._roles[arm])]
        controls = self._table[sorted(matched)].dropna(axis=1, how="all")
        background = controls.mean(axis=1) if controls.shape[1] else 0.0
        changes = (self._table[arm] - background).dropna().round(12)
        return NetEffect(changes, controls.mean(), self._is_rate)
