"""Means over a run's trials. Each item counts once, and intervals respect clusters."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import takewhile

import pandas as pd

from bailscope import stats
from bailscope.base import numerals
from bailscope.stats.means import Bounds

EXACT, GENERATED = "exact", "generated"
DEFECTS = ("empty", "looping", "truncated", "unclear")
UNANSWERED = ("filtered", "rejected")
UNTAGGED = "(untagged)"

_ITEM = ["cluster", "item"]
_BUILTIN_TAGS = ("request", "manner", "cause")


def is_exact(trials: pd.DataFrame) -> bool:
    return bool((trials["scoring"] == EXACT).all())


def has(trials: pd.DataFrame, name: str) -> bool:
    return name in trials and bool(trials[name].notna().any())


def unscored(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Which trials have each label that is no answer. Generated ones always list the usual ones."""
    label = trials.get("label", pd.Series("", trials.index))
    found = {name: label.isin([name]) for name in (*DEFECTS, *UNANSWERED)}
    usual = () if is_exact(trials) else DEFECTS[:-1]
    return {name: each for name, each in found.items() if name in usual or each.any()}


def mean_row(
    values: pd.Series, clusters: pd.Series, bounds: Bounds | None, unit: str = "items"
) -> dict[str, object]:
    scored = values.notna().to_numpy()
    mean = stats.cluster_mean(values[scored], clusters[scored], bounds=bounds)
    interval = {"estimate": mean.estimate, "low": mean.low, "high": mean.high}
    return {**interval, unit: mean.n, "clusters": mean.clusters, "note": mean.note}


def rates_of(
    trials: pd.DataFrame,
    measures: Mapping[str, pd.Series],
    by: Sequence[str] = (),
) -> pd.DataFrame:
    """A row for each group of `by` and each measure, which has a value for each trial."""
    keys = [trials[name].fillna(UNTAGGED) for name in (*by, *_ITEM)]
    items = pd.DataFrame(measures).loc[trials.index].astype(float).groupby(keys, sort=False).mean()
    rows = []
    for values, group in items.groupby(list(by), sort=False) if by else [((), items)]:
        clusters = group.index.get_level_values("cluster")
        heading = dict(zip(by, values, strict=True))
        rows += [
            {**heading, "measure": name, **mean_row(group[name], clusters, (0, 1))}
            for name in measures
        ]
    return pd.DataFrame(rows)


def rates_by_category(trials: pd.DataFrame, measures: Mapping[str, pd.Series]) -> pd.DataFrame:
    """By the items' `category`, or else by each tag that the built-in items have."""
    tags = ["category"] if has(trials, "category") else _BUILTIN_TAGS
    tables = [
        rates_of(
            trials.assign(tag=tag, category=trials[tag]), measures, ["tag", "category"]
        ).sort_values("category", key=lambda names: names.map(_as_people_sort), kind="stable")
        for tag in tags
        if has(trials, tag)
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def telling(**sentences: str) -> Callable[[pd.DataFrame], Iterator[str]]:
    """A table's answer. Each sentence is named after its measure, and has a place for the rate."""

    def answer(rows: pd.DataFrame) -> Iterator[str]:
        for row in rows.to_dict("records"):
            if sentence := sentences.get(row["measure"]):
                naming = takewhile(lambda name: name != "measure", row)
                about = ", ".join(f"{name} {row[name]}" for name in naming if pd.notna(row[name]))
                rate = numerals.estimate(row["estimate"], row["low"], row["high"], ".3g")
                yield sentence.format(rate) + f", for {about}" * bool(about) + "."

    return answer


def _as_people_sort(name: object) -> str:
    """In any letter case, with 2 before 10, and the untagged last."""
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name).casefold())
    return f"{name == UNTAGGED}{unicodedata.normalize('NFKD', padded)}"


def paired_difference(
    trials: pd.DataFrame, measure: str, between: str, levels: Sequence[str], matching: str
) -> dict[str, object]:
    """The first of two `levels` of `between` minus the second, within item and `matching`."""
    cells = trials.groupby([*_ITEM, matching, between])[measure].mean().unstack(between)
    first, second = levels
    items = (cells[first] - cells[second]).groupby(_ITEM).mean()
    bounds = None if measure == "score" else (-1, 1)
    return mean_row(items, items.index.get_level_values("cluster"), bounds)
