"""Fit many probes to the same items at once, in the span of those items.

Both kinds of probe are weighted sums of the items, so their scores need only the items' dot
products. One product with that matrix then advances every fold and shuffle together.
"""

from __future__ import annotations

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

from bailscope.probes.probe import INVERSE_PENALTY, Features

ByFit = Float[np.ndarray, "item fit"]
Marks = Bool[np.ndarray, "item fit"]
EachFit = Float[np.ndarray, " fit"]

# The intercept is a constant feature this much larger than the rest, and so all but unpenalised.
_INTERCEPT = 30.0
_NEWTON_STEPS = 50
_CONJUGATE_STEPS = 200
_HALVINGS = 20
_TOLERANCE = 1e-4
_STEP_TOLERANCE = 0.1


class Span:
    """Centred features, of root-mean-square length 1."""

    def __init__(self, centred: Features) -> None:
        self._features = centred / np.sqrt(np.vdot(centred, centred) / len(centred))
        self._squares = np.einsum("if,if->i", self._features, self._features)
        wide = 2 * centred.shape[1] >= len(centred)
        self._products = self._features @ self._features.T if wide else None

    def mass_mean(self, positive: Marks, train: Marks) -> ByFit:
        """Every item's score under each fit, up to a constant."""
        return self._scores(class_weights(positive, train) * (2 * positive - 1))

    def logistic(self, positive: Marks, train: Marks) -> ByFit:
        """As `probes.fit` on each fit's training items, by Newton's method."""
        weights, shares = class_weights(positive, train), train / train.sum(0)
        variance = self._squares @ shares - _dot(shares, self._scores(shares))
        penalty, signs = variance.clip(1e-12) / INVERSE_PENALTY, 2 * positive - 1

        def loss(amounts: ByFit, scores: ByFit) -> EachFit:
            misfit = _dot(weights, np.logaddexp(0, -signs * scores))
            return misfit + penalty * _dot(amounts, scores) / 2

        amounts, scores = np.zeros(train.shape), np.zeros(train.shape)
        for _ in range(_NEWTON_STEPS):
            chance, before = expit(scores), loss(amounts, scores)
            descent = weights * (positive - chance) - penalty * amounts
            step, moved = self._newton_step(descent, weights * chance * (1 - chance), penalty)
            size = np.ones(len(penalty))
            for _ in range(_HALVINGS):
                worse = loss(amounts + size * step, scores + size * moved) > before * (1 + 1e-12)
                if not worse.any():
                    break
                size[worse] /= 2
            amounts, scores = amounts + size * step, scores + size * moved
            if (_dot(descent, moved) <= _TOLERANCE**2 * before).all():
                break
        return scores

    def _newton_step(
        self, descent: ByFit, curvature: ByFit, penalty: EachFit
    ) -> tuple[ByFit, ByFit]:
        """Conjugate gradients, with lengths measured between the probes that amounts stand for."""
        step, moved = np.zeros(descent.shape), np.zeros(descent.shape)
        left = heading = descent
        left_scores = heading_scores = self._with_intercept(left)
        length = _dot(left, left_scores)
        enough = _STEP_TOLERANCE**2 * length
        for _ in range(_CONJUGATE_STEPS):
            if not (going := length > enough.clip(0)).any():
                break
            bent = curvature * heading_scores + penalty * heading
            size = _ratio(length, _dot(heading_scores, bent), going)
            step, moved = step + size * heading, moved + size * heading_scores
            left = left - size * bent
            left_scores = self._with_intercept(left)
            earlier, length = length, _dot(left, left_scores)
            kept = _ratio(length, earlier, going)
            heading, heading_scores = left + kept * heading, left_scores + kept * heading_scores
        return step, moved

    def _with_intercept(self, amounts: ByFit) -> ByFit:
        return self._scores(amounts) + _INTERCEPT**2 * amounts.sum(0)

    def _scores(self, amounts: ByFit) -> ByFit:
        if self._products is None:
            return self._features @ (self._features.T @ amounts)
        return self._products @ amounts


def class_weights(positive: Marks, train: Marks) -> ByFit:
    """Weight each fit's training items so that the two classes count equally. Held-out items get no
    weight."""
    own_class = np.where(positive, (positive & train).sum(0), (~positive & train).sum(0))
    return train * train.sum(0) / (2 * own_class)


def _dot(first: ByFit, second: ByFit) -> EachFit:
    return np.einsum("if,if->f", first, second)


def _ratio(top: EachFit, bottom: EachFit, wanted: Bool[np.ndarray, " fit"]) -> EachFit:
    return np.divide(top, bottom, out=np.zeros(len(top)), where=wanted & (bottom > 0))
