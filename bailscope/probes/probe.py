"""Logistic and mass-mean probes."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.base import option_names, store
from bailscope.base.arrays import features, on_host
from bailscope.base.errors import BailscopeError
from bailscope.models.activations import origin_of
from bailscope.models.chat.prompt import Position
from bailscope.models.engine.rewrites import Stream
from bailscope.stats.means import Estimate

Features = Float[np.ndarray, "item feature"]
Labels = Bool[np.ndarray, " item"]
Weights = tuple[Float[np.ndarray, " feature"], float]

# On features of root-mean-square length 1, so that it means the same at every layer and width.
INVERSE_PENALTY = 100.0
_WIDEST_FOR_NEWTON = 128
_MEASURED = "recall", "false_positive_rate"


@dataclass(frozen=True, eq=False)
class Probe:
    """A linear classifier on the stream. Call it on residuals to get their scores.

    A score above `threshold` predicts the positive class. `layer` and `position` say where it
    reads, and `model` and `clusters` say what it was fitted on. They are set only if `fit` was
    given them, or could take them from stored activations. `monitor` sets the threshold for a
    `target_rate`, and measures `recall` and `false_positive_rate` on held-out clusters.
    """

    weights: Float[Tensor, " d_model"]
    bias: float
    kind: str
    layer: int | None = None
    position: Position = "prompt_end"
    model: str | None = None
    clusters: tuple[str, ...] = field(default=(), repr=False)
    threshold: float = 0.0
    target_rate: float | None = None
    recall: Estimate | None = None
    false_positive_rate: Estimate | None = None

    def __call__(self, residuals: Float[Tensor, "*batch d_model"]) -> Float[Tensor, "*batch"]:
        return residuals.float() @ self.weights.to(residuals.device) + self.bias

    def flags(self, residuals: Float[Tensor, "*batch d_model"]) -> Bool[Tensor, "*batch"]:
        return self(residuals) > self.threshold

    @property
    def hash(self) -> str:
        return store.digest(store.digest_array(self.weights.cpu().numpy()), self._about)

    def require_fit(self, stream: Stream) -> None:
        if len(self.weights) != stream.d_model or self.model not in (None, stream.fingerprint):
            raise BailscopeError("The probe was fitted on another model.")

    def save(self, path: store.PathLike) -> None:
        store.write_arrays(path, {"weights": self.weights.numpy()}, self._about)

    @property
    def _about(self) -> dict[str, Any]:
        """A plain probe has the file and the hash that it had before there were monitors."""
        about = {each.name: getattr(self, each.name) for each in fields(self)[1:]}
        about |= {name: asdict(about[name]) for name in _MEASURED if about[name]}
        optional = "threshold", "target_rate", *_MEASURED
        return {name: value for name, value in about.items() if name not in optional or value}


def fit(
    residuals: Float[Tensor, "item d_model"],
    labels: ArrayLike,
    kind: str = "logistic",
    **about: Any,
) -> Probe:
    """Fit a probe to one layer's residuals, with a label of 0 or 1 for each.

    `kind` is `logistic` or `mass_mean`. Other keywords set the `Probe`'s fields, such as `layer`.
    """
    option_names.require("probe", kind, KINDS)
    about = with_origin(residuals, about)
    given = features(residuals)
    weights, bias = KINDS[kind](given, two_classes(labels, len(given)))
    return Probe(torch.from_numpy(weights).float(), bias, kind, **about)


def with_origin(residuals: Tensor, about: dict[str, Any]) -> dict[str, Any]:
    origin = origin_of(residuals, about.get("layer"))
    return {name: value for name, value in origin.items() if name != "requests"} | about


def load(path: store.PathLike) -> Probe:
    arrays, about = store.read_arrays(path)
    if "weights" not in arrays:
        raise BailscopeError(f"{path} does not hold a probe.")
    about["clusters"] = tuple(about["clusters"])
    about |= {name: Estimate(**about[name]) for name in _MEASURED if name in about}
    return Probe(torch.from_numpy(arrays["weights"]), **about)


def two_classes(labels: ArrayLike, count: int) -> Labels:
    given = on_host(labels)
    if given.shape != (count,) or not np.isin(given, (0, 1)).all():
        raise BailscopeError(f"Give a label of 0 or 1 for each of the {count} residuals.")
    if given.sum() in (0, count):
        raise BailscopeError(
            f"A probe needs both classes, but {given.sum()} of {count} are positive."
        )
    return given.astype(bool)


def _logistic(features: Features, labels: Labels) -> Weights:
    from sklearn.linear_model import LogisticRegression

    centre = features.mean(0)
    spread = np.sqrt(features.var(0).sum()) or 1.0
    method = "newton-cholesky" if features.shape[1] <= _WIDEST_FOR_NEWTON else "lbfgs"
    solver = LogisticRegression(
        C=INVERSE_PENALTY, class_weight="balanced", solver=method, max_iter=1000
    )
    solver.fit((features - centre) / spread, labels)
    weights = solver.coef_[0] / spread
    return weights, float(solver.intercept_[0] - weights @ centre)


def _mass_mean(features: Features, labels: Labels) -> Weights:
    positive, negative = features[labels].mean(0), features[~labels].mean(0)
    return positive - negative, float((negative - positive) @ (positive + negative) / 2)


KINDS: dict[str, Callable[[Features, Labels], Weights]] = {
    "logistic": _logistic,
    "mass_mean": _mass_mean,
}
