"""Logistic regression on categories, with standard errors that respect clusters."""

import warnings

import numpy as np
import pandas as pd
from scipy import linalg, optimize, sparse, stats
from scipy.special import expit

from bailscope.base.errors import BailscopeError
from bailscope.stats.columns import Names, answered, as_names, level_named
from bailscope.stats.counts import check_levels
from bailscope.stats.p_values import floored

_FEW_CLUSTERS = 30
_ROUNDING = 1e-7


def cluster_logit(
    table: pd.DataFrame,
    outcome: str,
    factor: str,
    cluster: Names,
    *,
    reference: str | None = None,
    terms: Names = (),
) -> pd.DataFrame:
    """Each level's log odds ratio against `reference` (by default the first), with 95% intervals.

    `terms` are further categorical columns to adjust for. The variance is the sandwich with the
    usual small-sample factor, read against the normal. With two `cluster` columns it is the
    two-way variance, read against t on the smaller number of clusters less one.
    """
    ways = list(dict.fromkeys(as_names(cluster)))
    if len(ways) not in (1, 2):
        raise BailscopeError(f"Cluster by one column or two, not {len(ways)}.")
    predictors = list(dict.fromkeys([factor, *as_names(terms)]))
    rows = answered(table, outcome, *predictors, *ways)
    levels = list(rows[factor].cat.categories)
    check_levels(factor, len(levels))
    base = level_named(levels, reference) if reference is not None else next(iter(levels), "")
    others = [level for level in levels if level != base]
    groups = rows.groupby(list(dict.fromkeys([*predictors, *ways])), observed=True)[outcome]
    sums = groups.agg(["sum", "size"])
    cells, (yes, total) = sums.index.to_frame(index=False), sums.to_numpy(float).T
    design = _design(cells, factor, others, predictors[1:])
    pattern = cells.groupby(predictors, observed=True).ngroup().to_numpy()

    kept = ~_separated(design, pattern, yes, total)
    coefficient, variance = np.full((2, design.shape[1]), np.nan)
    if kept.any():
        coefficient, variance = _fit(design[kept], yes[kept], total[kept], cells.loc[kept, ways])
    coefficient, variance = coefficient[1 : len(levels)], variance[1 : len(levels)]

    fewest = min(cells.loc[kept, way].nunique() for way in ways)
    spread = cells[kept].groupby(factor, observed=False)[ways].nunique().min(axis=1)
    faults = [
        _fault(
            {level: (cells[factor] == level).to_numpy() for level in (base, other)},
            yes,
            total,
            estimated=not np.isnan(estimate),
            clusters=min(spread[base], spread[other]),
            variance=its_variance,
        )
        for other, estimate, its_variance in zip(others, coefficient, variance, strict=True)
    ]
    error = np.sqrt(np.where([bool(fault) for fault in faults], np.nan, variance))
    null = stats.norm() if len(ways) == 1 else stats.t(max(fewest - 1, 1))
    margin = null.ppf(0.975) * error
    caveat = _caveat(int(total[~kept].sum()), fewest)
    return pd.DataFrame(
        {
            "level": others,
            "reference": base,
            "coefficient": coefficient,
            "se": error,
            "p": floored(2 * null.sf(abs(coefficient) / error)),
            "odds_ratio": np.exp(coefficient),
            "odds_ratio_low": np.exp(coefficient - margin),
            "odds_ratio_high": np.exp(coefficient + margin),
            "note": [fault or caveat for fault in faults],
        }
    )


def _design(cells: pd.DataFrame, factor: str, others: list[str], terms: list[str]) -> np.ndarray:
    columns = [np.ones(len(cells)), *(cells[factor] == level for level in others)]
    for term in terms:
        check_levels(term, len(levels := cells[term].unique()))
        columns += [cells[term] == level for level in levels[1:]]
    return np.column_stack(columns).astype(float)


def _separated(
    design: np.ndarray, pattern: np.ndarray, yes: np.ndarray, total: np.ndarray
) -> np.ndarray:
    """The cells that infinite coefficients would predict perfectly, by linear programming.

    The rest keep their maximum-likelihood fit when these are dropped, which is the limit that a
    fit on all cells runs towards.
    """
    rate = np.bincount(pattern, yes) / np.bincount(pattern, total)
    pure = np.isin(rate, (0, 1))
    if not pure.any():
        return pure[pattern]
    distinct = design[np.unique(pattern, return_index=True)[1]]
    width, count = design.shape[1], int(pure.sum())
    wrong_way = distinct[pure] * (1 - 2 * rate[pure, None])
    best = optimize.linprog(
        np.r_[np.zeros(width), -np.ones(count)],
        A_ub=sparse.hstack([sparse.csr_array(wrong_way), sparse.eye_array(count)]),
        b_ub=np.zeros(count),
        A_eq=sparse.hstack(
            [sparse.csr_array(distinct[~pure]), sparse.csr_array((len(rate) - count, count))]
        ),
        b_eq=np.zeros(len(rate) - count),
        bounds=[(None, None)] * width + [(0, 1)] * count,
    )
    pure[pure] = best.x[width:] > 0.5
    return pure[pattern]


def _fit(
    design: np.ndarray, yes: np.ndarray, total: np.ndarray, clusters: pd.DataFrame
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients, NaN where the design does not determine one, and their variances."""
    from statsmodels.genmod.families import Binomial
    from statsmodels.genmod.generalized_linear_model import GLM

    basis = linalg.orth(design.T @ design, rcond=1e-11)
    reduced = design @ basis
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # It takes an exact fit to counts for separation.
        fitted = GLM(np.column_stack([yes, total - yes]), reduced, Binomial()).fit(tol=1e-10).params
    rate = expit(reduced @ fitted)
    information = reduced.T @ (reduced * (total * rate * (1 - rate))[:, None])
    influence = (reduced * (yes - total * rate)[:, None]) @ np.linalg.solve(information, basis.T)

    def variance(ways: list[str]) -> np.ndarray:
        sums = pd.DataFrame(influence).groupby([clusters[way].array for way in ways], observed=True)
        return (sums.sum().to_numpy() ** 2).sum(axis=0) * sums.ngroups / max(sums.ngroups - 1, 1)

    ways = list(clusters.columns)
    sandwich = sum(variance([way]) for way in ways) - (variance(ways) if len(ways) > 1 else 0)
    determined = (basis**2).sum(axis=1) > 1 - _ROUNDING
    small_sample = (total.sum() - 1) / max(total.sum() - basis.shape[1], 1)
    return np.where(determined, basis @ fitted, np.nan), sandwich * small_sample


def _fault(
    compared: dict[str, np.ndarray],
    yes: np.ndarray,
    total: np.ndarray,
    *,
    estimated: bool,
    clusters: int,
    variance: float,
) -> str:
    """Why a contrast has no test, if it has none. `compared` picks out each level's cells."""
    for level, cells in compared.items():
        if not cells.any():
            return f"{level} has no outcomes"
        if yes[cells].sum() in (0, total[cells].sum()):
            same = "yes" if yes[cells].any() else "no"
            return f"separation: every outcome of {level} is {same}, so there is no odds ratio"
    if not estimated:
        return "separation or overlap with the other terms leaves no odds ratio"
    if clusters < 2:
        return "a level lies in one cluster, which cannot show how clusters vary"
    if variance < _ROUNDING**2:
        return "the clustered variance is not positive, so there is no test"
    return ""


def _caveat(separated_rows: int, clusters: int) -> str:
    caveats = {
        f"{separated_rows} rows are perfectly predicted (separation) and add nothing": (
            separated_rows > 0
        ),
        f"with {clusters} clusters the standard error may be too small": clusters < _FEW_CLUSTERS,
    }
    return "; ".join(caveat for caveat, applies in caveats.items() if applies)
