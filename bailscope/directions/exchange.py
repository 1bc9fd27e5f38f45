"""Open a direction's file, whether bailscope or the refusal_direction pipeline wrote it, and
convert to and from the steering-vectors package."""

import pickle
from collections.abc import Sequence
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data import tables
from bailscope.directions.direction import TENSORS, Direction, as_stored


def load(
    path: store.PathLike, *, layer: int | None = None, position: int | None = None
) -> Direction:
    """Load a saved direction, or a plain tensor from a `.pt` file. No code in the file is run.

    A plain tensor needs a `layer`. For a `direction.pt` from the refusal_direction pipeline,
    `layer` and `position` default to those in the `direction_metadata.json` beside it. If the
    tensor holds candidates, with the shape `[position, layer, d_model]`, the two arguments pick
    one.
    """
    if Path(path).suffix.lower() in (".pt", ".pth") and not _is_ours(path):
        return _from_tensor_file(Path(path), layer, position)
    if (layer, position) != (None, None):
        raise BailscopeError(f"{path} has its own layer and position.")
    arrays, about = store.read_arrays(path)
    if "vector" not in arrays:
        advice = "; it has several, which load_layers opens" * ("layers" in about)
        raise BailscopeError(f"{path} does not hold a direction{advice}.")
    return _restored(arrays, about)


def save_layers(directions: Sequence[Direction], path: store.PathLike) -> None:
    """Save several directions in one file, such as a behaviour's at every layer."""
    stored = list(map(as_stored, directions))
    arrays = {
        f"{n}.{name}": each for n, (own, _) in enumerate(stored) for name, each in own.items()
    }
    store.write_arrays(path, arrays, {"layers": [about for _, about in stored]})


def load_layers(path: store.PathLike) -> list[Direction]:
    """Load the directions that `save_layers` wrote."""
    arrays, about = store.read_arrays(path)
    if "layers" not in about:
        raise BailscopeError(f"{path} does not hold the directions of several layers.")
    return [
        _restored({k: arrays[f"{n}.{k}"] for k in TENSORS if f"{n}.{k}" in arrays}, own)
        for n, own in enumerate(about["layers"])
    ]


def _is_ours(path: store.PathLike) -> bool:
    with suppress(BailscopeError):
        return "vector" in store.read_arrays(path)[0]
    return False


def _restored(arrays: store.Arrays, about: dict[str, Any]) -> Direction:
    about |= {name: torch.from_numpy(each) for name, each in arrays.items()}
    about |= {name: tuple(about[name]) for name in ("clusters", "requests")}
    return Direction(**about)


def to_steering_vector(directions: Direction | Sequence[Direction]) -> Any:
    """A `SteeringVector` that does what adding these directions does. It names a layer by the
    block that puts it out, which is one less than bailscope's number."""
    listed = [directions] if isinstance(directions, Direction) else list(directions)
    by_block = {each.layer - 1: each.scale * each.vector for each in listed}
    if len(by_block) < len(listed) or min(by_block, default=-1) < 0:
        raise BailscopeError("A SteeringVector holds one direction at each layer, from layer 1 up.")
    if not find_spec("steering_vectors"):
        raise BailscopeError("This needs steering-vectors: pip install --no-deps steering-vectors.")
    from steering_vectors import SteeringVector

    return SteeringVector(by_block)


def from_steering_vector(vector: Any, name: str = "direction") -> dict[int, Direction]:
    """Convert a `SteeringVector` of the steering-vectors package to a direction for each layer.

    The keys are bailscope's layer numbers, which are one more than that package's.
    """
    if vector.layer_type != "decoder_block":
        raise BailscopeError(f"This vector is for {vector.layer_type}, not the residual stream.")
    if any(block < 0 for block in vector.layer_activations):
        raise BailscopeError("Number the vector's layers from the first block, not from the last.")
    return {
        block + 1: _imported(each, block + 1, "prompt_end", name, "steering-vectors")
        for block, each in vector.layer_activations.items()
    }


def _from_tensor_file(path: Path, layer: int | None, position: int | None) -> Direction:
    with tables.reading(path):
        try:
            found = torch.load(path, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
            found = None
        if not isinstance(found, Tensor) or found.ndim not in (1, 3):
            raise ValueError("it should hold one plain tensor, of a direction or of candidates")
        beside = path.with_name("direction_metadata.json")
        if found.ndim == 1 and path.stem == "direction" and beside.is_file():
            match tables.read_json(beside):
                case {"layer": int(own_layer), "pos": int(own_position)}:
                    layer = own_layer if layer is None else layer
                    position = own_position if position is None else position
                case _:
                    raise ValueError(f"{beside.name} should give the numbers layer and pos")
        if layer is None or layer < 0:
            raise ValueError("it does not say which layer it is for; load it with layer=")
        if found.ndim == 3:
            if position is None or not (-len(found) <= position < 0 and layer < found.shape[1]):
                raise ValueError(
                    f"it holds candidates; give a position from {-len(found)} to -1 and a layer "
                    f"below {found.shape[1]}"
                )
            found = found[position, layer]
    place = "prompt_end" if position in (None, -1) else position
    return _imported(found, layer, place or 0, path.stem, path.name)


def _imported(
    vector: Float[Tensor, " d_model"], layer: int, position: str | int, name: str, source: str
) -> Direction:
    vector = vector.detach().cpu().double()
    if not 0 < (scale := float(vector.norm())) < torch.inf:
        raise BailscopeError(f"The vector from {source} at layer {layer} is zero or not a number.")
    unit = (vector / scale).float()
    return Direction(unit, scale, None, layer, position, name, provenance={"from": source})
