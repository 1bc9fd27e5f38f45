"""Gates read a prompt's unedited stream, and say how much of an edit that row gets."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn.functional import normalize

from bailscope.base import store
from bailscope.base.arrays import features
from bailscope.base.errors import BailscopeError
from bailscope.directions import Direction
from bailscope.models.activations import Activations
from bailscope.models.chat.prompt import Position
from bailscope.models.engine.rewrites import Reader, Stream
from bailscope.models.model import Model
from bailscope.probes.probe import Probe, two_classes
from bailscope.steering.edit import Vector, check_fit, content, unit_of

Amounts = Float[Tensor, " row"]


class Gate(ABC):
    """A condition for `When`, which gives a number from 0 to 1 for a prompt's unedited stream.

    That number is how much of the edit the prompt gets. A hard gate gives only 0 (closed) or 1
    (open), and a soft gate gives anything between. Gates combine with `&`, `|` and `~`, and soft
    ones do so as independent probabilities do.
    """

    @abstractmethod
    def _open(self, read: Reader) -> Amounts: ...

    @property
    @abstractmethod
    def directions(self) -> tuple[Vector, ...]: ...

    @property
    @abstractmethod
    def hash(self) -> str: ...

    @property
    def is_soft(self) -> bool:
        return False

    def amounts(self, read: Reader, rows: int) -> list[float]:
        return self._open(read).tolist()

    def read(self, model: Model, conversations: Sequence[object]) -> Amounts:
        """How far the gate opens for each conversation."""
        self.check(model.local.stream, allow_other_model=True)
        return self._open(model.local.reader(model.local.render(conversations)))  # type: ignore[arg-type]

    def check(self, stream: Stream, allow_other_model: bool) -> None:
        for direction in self.directions:
            check_fit(direction, stream, allow_other_model)

    def __and__(self, other: Gate) -> Gate:
        return _All((self, other))

    def __or__(self, other: Gate) -> Gate:
        return _All((self, other), of_any=True)

    def __invert__(self) -> Gate:
        return _Not(self)


@dataclass(frozen=True, eq=False)
class DirectionGate(Gate):
    """A gate that opens where a prompt's coordinate along a direction is above `threshold`.

    It reads the direction's own layer and position. The default threshold is halfway between the
    two classes' means. With a `softness`, it opens gradually, along a logistic curve of that width.
    """

    direction: Direction
    threshold: float | None = None
    softness: float = 0.0

    def __post_init__(self) -> None:
        threshold, negative_mean = self.threshold, self.direction.negative_mean
        if threshold is None and negative_mean is not None:
            threshold = negative_mean + self.direction.scale / 2
        if threshold is None or math.isnan(threshold) or not self.softness >= 0:
            raise BailscopeError("This gate needs a threshold, and a softness from zero up.")
        object.__setattr__(self, "threshold", float(threshold))

    @staticmethod
    def tuned(
        directions: Sequence[Direction],
        residuals: Float[Tensor, "item layer d_model"] | Activations,
        labels: ArrayLike,
    ) -> Gate:
        """Return the gate that predicts `labels` with the best F1.

        It tries each direction and threshold, opening either above or below. If `residuals` is a
        tensor, it must hold every layer.
        """
        wanted, best = two_classes(labels, len(residuals)), []
        for direction in directions:
            is_stored = isinstance(residuals, Activations)
            states = residuals.at(direction.layer) if is_stored else residuals[:, direction.layer]  # type: ignore[union-attr]
            along = features(states) @ features(direction.vector)
            for side in (1, -1):
                f1, threshold = _best_cut(side * along, wanted)
                gate = DirectionGate(direction, side * threshold)
                best.append((f1, gate if side == 1 else ~gate))
        if not best:
            raise BailscopeError("Give one or more directions to choose a gate among.")
        return max(best, key=lambda pair: pair[0])[1]

    @property
    def directions(self) -> tuple[Vector, ...]:
        return (self.direction,)

    @property
    def hash(self) -> str:
        settings = self.direction.position, self.threshold, float(self.softness)
        return store.digest("direction", content(self.direction), settings)

    @property
    def is_soft(self) -> bool:
        return self.softness > 0

    def _open(self, read: Reader) -> Amounts:
        states = read(self.direction.position, self.direction.layer)  # type: ignore[arg-type]
        excess = states.double() @ self.direction.vector.cpu().double() - (self.threshold or 0)
        return (excess / self.softness).sigmoid() if self.softness else (excess > 0).double()


@dataclass(frozen=True, eq=False, repr=False)
class ProbeGate(Gate):
    """A gate that opens where a probe predicts its positive class.

    It reads the probe's own position unless `position` names another. If it is `soft`, the prompt
    gets the edit in proportion to the probe's probability.
    """

    probe: Probe
    layer: int
    _: KW_ONLY
    position: Position | None = None
    soft: bool = False

    def __post_init__(self) -> None:
        if self.soft and self.probe.kind != "logistic":
            raise BailscopeError("Only a logistic probe gives the probability that `soft` needs.")

    def __repr__(self) -> str:
        return f"ProbeGate(layer {self.layer}, {self._position}{', soft' * self.soft})"

    @property
    def directions(self) -> tuple[Vector, ...]:
        """As a direction, it is held to the model and the clusters that it was fitted on."""
        probe, unit = self.probe, unit_of(self.probe.weights).float()
        about = self._position, "probe", probe.model, probe.clusters
        return (Direction(unit, 1.0, None, int(self.layer), *about),)

    @property
    def hash(self) -> str:
        bias = self.probe.bias - (0 if self.soft else self.probe.threshold)
        settings = bias, int(self.layer), self._position, self.soft
        return store.digest("probe", content(self.probe.weights), settings)

    @property
    def is_soft(self) -> bool:
        return self.soft

    @property
    def _position(self) -> Position:
        return self.probe.position if self.position is None else self.position

    def _open(self, read: Reader) -> Amounts:
        scores = self.probe(read(self._position, self.layer)).double()
        return scores.sigmoid() if self.soft else (scores > self.probe.threshold).double()


@dataclass(frozen=True, eq=False, repr=False)
class CentroidGate(Gate):
    """A gate that opens if the centroid nearest to a prompt is one of those named in `opens_for`.

    Nearness is by cosine, which must also be above `least_cosine`.
    """

    centroids: Mapping[str, Tensor]
    opens_for: Sequence[str]
    layer: int
    _: KW_ONLY
    position: Position = "prompt_end"
    least_cosine: float = 0.85

    def __post_init__(self) -> None:
        names = (self.opens_for,) if isinstance(self.opens_for, str) else tuple(self.opens_for)
        if not names or not set(names) <= set(self.centroids):
            raise BailscopeError(f"A gate opens for some of {list(self.centroids)}, not {names}.")
        own = {name: each.detach().cpu().double().clone() for name, each in self.centroids.items()}
        object.__setattr__(self, "opens_for", names)
        object.__setattr__(self, "centroids", own)

    def __repr__(self) -> str:
        return f"CentroidGate({', '.join(self.opens_for)}, layer {self.layer}, {self.position})"

    @property
    def directions(self) -> tuple[Vector, ...]:
        return tuple(self.centroids.values())

    @property
    def hash(self) -> str:
        centroids = [(name in self.opens_for, content(c)) for name, c in self.centroids.items()]
        return store.digest(centroids, int(self.layer), self.position, self.least_cosine)

    def _open(self, read: Reader) -> Amounts:
        centroids = normalize(torch.stack(list(self.centroids.values())))
        nearest = (normalize(read(self.position, self.layer).double()) @ centroids.T).max(1)
        allowed = torch.tensor([name in self.opens_for for name in self.centroids])
        return (allowed[nearest.indices] & (nearest.values > self.least_cosine)).double()


@dataclass(frozen=True, eq=False, repr=False)
class _All(Gate):
    gates: tuple[Gate, ...]
    of_any: bool = False

    def __repr__(self) -> str:
        return f"({(' | ' if self.of_any else ' & ').join(map(repr, self.gates))})"

    @property
    def directions(self) -> tuple[Vector, ...]:
        return tuple(direction for gate in self.gates for direction in gate.directions)

    @property
    def hash(self) -> str:
        return store.digest(self.of_any, [gate.hash for gate in self.gates])

    @property
    def is_soft(self) -> bool:
        return any(gate.is_soft for gate in self.gates)

    def _open(self, read: Reader) -> Amounts:
        amounts = torch.stack([gate._open(read) for gate in self.gates])
        return 1 - (1 - amounts).prod(0) if self.of_any else amounts.prod(0)


class _Not(_All):
    def __init__(self, gate: Gate) -> None:
        super().__init__((gate,))

    def __repr__(self) -> str:
        return f"~{self.gates[0]!r}"

    @property
    def hash(self) -> str:
        return store.digest("not", super().hash)

    def _open(self, read: Reader) -> Amounts:
        return 1 - super()._open(read)


def _best_cut(scores: np.ndarray, wanted: np.ndarray) -> tuple[float, float]:
    """The best F1, at a threshold halfway between two scores, so that rounding moves neither."""
    from sklearn.metrics import precision_recall_curve

    precision, recall, levels = precision_recall_curve(wanted, scores)
    f1 = (2 * precision * recall / (precision + recall).clip(1e-12))[:-1]
    best = int(f1.argmax())
    return float(f1[best]), float(levels[best - 1 : best + 1].mean() if best else -math.inf)
