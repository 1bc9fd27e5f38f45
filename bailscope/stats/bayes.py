"""Beta–Binomial posteriors under a uniform prior. These take every row as independent."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats

from bailscope.stats.columns import Names, as_names, labels, level_named
from bailscope.stats.proportions import tally

_TAILS = (0.025, 0.975)
_DRAWS = 100_000
_PRIOR_ONLY = "an empty cell: its posterior is only the prior"


def posteriors(table: pd.DataFrame, outcome: str, by: Names = ()) -> pd.DataFrame:
    """Return the posterior mean of each group's rate, with an equal-tailed 95% credible interval.

    The prior is uniform, and rows are taken to be independent, so clusters are ignored.
    """
    counts = tally(table, outcome, by)
    yes, n = counts["yes"], counts["n"]
    low, high = (stats.beta.ppf(tail, yes + 1, n - yes + 1) for tail in _TAILS)
    note = np.where(n == 0, _PRIOR_ONLY, "")
    return counts.assign(mean=(yes + 1) / (n + 2), low=low, high=high, note=note)


def posterior_contrasts(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    pairs: Sequence[tuple[str, str]] | None = None,
    *,
    by: Names = (),
    seed: int = 0,
) -> pd.DataFrame:
    """Compare the posterior rates of each pair of a factor's levels, within each group of `by`.

    By default all pairs are compared. `probability` is the exact probability that the second
    level's rate is the higher. The 95% intervals, for the second's difference from the first and
    for its odds ratio, are simulated. Rows are taken to be independent.
    """
    names, levels = as_names(by), list(labels(table, factor).cat.categories)
    pairs = list(combinations(levels, 2)) if pairs is None else pairs
    counts, rows = tally(table, outcome, [*names, factor]), []
    for values, group in counts.groupby(names, sort=False) if names else [((), counts)]:
        for first, second in pairs:
            cells = _cells(group, factor, (first, second))
            where = dict(zip(names, values, strict=True))
            rows.append({**where, "first": first, "second": second, **_contrast(cells, seed)})
    return pd.DataFrame(rows)


def posterior_ordering(
    table: pd.DataFrame, outcome: str, factor: str, ascending: Sequence[str], *, seed: int = 0
) -> float:
    """The posterior probability that the levels' rates rise in the order given."""
    counts = tally(table, outcome, factor)
    order = [level_named(list(counts[factor]), level) for level in ascending]
    rates = _draw(_cells(counts, factor, order), seed)
    return float((np.diff(rates, axis=0) > 0).all(axis=0).mean())


def _cells(counts: pd.DataFrame, factor: str, levels: Sequence[str]) -> np.ndarray:
    """[level, (yes, n)]. A level that a group lacks is an empty cell."""
    found = counts.set_index(factor)[["yes", "n"]]
    return found.reindex(list(map(str, levels)), fill_value=0).to_numpy()


def _draw(cells: np.ndarray, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    return np.array([random.beta(yes + 1, n - yes + 1, _DRAWS) for yes, n in cells])


def _contrast(cells: np.ndarray, seed: int) -> dict[str, object]:
    (yes_first, n_first), (yes_second, n_second) = cells
    first, second = _draw(cells, seed)
    difference = np.quantile(second - first, _TAILS)
    odds_ratio = np.quantile(second * (1 - first) / (first * (1 - second)), _TAILS)
    # Each posterior is an order statistic of n + 1 uniforms, so their order is hypergeometric.
    probability = stats.hypergeom.sf(
        yes_first, n_first + n_second + 2, n_first + 1, yes_first + yes_second + 1
    )
    return {
        "yes_first": yes_first,
        "n_first": n_first,
        "yes_second": yes_second,
        "n_second": n_second,
        "probability": float(probability),
        "difference_low": difference[0],
        "difference_high": difference[1],
        "odds_ratio_low": odds_ratio[0],
        "odds_ratio_high": odds_ratio[1],
        "note": "" if n_first and n_second else _PRIOR_ONLY,
    }
