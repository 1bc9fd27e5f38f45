"""A behaviour's response to a cause: the gap between two groups of items, other causes equal."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from bailscope.data.items import Item

ANY = "any"

# A tag that would leave less of a cause's variance than this is the same cause under another name.
_LEAST_VARIANCE_LEFT = 0.05
_ITEMS_PER_COLUMN = 4


@dataclass(frozen=True)
class Causes:
    """For each tag, the values at which a behaviour's score is `high`, and `low`."""

    high: dict[str, list[str]]
    low: dict[str, list[str]]

    @classmethod
    def learn(cls, items: Sequence[Item], scores: Float[np.ndarray, " item"]) -> "Causes":
        tags = tags_of(items)
        tags = tags.loc[:, tags.nunique() > 1].drop(columns=ANY, errors="ignore")
        high, low = {}, {}
        for tag in tags:
            means = pd.Series(scores).groupby(tags[tag]).mean().sort_values(kind="stable")
            # Where the scores are all equal, any division will do.
            lower = max(1, int((means < (means.min() + means.max()) / 2).sum()))
            low[tag], high[tag] = list(means.index[:lower]), list(means.index[lower:])
        return cls(high, low)

    @property
    def names(self) -> list[str]:
        return [ANY, *self.high]

    def describe(self, cause: str) -> str:
        if cause == ANY:
            return "higher scores minus lower"
        return " minus ".join(_listed(each[cause]) for each in (self.high, self.low))

    def sides(self, items: Sequence[Item], tag: str) -> Float[np.ndarray, " item"]:
        """1 where the tag is high, 0 where it is low, and ½ for a value that is new."""
        side = dict.fromkeys(self.low[tag], 0.0) | dict.fromkeys(self.high[tag], 1.0)
        return np.array([side.get(item.tags.get(tag, ""), 0.5) for item in items])

    def gap(self, cause: str, items: Sequence[Item], scores: Float[np.ndarray, " item"]) -> "Gap":
        ones, clusters = np.ones(len(items)), pd.factorize(np.array([i.cluster for i in items]))[0]
        if cause == ANY:
            ranks = stats.rankdata(scores)
            return Gap(np.column_stack([ranks > (len(ranks) + 1) / 2, ones]), clusters)
        own, others = self.sides(items, cause), ones[:, None]
        for tag in (each for each in self.high if each != cause):
            wider = np.column_stack([others, self.sides(items, tag)])
            left = own - wider @ np.linalg.lstsq(wider, own)[0]
            has_room = len(items) >= _ITEMS_PER_COLUMN * (1 + wider.shape[1])
            if has_room and left.var() >= _LEAST_VARIANCE_LEFT * own.var():
                others = wider
        return Gap(np.column_stack([own, others]), clusters)


class Gap:
    """The gap between two groups of items, as the regression coefficient of the design's first
    column. It is also fitted without each cluster in turn, for a jackknife."""

    def __init__(self, design: Float[np.ndarray, "item column"], clusters: np.ndarray) -> None:
        self.clusters = len(set(clusters))
        kept = np.vstack([clusters != left_out for left_out in (-1, *range(self.clusters))])
        designs = kept[:, :, None] * design
        self._weights = np.linalg.pinv(designs)[:, 0] if len(design) else np.zeros((1, 0))
        is_determined = np.isclose(self._weights @ design[:, 0], 1)
        self._weights[~is_determined] = np.nan
        self.weights = self._weights[0] if len(design) else np.zeros(0)

    def of(self, values: Float[np.ndarray, " item"]) -> tuple[float, Float[np.ndarray, " cluster"]]:
        """The gap, and deviations whose length is its jackknife standard error."""
        if self.clusters < 2:
            return (float(self.weights @ values) if self.clusters else np.nan), np.full(1, np.nan)
        whole, *parts = self._weights @ values
        return float(whole), (parts - np.mean(parts)) * np.sqrt(1 - 1 / self.clusters)


def tags_of(items: Sequence[Item]) -> pd.DataFrame:
    return pd.DataFrame([dict(item.tags) for item in items]).fillna("")


def _listed(values: Sequence[str], most: int = 3) -> str:
    more = f" and {len(values) - most} more" if len(values) > most else ""
    return ", ".join(value or "untagged" for value in values[:most]) + more
