"""Give a probe a threshold for a stated false-positive rate, on clusters that it never saw."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.base import arrays
from bailscope.base.errors import BailscopeError
from bailscope.probes.probe import Labels, Probe, fit, two_classes, with_origin
from bailscope.stats.means import Estimate, cluster_mean

# As a share of the scores' spread. Scores that tie with the threshold must not pass it by rounding.
_MARGIN = 1e-3
_FEWEST = 4  # Clusters with positives. Half are held out, and an interval takes two.


def monitor(
    residuals: Float[Tensor, "item d_model"],
    labels: ArrayLike,
    clusters: ArrayLike | Sequence[str],
    false_positive_rate: float = 0.05,
    *,
    kind: str = "logistic",
    seed: int = 0,
    **about: Any,
) -> Probe:
    """Fit a probe on half of the clusters, and set its `threshold` on the other half.

    On average over such fits, at most `false_positive_rate` of the negatives in fresh clusters of
    the same kind score above it. The probe is not fitted again, as that would change its scale.
    Other keywords set the `Probe`'s fields, such as `layer`.
    """
    require_rate(false_positive_rate)
    features = torch.from_numpy(arrays.features(residuals))
    truth, names = two_classes(labels, len(features)), arrays.on_host(clusters)
    if features.ndim != 2 or names.shape != truth.shape or pd.isna(names).any():
        raise BailscopeError("A monitor needs one layer's residuals, and a cluster for each.")
    codes, distinct = pd.factorize(names.astype(str), sort=True)
    held = _held_out(truth, codes, seed)
    positive, negative = held & truth, held & ~truth
    allowed = _allowed(codes[negative], false_positive_rate)
    if (count := len(set(codes[truth]))) < _FEWEST:
        raise BailscopeError(f"A monitor needs positives in {_FEWEST} clusters, not in {count}.")
    about = with_origin(residuals, about)
    about["clusters"] = tuple(sorted({*about.get("clusters", ()), *distinct.tolist()}))
    probe = fit(features[~held], truth[~held], kind, **about)
    scores = probe(features).double().numpy()
    threshold = float(np.sort(scores[negative])[-1 - allowed] + _MARGIN * scores[~held].std())
    recall = cluster_mean(scores[positive] > threshold, codes[positive], bounds=(0, 1))
    probe = replace(probe, threshold=threshold, target_rate=float(false_positive_rate))
    rate = _rate(scores[negative] > threshold, codes[negative])
    return replace(probe, recall=recall, false_positive_rate=rate)


def require_rate(rate: float) -> None:
    if not 0 < rate < 0.5:
        raise BailscopeError(f"A false-positive rate is above 0 and below 0.5, not {rate}.")


def _held_out(truth: Labels, codes: Int[np.ndarray, " item"], seed: int) -> Labels:
    """Every other cluster in a random order, among those with positives, negatives and both."""
    classes = np.sign(np.bincount(codes, truth)) - np.sign(np.bincount(codes, ~truth))
    order = np.lexsort((np.random.default_rng(seed).random(len(classes)), classes))
    return np.isin(codes, order[::2])


def _allowed(codes: Int[np.ndarray, " negative"], rate: float) -> int:
    """How many held-out negatives may be flagged. This is conformal risk control over clusters:
    the rate must hold even with one more cluster, as large as the largest and flagged whole."""
    largest = int(np.bincount(codes).max(initial=1))
    needed = math.ceil(largest / rate - largest - 1e-9)
    if len(codes) < needed:
        raise BailscopeError(
            f"A false-positive rate of {rate:g} needs {needed:,} held-out negatives if a cluster "
            f"has up to {largest:,}, but there are {len(codes):,}. Half of the clusters are held "
            f"out, so give about {2 * needed:,} negatives in more clusters, or allow a higher rate."
        )
    return max(0, math.floor(rate * (len(codes) + largest) - largest + 1e-9))


def _rate(flags: Labels, codes: Int[np.ndarray, " negative"]) -> Estimate:
    """These negatives set the threshold, so the upper end adds a cluster that is flagged whole."""
    extra = np.ones(np.bincount(codes).max(), int)
    worst = cluster_mean(np.r_[flags, extra], np.r_[codes, -extra], bounds=(0, 1))
    return replace(cluster_mean(flags, codes, bounds=(0, 1)), high=worst.high)
