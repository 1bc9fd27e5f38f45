"""A direction, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.errors import BailscopeError


@dataclass(frozen=True, eq=False)
class Direction:
    """A unit vector that points from the negative class to the positive.

    `scale` is the distance between the class means, and `negative_mean` the negative class's
    mean coordinate. `model` is the fingerprint of the model, and `clusters` are those whose
    items were used to fit or choose it.
    """

    vector: Float[Tensor, " d_model"]
    scale: float
    negative_mean: float
    layer: int
    position: str | int = "prompt_end"
    name: str = "direction"
    model: str | None = None
    clusters: tuple[str, ...] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.vector.ndim != 1 or not abs(float(self.vector.norm()) - 1) < 1e-3:
            raise BailscopeError(f"The vector of {self.name} must be one-dimensional, of length 1.")

    def __repr__(self) -> str:
        return (
            f"Direction({self.name}, layer {self.layer}, {self.position}, scale {self.scale:.3g})"
        )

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
        about = {each.name: getattr(self, each.name) for each in fields(self)}
        vector = about.pop("vector").detach().float().cpu().numpy()
        store.write_arrays(path, {"vector": vector}, about)


def load(path: store.PathLike) -> Direction:
    arrays, about = store.read_arrays(path)
    if "vector" not in arrays:
        raise BailscopeError(f"{path} does not hold a direction.")
    about["clusters"] = tuple(about["clusters"])
    return Direction(torch.from_numpy(arrays["vector"]), **about)
