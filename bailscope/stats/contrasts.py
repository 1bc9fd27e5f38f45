"""Which levels of a factor are compared, and when their counts allow no comparison."""

import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.stats.columns import labels, level_named
from bailscope.stats.counts import Counts, check_levels


def against_reference(
    table: pd.DataFrame, factor: str, reference: object | None
) -> tuple[str, list[str]]:
    """The reference, by default the first level, and the others, even those with no outcome."""
    levels = list(labels(table, factor).cat.categories)
    check_levels(factor, len(levels))
    if not levels:
        raise BailscopeError("The table has no rows.")
    base = levels[0] if reference is None else level_named(levels, reference)
    return base, [level for level in levels if level != base]


def empty(counts: Counts, *levels: str) -> str:
    return next((f"{level} has no outcomes" for level in levels if level not in counts.levels), "")


def in_one_cluster(counts: Counts, *levels: str) -> str:
    for level in levels:
        if (counts.total[:, counts.levels.index(level)] > 0).sum() < 2:
            return f"{level} lies in one cluster, which cannot show how clusters vary"
    return ""


def separated(counts: Counts, *levels: str) -> str:
    for level in levels:
        at = counts.levels.index(level)
        if (yes := counts.yes[:, at].sum()) in (0, counts.total[:, at].sum()):
            return f"separation: every outcome of {level} is {'yes' if yes else 'no'}"
    return ""
