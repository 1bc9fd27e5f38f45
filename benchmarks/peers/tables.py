"""Cluster resampling beside a pandas loop, and the command's start."""

import statistics
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from analyze import tidy
from scipy.stats import chi2_contingency

from bailscope import stats
from peers.race import Bench, line, require, row

_PERMUTATIONS, _DRAWS = 2000, 1000
# The two draw different samples, so they agree only to Monte Carlo error.
_TOLERANCE = 0.05


def resampling_rows(bench: Bench) -> Iterator[str]:
    table = tidy(480, 30, crossed=False).assign(outcome=lambda own: own["outcome"] == "YES")
    if bench.folder:
        saved = pd.read_csv(bench.folder / "spice/llm_preference_results.csv", sep="|")
        names = {"interaction_tone": "tone", "interaction_id": "cluster"}
        table = saved.rename(columns=names).assign(outcome=saved["parsed_preference"] == "YES")
    # With the real tones p is at its floor, where even a wrong method would agree.
    tones = table.groupby("cluster")["tone"].first()
    dealt = pd.Series(np.random.default_rng(2).permutation(tones.to_numpy()), tones.index)
    table = table.assign(tone=table["cluster"].map(dealt))
    arguments = table[["outcome", "tone", "cluster"]], "outcome", "tone", "cluster"

    def vectorised() -> np.ndarray:
        p = stats.cluster_permutation(*arguments, draws=_PERMUTATIONS)["p"].item()
        spread = stats.cluster_bootstrap(*arguments, draws=_DRAWS).set_index("statistic")
        return np.array([p, *spread.loc["cramers_v", ["low", "high"]]])

    theirs, ours = bench.time(partial(_loop, arguments[0])), bench.time(vectorised)
    gap = np.abs(theirs.result - ours.result).max()
    require(gap < _TOLERANCE, f"{ours.result} for {theirs.result}")
    work = f"{_PERMUTATIONS:,} permutations and {_DRAWS:,} bootstrap draws"
    yield row(work, "pandas", theirs, ours, 50, f"p and V's interval to {gap:.0e}")


def help_rows(bench: Bench) -> Iterator[str]:
    command = [Path(sys.executable).with_name("bailscope"), "--help"]
    start = partial(subprocess.run, command, check=True, capture_output=True)
    seconds = statistics.median(bench.time(start).seconds for _ in range(5))
    yield line("`bailscope --help`", "", "", f"{seconds:.2f} s", "", "0.3 s", "", "")


def _loop(table: pd.DataFrame) -> np.ndarray:
    def chi2(own: pd.DataFrame) -> float:
        return chi2_contingency(pd.crosstab(own["tone"], own["outcome"]), correction=False)[0]

    random, tones = np.random.default_rng(0), table.groupby("cluster")["tone"].first()
    observed, clusters, as_extreme, sizes = chi2(table), dict(list(table.groupby("cluster"))), 0, []
    for _ in range(_PERMUTATIONS):
        shuffled = pd.Series(random.permutation(tones.to_numpy()), tones.index)
        as_extreme += chi2(table.assign(tone=table["cluster"].map(shuffled))) >= observed
    for _ in range(_DRAWS):
        chosen = random.choice(tones.index, len(tones))
        drawn = pd.concat([clusters[each] for each in chosen], ignore_index=True)
        sizes.append((chi2(drawn) / len(drawn)) ** 0.5)
    return np.array([(as_extreme + 1) / (_PERMUTATIONS + 1), *np.quantile(sizes, [0.025, 0.975])])
