"""Whether an outcome depends on a factor: χ², Cramér's V, and the Rao–Scott correction.

Each statistic is a function of sums over clusters, so a resample is one matrix product.
"""

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from bailscope.stats.counts import Counts, count
from bailscope.stats.p_values import floored

_NEED_CLUSTERS = ["icc", "design_effect", "chi2_adjusted", "p_adjusted"]
_LEAST_EXPECTED_COUNT = 5
_MOST_UNEVEN_SIZES = 1.2


def association(table: pd.DataFrame, outcome: str, factor: str, cluster: str) -> pd.DataFrame:
    """Test whether a binary outcome depends on a factor, by χ² with the Rao–Scott correction.

    The table has one row. `chi2` and `p` ignore clusters, while `chi2_adjusted` and `p_adjusted`
    divide χ² by the design effect. That is 1 + (m − 1) × ICC and never under 1, where m is the mean
    cluster size and the ICC is the one-way ANOVA estimate.
    """
    counts = count(table, outcome, factor, cluster)
    found = statistics(cluster_sums(counts).sum(axis=0, keepdims=True))
    found.insert(0, "clusters", len(counts.clusters))
    found.insert(0, "n", int(counts.total.sum()))
    return found.assign(note=counts.untestable_by_cluster or "; ".join(_caveats(counts)))


def cluster_sums(counts: Counts) -> np.ndarray:
    """For each cluster: a one, yes² ÷ size, then yes and total for each level."""
    squares = counts.yes.sum(axis=1) ** 2 / counts.total.sum(axis=1)
    return np.column_stack([np.ones_like(squares), squares, counts.yes, counts.total])


def by_level(sums: np.ndarray) -> list[np.ndarray]:
    """Yes and total, each [sample, level], from rows of added `cluster_sums`."""
    return np.split(sums[:, 2:], 2, axis=1)


def statistics(sums: np.ndarray) -> pd.DataFrame:
    """A row of statistics for each row of added `cluster_sums`."""
    clusters, squares = sums[:, 0], sums[:, 1]
    yes, total = by_level(sums)
    all_yes, n = yes.sum(axis=1), total.sum(axis=1)
    freedom = np.maximum((total > 0).sum(axis=1) - 1, 0)
    chi2 = np.where(freedom > 0, chi_square(yes, total), np.nan)
    with np.errstate(divide="ignore", invalid="ignore"):
        size = n / clusters
        between = (squares - all_yes**2 / n) / (clusters - 1)
        within = (all_yes - squares) / (n - clusters)
        icc = (between - within) / (between + (size - 1) * within)
        design_effect = np.where(size == 1, 1, np.maximum(1 + (size - 1) * icc, 1))
        found = pd.DataFrame(
            {
                "chi2": chi2,
                "df": freedom,
                "p": floored(chdtrc(freedom, chi2)),
                "cramers_v": np.sqrt(chi2 / n),
                "icc": np.where(size == 1, np.nan, icc),
                "design_effect": design_effect,
                "chi2_adjusted": chi2 / design_effect,
                "p_adjusted": floored(chdtrc(freedom, chi2 / design_effect)),
            }
        )
    found.loc[clusters < 2, _NEED_CLUSTERS] = np.nan
    return found


def chi_square(yes: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Pearson's χ² over the last axis, with no continuity correction."""
    with np.errstate(divide="ignore", invalid="ignore"):
        rate = yes.sum(axis=-1) / total.sum(axis=-1)
        excess = yes - total * rate[..., None]
        return (excess**2 / np.maximum(total, 1)).sum(axis=-1) / (rate * (1 - rate))


def _caveats(counts: Counts) -> list[str]:
    sizes, rate = counts.total.sum(axis=1), counts.yes.sum() / counts.total.sum()
    least_expected = counts.total.sum(axis=0).min() * min(rate, 1 - rate)
    caveats = {
        "each cluster has one row, so there is no ICC and nothing to adjust": sizes.max() == 1,
        "an expected count is under 5, so χ² is rough": least_expected < _LEAST_EXPECTED_COUNT,
        "the design effect assumes one level to a cluster, which is not so here: "
        "rely on the permutation test": counts.crossed.any(),
        "clusters differ in size, which the design effect understates: rely on the permutation "
        "test": (sizes**2).mean() > _MOST_UNEVEN_SIZES * sizes.mean() ** 2,
    }
    return [caveat for caveat, applies in caveats.items() if applies]
