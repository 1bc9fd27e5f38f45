"""Logistic regression on one factor, with a normal random intercept for each cluster.

It is fitted by maximum likelihood. statsmodels has only Bayesian approximations, and its
variational intervals are far too narrow between clusters (benchmarks/clustered_models.py).
"""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import optimize, stats
from scipy.special import expit, log_expit, logit, logsumexp

from bailscope.stats.contrasts import against_reference, empty, in_one_cluster, separated
from bailscope.stats.counts import Counts, count
from bailscope.stats.p_values import floored

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(41)
_LARGEST_SD = 10.0  # Beyond this the quadrature is no longer accurate.
_COLUMNS = [
    *("level", "reference", "coefficient", "se", "p"),
    *("odds_ratio", "odds_ratio_low", "odds_ratio_high", "cluster_sd", "note"),
]


def mixed_logit(
    table: pd.DataFrame, outcome: str, factor: str, cluster: str, *, reference: str | None = None
) -> pd.DataFrame:
    """Each level's log odds ratio against `reference` (by default the first), with 95% intervals.

    The ratio compares two levels at the same cluster intercept, so it is further from 1 than the
    population-wide one of `cluster_logit`. It is assumed to be the same in every cluster.
    """
    base, others = against_reference(table, factor, reference)
    counts = count(table, outcome, factor, cluster)
    # A separated level's coefficient runs to infinity, where its rows no longer affect the rest.
    fit = _fit(counts, [level for level in counts.levels if not separated(counts, level)])
    rows = []
    for level in others:
        fault = (
            empty(counts, base, level)
            or separated(counts, base, level)
            or in_one_cluster(counts, base, level)
        )
        found = {"note": fault or fit} if fault or isinstance(fit, str) else fit.ratio(level, base)
        rows.append({"level": level, "reference": base, **found})
    return pd.DataFrame(rows, columns=_COLUMNS)


@dataclass(frozen=True)
class _Fit:
    """`parameters` are each level's log-odds, then the intercepts' standard deviation."""

    levels: list[str]
    parameters: np.ndarray
    covariance: np.ndarray
    freedom: int

    def ratio(self, level: str, base: str) -> dict[str, object]:
        contrast = np.array([*((each == level) - (each == base) for each in self.levels), 0])
        coefficient = contrast @ self.parameters
        error = math.sqrt(contrast @ self.covariance @ contrast)
        margin, sd = stats.t.ppf(0.975, self.freedom) * error, abs(self.parameters[-1])
        return {
            "coefficient": coefficient,
            "se": error,
            "p": float(floored(2 * stats.t.sf(abs(coefficient) / error, self.freedom))),
            "odds_ratio": np.exp(coefficient),
            "odds_ratio_low": np.exp(coefficient - margin),
            "odds_ratio_high": np.exp(coefficient + margin),
            "cluster_sd": sd if sd > 1e-3 else 0.0,
            "note": "" if sd > 1e-3 else "the fit finds no variation between clusters",
        }


def _fit(counts: Counts, levels: list[str]) -> _Fit | str:
    """The fit to these levels, or why there is none."""
    at = [counts.levels.index(level) for level in levels]
    present = counts.total[:, at].any(axis=1)
    yes, total = counts.yes[present][:, at], counts.total[present][:, at]
    # Clusters, less the directions in which the levels differ only between clusters.
    within = np.diag(total.sum(axis=0)) - total.T @ (total / total.sum(axis=1, keepdims=True))
    freedom = len(total) - int((np.linalg.eigvalsh(within) < 1e-6).sum())
    if len(levels) < 2 or freedom < 1:
        return "there are too few clusters to show how they vary"
    if total.sum() == len(total):
        return "each cluster has one row, so its intercept cannot be told from chance"
    if _never_contradicts(yes, total):
        return "separation: a cluster and a level fix the outcome, so the model has no finite fit"
    patterns, repeats = np.unique(np.stack([yes, total], axis=1), axis=0, return_counts=True)
    data = (patterns[:, 0], patterns[:, 1], repeats / len(total))
    start = np.append(logit(yes.sum(axis=0) / total.sum(axis=0)), 1.0)
    best = optimize.minimize(_loss, start, data, "BFGS", jac=True, options={"gtol": 1e-7}).x
    slopes = optimize.approx_fprime(best, lambda each: _loss(each, *data)[1], 1e-5)
    information, gradient = (slopes + slopes.T) * len(total) / 2, _loss(best, *data)[1] * len(total)
    if abs(best[-1]) > _LARGEST_SD:
        return "clusters differ too much for the model to be fitted accurately"
    if np.linalg.eigvalsh(information)[0] < 1e-6 or (
        gradient @ np.linalg.solve(information, gradient) > 1e-3
    ):
        return "the fit did not converge"
    return _Fit(levels, best, np.linalg.inv(information), freedom)


def _never_contradicts(yes: np.ndarray, total: np.ndarray) -> bool:
    """No cell holds both outcomes, and no two levels ever differ in both directions."""
    if ((yes > 0) & (yes < total)).any():
        return False
    beats = (yes > 0).T.astype(float) @ (yes < total)
    return not any(beats[a, b] and beats[b, a] for a, b in combinations(range(len(beats)), 2))


def _loss(
    parameters: np.ndarray, yes: np.ndarray, total: np.ndarray, weight: np.ndarray
) -> tuple[float, np.ndarray]:
    """Minus the log-likelihood and its gradient, by adaptive Gauss–Hermite quadrature."""
    log_odds, sd = parameters[:-1], parameters[-1]
    mode, width = _modes(log_odds, sd, yes, total)
    z = mode + width * _NODES[:, None]  # [node, cluster], in units of sd
    linear = log_odds + sd * z[:, :, None]
    terms = (total * log_expit(linear) - (total - yes) * linear).sum(axis=2)
    terms += (np.log(_NODE_WEIGHTS) + _NODES**2 / 2)[:, None] - z**2 / 2 + np.log(width)
    likelihood = logsumexp(terms, axis=0)
    scores = (weight * np.exp(terms - likelihood))[:, :, None] * (yes - total * expit(linear))
    gradient = np.append(scores.sum(axis=(0, 1)), (scores.sum(axis=2) * z).sum())
    return -weight @ likelihood, -gradient


def _modes(
    log_odds: np.ndarray, sd: float, yes: np.ndarray, total: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where each cluster's intercept is likeliest, and how wide that peak is."""
    mode = np.zeros(len(yes))
    longest = 1 / max(abs(sd), 1e-9)  # A longer Newton step can overshoot a logistic for ever.
    for _ in range(100):
        rate = expit(log_odds + sd * mode[:, None])
        curvature = 1 + sd**2 * (total * rate * (1 - rate)).sum(axis=1)
        step = (sd * (yes - total * rate).sum(axis=1) - mode) / curvature
        mode += step.clip(-longest, longest)
        if np.abs(step).max() < 1e-9:
            break
    return mode, curvature**-0.5
