"""Bradley–Terry strengths from pairwise choices, and which pairs to compare next."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse
from scipy.special import expit

_MEANS, _COUNTS = ["mean0", "mean1"], ["count0", "count1"]
_MOST_STEPS = 50
_SETTLED = 1e-3
_NO_MISFIT = 1e-6

Vector = Float[np.ndarray, " value"]
Square = Float[np.ndarray, "task task"]


@dataclass(frozen=True)
class Strengths:
    """In log-odds, around a mean of zero."""

    estimates: pd.Series
    covariance: Square

    def errors(self, against: str | None = None) -> pd.Series:
        """Of each strength, or of its difference from one task's."""
        variances = self.covariance.diagonal()
        if against is not None:
            at = self.estimates.index.get_loc(against)
            variances = variances + variances[at] - 2 * self.covariance[at]
        return pd.Series(np.sqrt(variances.clip(0)), self.estimates.index)


def pooled(trials: pd.DataFrame, exact: bool) -> pd.DataFrame:
    """Return a row for each pair of `item` and `other`, with how often the other `won`, and the
    mean score and count in each order. A pair that lacks an answer in either order is left out."""
    scored = trials[np.isfinite(trials["score"].astype(float))].astype({"score": float})
    scored = scored.assign(order=pd.factorize(scored["order"], sort=True)[0])
    orders = scored.groupby(["item", "other", "order"])["score"].agg(["mean", "size"]).unstack()
    orders = orders.reindex(columns=list(product(["mean", "size"], [0, 1]))).dropna()
    pairs = orders.set_axis([*_MEANS, *_COUNTS], axis=1).reset_index()
    mean = pairs[_MEANS].mean(axis=1)
    return pairs.assign(won=expit(mean) if exact else mean)


def fit(pairs: pd.DataFrame, exact: bool) -> Strengths:
    """The posterior under a normal prior whose spread is estimated too. Without one, comparing
    neighbours would spread the estimates too widely.

    Exact log-odds are fitted by least squares, with any bias for one place averaged out. Sampled
    choices are fitted by a logit with a term for that bias. Errors grow with how badly one order
    fits. Tasks that no chain of comparisons links to the most are left out.
    """
    design, names = _design(pairs := _linked(pairs))
    if exact:
        mean, covariance = _posterior(design, pairs[_MEANS].mean(axis=1).to_numpy(), None)
    else:
        places = np.repeat([[1.0], [-1.0]], len(pairs), axis=0)
        design = sparse.hstack([sparse.vstack([design, design]), places], format="csr")
        shares, counts = (pairs[each].to_numpy().T.ravel() for each in (_MEANS, _COUNTS))
        mean, covariance = _posterior(design, shares, counts)
    mean, covariance = mean[: len(names)], covariance[: len(names), : len(names)]
    covariance = covariance - covariance.mean(0) - covariance.mean(1)[:, None] + covariance.mean()
    return Strengths(pd.Series(mean - mean.mean(), names), covariance)


def _design(pairs: pd.DataFrame) -> tuple[sparse.csr_array, pd.Index]:
    """A row for each pair: the other's strength less the item's."""
    codes, names = pd.factorize(pd.concat([pairs["item"], pairs["other"]]))
    signs, rows = np.repeat([-1.0, 1.0], len(pairs)), np.tile(np.arange(len(pairs)), 2)
    return sparse.csr_array((signs, (rows, codes))), names


def _linked(pairs: pd.DataFrame) -> pd.DataFrame:
    design, names = _design(pairs)
    _, groups = sparse.csgraph.connected_components(abs(design.T @ design))
    return pairs[pairs["item"].isin(names[groups == np.bincount(groups).argmax()])]


def _posterior(
    design: sparse.csr_array, observed: Vector, counts: Vector | None
) -> tuple[Vector, Square]:
    """Newton's method, with MacKay's updates of the prior's variance and of the dispersion."""
    mean, spread, dispersion = np.zeros(design.shape[1]), 1.0, 1.0
    for _ in range(_MOST_STEPS):
        if counts is None:
            weights, misses = np.ones(len(observed)), observed - design @ mean
        else:
            expected = expit(design @ mean)
            weights, misses = counts * expected * (1 - expected), counts * (observed - expected)
        precision = ((design.T * weights) @ design).toarray() / dispersion
        covariance = np.linalg.inv(precision + np.eye(len(mean)) / spread)
        step = covariance @ (design.T @ misses / dispersion - mean / spread)
        mean, fitted = mean + step, len(mean) - covariance.trace() / spread
        # One more task of unit strength, so that a few alike do not make the prior a spike.
        spread = (mean @ mean + 1) / (fitted + 1)
        misfit = (misses - weights * (design @ step)) ** 2 @ (1 / weights) / (len(misses) - fitted)
        before, dispersion = dispersion, max(misfit, _NO_MISFIT if counts is None else 1)
        if abs(step).max() < _SETTLED and abs(dispersion / before - 1) < _SETTLED:
            break
    return mean, covariance


def next_pairs(
    tasks: Collection[str],
    strengths: Strengths | None,
    compared: Collection[frozenset[str]],
    generator: np.random.Generator,
) -> Iterator[tuple[str, str]]:
    """Each task with its nearest new neighbour, in an order drawn from what is known so far."""
    known = pd.DataFrame(index=list(tasks), columns=["mean", "error"], dtype=float)
    if strengths:
        known = known.assign(mean=strengths.estimates, error=strengths.errors())
    drawn = generator.normal(known["mean"].fillna(0), known["error"].fillna(1))
    waiting = list(known.index[np.argsort(drawn, kind="stable")])[:: generator.choice([1, -1])]
    while waiting:
        task = waiting.pop(0)
        fresh = (each for each in waiting if frozenset((task, each)) not in compared)
        if (partner := next(fresh, None)) is not None:
            waiting.remove(partner)
            yield task, partner
