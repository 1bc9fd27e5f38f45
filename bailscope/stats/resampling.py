"""How the association moves when clusters are left out or drawn again."""

import numpy as np
import pandas as pd

from bailscope.stats.association import by_level, cluster_sums, statistics
from bailscope.stats.counts import Counts, batches, count

_PERCENTILES = {"low": 0.025, "median": 0.5, "high": 0.975}


def leave_one_cluster_out(
    table: pd.DataFrame, outcome: str, factor: str, cluster: str
) -> pd.DataFrame:
    """Return the range of each statistic when each cluster in turn is left out.

    The statistics are each level's rate, Cramér's V and the Rao–Scott p of `association`.
    """
    counts = count(table, outcome, factor, cluster)
    sums = cluster_sums(counts)
    samples = _measures(counts, sums.sum(axis=0) - sums)
    return _summary(counts, samples, {"min": samples.min(), "max": samples.max()})


def cluster_bootstrap(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: str,
    *,
    draws: int = 1000,
    seed: int = 0,
) -> pd.DataFrame:
    """Resample whole clusters, and return the median and 95% percentile interval of each statistic.

    The statistics are each level's rate, Cramér's V and the Rao–Scott p of `association`. A cluster
    that is drawn twice counts as two.
    """
    counts = count(table, outcome, factor, cluster)
    sums, random = cluster_sums(counts), np.random.default_rng(seed)
    resampled = [sums[:0]]
    if (clusters := len(sums)) > 1:
        resampled += [
            random.multinomial(clusters, np.full(clusters, 1 / clusters), size) @ sums
            for size in batches(draws, clusters)
        ]
    samples = _measures(counts, np.concatenate(resampled))
    percentiles = {name: samples.quantile(share) for name, share in _PERCENTILES.items()}
    return _summary(counts, samples, percentiles)


def _measures(counts: Counts, sums: np.ndarray) -> pd.DataFrame:
    yes, total = by_level(sums)
    names = [f"rate: {level}" for level in counts.levels]
    rates = pd.DataFrame(yes / np.where(total > 0, total, np.nan), columns=names)
    return rates.join(statistics(sums)[["cramers_v", "p_adjusted"]])


def _summary(counts: Counts, samples: pd.DataFrame, spread: dict[str, pd.Series]) -> pd.DataFrame:
    observed = _measures(counts, cluster_sums(counts).sum(axis=0, keepdims=True)).iloc[0]
    summary = pd.DataFrame({"all_data": observed, **spread, "samples": samples.count()})
    lone = [*((counts.total > 0).sum(axis=0) < 2), False, False]
    summary.loc[lone, list(spread)] = np.nan
    summary["note"] = np.select(
        [
            lone,
            summary["samples"] == 0,
            summary["samples"] < len(samples),
            samples.min() == samples.max(),
        ],
        [
            "one cluster cannot show how clusters vary",
            counts.untestable_by_cluster or "undefined in every sample",
            "undefined in the other samples, which lack a level or an outcome",
            "the same in every sample, which does not mean that it is certain",
        ],
        "",
    )
    significant = (samples["p_adjusted"] < 0.05).mean() if samples["p_adjusted"].count() else np.nan
    summary.insert(len(spread) + 2, "share_significant", np.nan)
    summary.loc["p_adjusted", "share_significant"] = significant
    return summary.rename_axis("statistic").reset_index()
