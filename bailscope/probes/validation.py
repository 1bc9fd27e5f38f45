"""Cross-validate probes at every layer, beside shuffled labels, length and the bare text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from numpy.typing import ArrayLike
from scipy.stats import rankdata
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GroupKFold
from torch import Tensor

from bailscope.base import arrays
from bailscope.base.errors import BailscopeError
from bailscope.models.activations import Activations
from bailscope.probes.probe import KINDS, Features, Labels, two_classes
from bailscope.probes.span import ByFit, Marks, Span, class_weights

States = Float[Tensor, "item layer d_model"] | Activations
Folds = list[tuple[np.ndarray, np.ndarray]]

# Variation below this share of the residuals' length is rounding, which could encode batch order.
_ROUNDING = 1e-5
_MOST_WORDS = 4096
_NO_FOLD = "No fold has both classes on both sides; probes need more clusters."


def by_layer(
    residuals: States,
    labels: ArrayLike,
    clusters: ArrayLike,
    *,
    folds: int = 5,
    shuffles: int = 3,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate each `kind` of probe at every `layer`, and return the held-out `auc`.

    `shuffled_auc` is the same with shuffled labels, as a measure of chance. No cluster is on both
    sides of a fold. Positive and negative items are compared only within a fold, as different
    folds' probes are not on one scale, and `pairs` counts those comparisons.
    """
    truth = two_classes(labels, len(residuals))
    parts = _folds(truth, clusters, folds, seed)
    generator = np.random.default_rng(seed)
    draws = (generator.permutation(truth) for _ in range(20 * shuffles))
    shuffled = [draw for draw in draws if _usable(parts, draw)][:shuffles]
    fits = _Fits.of([truth, *shuffled], parts)
    rows = []
    for index, layer in enumerate(_layers(residuals)):
        for kind, (auc, *chance) in fits.aucs(_at(residuals, index), KINDS).items():
            rows.append((layer, kind, auc, np.mean(chance) if chance else np.nan))
    table = pd.DataFrame(rows, columns=["layer", "kind", "auc", "shuffled_auc"])
    return table.assign(pairs=sum(_pairs(truth[test]) for _, test in _usable(parts, truth)))


def baselines(
    texts: Sequence[str], labels: ArrayLike, clusters: ArrayLike, *, folds: int = 5, seed: int = 0
) -> dict[str, float]:
    """Return the held-out AUC of classifiers that see only a text's `length`, or only its `words`.

    They use the same folds as `by_layer`, so you can see how much a probe adds to them.
    """
    truth = two_classes(labels, len(texts := arrays.listed(texts, "texts")))
    parts = _folds(truth, clusters, folds, seed)
    words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]|^$", max_features=_MOST_WORDS)
    features = {
        "length": np.log1p([[len(text)] for text in texts]),
        "words": words.fit_transform(texts).toarray(),
    }
    fits = _Fits.of([truth], parts)
    return {name: fits.aucs(each, ["logistic"])["logistic"][0] for name, each in features.items()}


def transfer(
    source: States,
    source_labels: ArrayLike,
    target: States,
    target_labels: ArrayLike,
    clusters: ArrayLike,
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Test at each `layer` how well a probe for one set of labels predicts another.

    A mass-mean probe is fitted to `source` and `source_labels`, and its `auc` is measured on
    `target` and `target_labels`. Both must hold the same items in the same order. The probe never
    sees the clusters that it is scored on.
    """
    taught, truth = (two_classes(each, len(source)) for each in (source_labels, target_labels))
    parts = [
        part for part in _folds(truth, clusters, folds, seed) if 0 < taught[part[0]].mean() < 1
    ]
    if not _usable(parts, truth):
        raise BailscopeError(_NO_FOLD)
    fits, rows = _Fits.of([truth], parts), []
    taught_by_fit = np.broadcast_to(taught[:, None], fits.train.shape)
    amounts = class_weights(taught_by_fit, fits.train) * (2 * taught_by_fit - 1)
    if _layers(source) != _layers(target):
        raise BailscopeError("The source and the target hold different layers.")
    for index, layer in enumerate(_layers(source)):
        lesson, features = (_centred(_at(each, index)) for each in (source, target))
        rows.append((layer, fits.pooled(features @ (lesson.T @ amounts))[0]))
    return pd.DataFrame(rows, columns=["layer", "auc"])


def across(
    residuals: States,
    labels: ArrayLike,
    tags: ArrayLike,
    clusters: ArrayLike,
    *,
    folds: int = 5,
    seed: int = 0,
) -> pd.DataFrame:
    """Test at each `layer` how well a probe fitted on items with one tag works on another tag.

    For each pair of tags, a mass-mean probe is fitted on the `source` tag's items, and its `auc` is
    measured on the `target` tag's. It never sees the clusters that it is scored on, so give
    translations of one prompt the same cluster. The AUC is NaN if no fold has both classes.
    """
    truth, tagged = two_classes(labels, len(residuals)), arrays.on_host(tags)
    if tagged.shape != truth.shape or pd.isna(tagged).any():
        raise BailscopeError(f"Give a tag for each of the {len(truth)} residuals.")
    parts, rows = _folds(truth, clusters, folds, seed), []
    for index, layer in enumerate(_layers(residuals)):
        features = _centred(_at(residuals, index))
        for source, target in product(pd.unique(tagged), repeat=2):
            own = [(a[tagged[a] == source], b[tagged[b] == target]) for a, b in parts]
            usable = _usable([part for part in own if all(map(len, part))], truth)
            aucs = [_mass_mean_auc(features, truth, *part) for part in usable]
            pairs = [_pairs(truth[test]) for _, test in usable]
            auc = np.average(aucs, weights=pairs) if usable else np.nan
            rows.append((layer, source, target, auc, sum(pairs)))
    return pd.DataFrame(rows, columns=["layer", "source", "target", "auc", "pairs"])


def _mass_mean_auc(features: Features, truth: Labels, train: np.ndarray, test: np.ndarray) -> float:
    weights, _ = KINDS["mass_mean"](features[train], truth[train])
    varies = _centred(features[test]).any() and _centred(features[train]).any()
    return roc_auc_score(truth[test], features[test] @ weights) if varies else 0.5


@dataclass(frozen=True)
class _Fits:
    """A column for each usable fold of each labelling."""

    positive: Marks
    train: Marks
    labelling: Int[np.ndarray, " fit"]

    @classmethod
    def of(cls, labellings: Sequence[Labels], parts: Folds) -> "_Fits":
        columns = [
            (labels, np.isin(np.arange(len(labels)), train), number)
            for number, labels in enumerate(labellings)
            for train, _ in _usable(parts, labels)
        ]
        return cls(*(np.stack(each, -1) for each in zip(*columns, strict=True)))

    def aucs(self, features: Features, kinds: Iterable[str]) -> dict[str, list[float]]:
        """For each kind of probe, each labelling's held-out AUC."""
        centred = _centred(features)
        if not centred.any():
            return dict.fromkeys(kinds, self.pooled(np.zeros(self.train.shape)))
        span = Span(centred)
        return {kind: self.pooled(getattr(span, kind)(self.positive, self.train)) for kind in kinds}

    def pooled(self, scores: ByFit) -> list[float]:
        ordered, pairs = [], []
        for own, positive, train in zip(scores.T, self.positive.T, self.train.T, strict=True):
            # Items with the same features must tie, whatever order their products were summed in.
            ranks = rankdata(np.round(own[~train] / (abs(own).max() or 1), 10))
            count = (held_out := positive[~train]).sum()
            ordered.append(ranks[held_out].sum() - count * (count + 1) / 2)
            pairs.append(_pairs(held_out))
        return (np.bincount(self.labelling, ordered) / np.bincount(self.labelling, pairs)).tolist()


def _folds(truth: Labels, clusters: ArrayLike, folds: int, seed: int) -> Folds:
    given: Any = clusters
    groups = arrays.on_host(given if hasattr(given, "ndim") else arrays.listed(given, "clusters"))
    if pd.isna(groups).any():
        raise BailscopeError("An item's cluster is missing (NaN or None).")
    count = min(folds, len(np.unique(groups)))
    if count < 2 or len(groups) != len(truth):
        raise BailscopeError("Probes need a cluster for each item, and at least two clusters.")
    parts = list(GroupKFold(count, shuffle=True, random_state=seed).split(truth, groups=groups))
    if not _usable(parts, truth):
        raise BailscopeError(_NO_FOLD)
    return parts


def _layers(states: States) -> tuple[int, ...]:
    """A tensor does not know which layers it holds, so they are numbered along its second axis."""
    return states.layers if isinstance(states, Activations) else tuple(range(states.shape[1]))


def _at(residuals: States, layer: int) -> Features:
    return arrays.features(residuals[:, layer])


def _centred(features: Features) -> Features:
    centred = features - features.mean(0)
    return centred * (np.linalg.norm(centred) > _ROUNDING * np.linalg.norm(features))


def _usable(parts: Folds, labels: Labels) -> Folds:
    return [part for part in parts if all(0 < labels[side].mean() < 1 for side in part)]


def _pairs(labels: Labels) -> int:
    return int(labels.sum() * (~labels).sum())
