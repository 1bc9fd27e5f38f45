"""Cross-validate probes at every layer, beside the same probes on shuffled labels."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.model_selection import GroupKFold
from torch import Tensor

from bailscope.errors import BailscopeError
from bailscope.probes.probe import KINDS, Features, Labels, two_classes

Folds = list[tuple[np.ndarray, np.ndarray]]

# Variation below this share of the residuals' length is rounding, which could encode batch order.
_ROUNDING = 1e-5


def by_layer(
    residuals: Float[Tensor, "item layer d_model"],
    labels: ArrayLike,
    clusters: ArrayLike,
    *,
    folds: int = 5,
    shuffles: int = 3,
    seed: int = 0,
) -> pd.DataFrame:
    """Held-out `auc` and `shuffled_auc` for each `layer` (the second axis) and `kind` of probe.

    No cluster is on both sides of a fold. The AUC counts `pairs` within folds only, as scores
    from different folds' probes are not on one scale.
    """
    truth, groups = two_classes(labels, len(residuals)), np.asarray(clusters)
    count = min(folds, len(np.unique(groups)))
    if count < 2 or len(groups) != len(truth):
        raise BailscopeError("Probes need a cluster for each item, and at least two clusters.")
    parts = list(GroupKFold(count, shuffle=True, random_state=seed).split(truth, groups=groups))
    if not _usable(parts, truth):
        raise BailscopeError("No fold has both classes on both sides; probes need more clusters.")
    generator = np.random.default_rng(seed)
    draws = (generator.permutation(truth) for _ in range(20 * shuffles))
    shuffled = [draw for draw in draws if _usable(parts, draw)][:shuffles]
    rows = []
    for layer in range(residuals.shape[1]):
        features = _within_span(residuals[:, layer].detach().cpu().double().numpy())
        for kind in KINDS:
            auc, *chance = (_auc(features, each, parts, kind) for each in [truth, *shuffled])
            rows.append((layer, kind, auc, np.mean(chance) if chance else np.nan))
    table = pd.DataFrame(rows, columns=["layer", "kind", "auc", "shuffled_auc"])
    return table.assign(pairs=sum(_pairs(truth[test]) for _, test in _usable(parts, truth)))


def _within_span(features: Features) -> Float[np.ndarray, "item axis"]:
    """The same points in as few coordinates as there are items. Both probes ignore rotations."""
    centred = features - features.mean(0)
    if np.linalg.norm(centred) <= _ROUNDING * np.linalg.norm(features):
        return np.zeros((len(features), 1))
    if len(centred) >= centred.shape[1]:
        return centred
    return np.transpose(np.linalg.qr(centred.T, mode="r"))


def _usable(parts: Folds, labels: Labels) -> Folds:
    return [part for part in parts if all(0 < labels[side].mean() < 1 for side in part)]


def _pairs(labels: Labels) -> int:
    return int(labels.sum() * (~labels).sum())


def _auc(features: Features, labels: Labels, parts: Folds, kind: str) -> float:
    ordered = pairs = 0.0
    for train, test in _usable(parts, labels):
        weights, _ = KINDS[kind](features[train], labels[train])
        positives = labels[test].sum()
        ranks = rankdata(features[test] @ weights)
        ordered += ranks[labels[test]].sum() - positives * (positives + 1) / 2
        pairs += _pairs(labels[test])
    return float(ordered / pairs)
