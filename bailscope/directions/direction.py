"""A direction, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import display, store
from bailscope.base.errors import BailscopeError

# Directions closer than this to the span of the others add only rounding error to it.
_INDEPENDENT = 1e-6
TENSORS = "vector", "further", "spread"


@dataclass(frozen=True, eq=False)
class Direction:
    """A unit vector in the stream that points from the negative class to the positive.

    `scale` is the distance between the class means along it, and `negative_mean` is the negative
    class's mean coordinate, if known. `layer` and `position` say where it was fitted, and `model`
    is that model's fingerprint. `clusters` and `requests` record the items that were used to fit or
    choose it, by cluster name and by a hash of the text, so that tests can leave them out. A method
    that finds a subspace gives `further` unit vectors, which are ablated along with the first.
    `spread` sums up how the residuals of the fit varied, and controls are drawn from it.
    """

    vector: Float[Tensor, " d_model"]
    scale: float
    negative_mean: float | None
    layer: int
    position: str | int = "prompt_end"
    name: str = "direction"
    model: str | None = None
    clusters: tuple[str, ...] = ()
    requests: tuple[str, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)
    further: Float[Tensor, "further d_model"] | None = None
    spread: Float[Tensor, "row d_model"] | None = None

    def __post_init__(self) -> None:
        if self.vector.ndim != 1 or not abs(float(self.vector.norm()) - 1) < 1e-3:
            raise BailscopeError(f"The vector of {self.name} must be one-dimensional, of length 1.")
        if self.further is not None and self.further.shape[1:] != self.vector.shape:
            raise BailscopeError(
                f"The further vectors of {self.name} are not as wide as its first."
            )

    def __repr__(self) -> str:
        place = f"layer {self.layer}, {self.position}"
        rank = f", rank {self.rank}" * (self.rank > 1)
        return f"Direction({self.name}, {place}, scale {self.scale:.3g}{rank})"

    def _repr_html_(self) -> str:
        about: dict[str, object] = {"layer": self.layer, "position": self.position}
        about |= {"width": len(self.vector), "rank": self.rank, "scale": self.scale}
        about |= {"clusters seen": len(self.clusters)}
        about |= {key: each for key, each in self.provenance.items() if not isinstance(each, dict)}
        warnings = [self.warning] if self.warning else []
        return display.html((f"Direction: {self.name}", about), ("Warning", warnings))

    @property
    def rank(self) -> int:
        return 1 if self.further is None else 1 + len(self.further)

    @property
    def warning(self) -> str | None:
        """What to know before trusting it, if anything."""
        if not (outsized := self.provenance.get("outsized")):
            return None
        return (
            f"At layer {self.layer} the stream is hundreds of times larger in coordinates "
            f"{outsized['coordinates']} than in most, and they make up {outsized['share']:.0%} of "
            f"the {self.name} direction. Ablating them can break the model: check the KL."
        )

    def save(self, path: store.PathLike) -> None:
        store.write_arrays(path, *as_stored(self))


def as_stored(direction: Direction) -> tuple[store.Arrays, dict[str, Any]]:
    about = {each.name: getattr(direction, each.name) for each in fields(direction)}
    tensors = {name: about.pop(name) for name in TENSORS}
    return {
        k: t.detach().float().cpu().contiguous().numpy()
        for k, t in tensors.items()
        if t is not None
    }, about


def basis_of(direction: Direction | Tensor) -> Float[Tensor, "rank d_model"]:
    """All its vectors, in float64. They need not be at right angles."""
    if isinstance(direction, Tensor):
        return torch.atleast_2d(direction).detach().cpu().double()
    further = [] if direction.further is None else [direction.further]
    return torch.cat([each.cpu().double() for each in (direction.vector[None], *further)])


def orthonormal(vectors: Float[Tensor, "vector d_model"]) -> Float[Tensor, "rank d_model"]:
    _, spread, axes = torch.linalg.svd(torch.nn.functional.normalize(vectors), full_matrices=False)
    return axes[spread > _INDEPENDENT * spread[0]]
