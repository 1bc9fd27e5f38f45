"""Counts and rates by group, with Wilson intervals. These take every row as independent."""

import numpy as np
import pandas as pd

from bailscope.stats.columns import Names, as_names, labels, outcomes

NO_OUTCOMES = "no row here has an outcome"


def tally(table: pd.DataFrame, outcome: str, by: Names = ()) -> pd.DataFrame:
    """`yes` and `n` for each group that occurs, even one whose outcomes are all blank."""
    values = outcomes(table, outcome).reset_index(drop=True)
    if not (names := as_names(by)):
        return pd.DataFrame({"yes": [int(values.sum())], "n": [values.count()]})
    groups = values.groupby([labels(table, name).array for name in names], observed=True)
    counts = groups.agg(yes="sum", n="count").astype(int)
    keys = counts.index.to_frame(index=False).set_axis(names, axis=1).astype(str)
    return pd.concat([keys, counts.reset_index(drop=True)], axis=1)


def proportions(table: pd.DataFrame, outcome: str, by: Names = ()) -> pd.DataFrame:
    """Each group's rate, its Wald standard error and its 95% Wilson interval."""
    from statsmodels.stats.proportion import proportion_confint

    counts = tally(table, outcome, by)
    yes, n = counts["yes"], counts["n"].where(counts["n"] > 0)
    rate = yes / n
    low, high = proportion_confint(yes, n, method="wilson")
    return counts.assign(
        rate=rate,
        se=np.sqrt(rate * (1 - rate) / n),
        low=low.mask(rate == 0, 0.0),  # Rounding leaves these a hair inside the bounds.
        high=high.mask(rate == 1, 1.0),
        note=np.where(n.isna(), NO_OUTCOMES, ""),
    )
