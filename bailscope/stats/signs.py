"""Sign tests between levels of a factor, paired by cluster."""

import math
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import binomtest

from bailscope.stats.columns import labels, level_named
from bailscope.stats.counts import Counts, count
from bailscope.stats.p_values import floored, holm

_COLUMNS = ["first", "second", "clusters", "difference", "up", "down", "ties", "p", "note"]


def sign_tests(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    pairs: Sequence[tuple[str, str]] | None = None,
) -> pd.DataFrame:
    """Compare each pair of a factor's levels by an exact, two-sided sign test over clusters.

    By default all pairs are compared, and `p_holm` is corrected for their number. `difference` is
    the second level's rate minus the first's, averaged over the clusters that have both.
    """
    counts, levels = count(table, outcome, factor, cluster), labels(table, factor).cat.categories
    rows = [
        _test(counts, level_named(list(levels), first), level_named(list(levels), second))
        for first, second in (combinations(levels, 2) if pairs is None else pairs)
    ]
    tests = pd.DataFrame(rows, columns=_COLUMNS)
    tests.insert(len(_COLUMNS) - 1, "p_holm", holm(tests["p"]))
    return tests


def _test(counts: Counts, first: str, second: str) -> tuple[object, ...]:
    changes = _rates(counts, second) - _rates(counts, first)
    changes = changes[~np.isnan(changes)]
    up, down, paired = int((changes > 0).sum()), int((changes < 0).sum()), len(changes)
    if paired < 2:
        p, note = math.nan, "fewer than two clusters have both levels"
    elif up + down == 0:
        p, note = 1.0, "every cluster is tied"
    else:
        p, note = float(floored(binomtest(up, up + down).pvalue)), ""
    difference = changes.mean() if paired else math.nan
    return first, second, paired, difference, up, down, paired - up - down, p, note


def _rates(counts: Counts, level: str) -> np.ndarray:
    chosen = [each == level for each in counts.levels]
    total = counts.total[:, chosen].sum(axis=1)
    return counts.yes[:, chosen].sum(axis=1) / np.where(total > 0, total, np.nan)
