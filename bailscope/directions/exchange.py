"""Open and write the files of directions, in bailscope's format or in another tool's."""

import logging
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
from bailscope.directions import control_vectors, tensor_files
from bailscope.directions.direction import TENSORS, Direction, as_stored
from bailscope.directions.tensor_files import ByLayer

_log = logging.getLogger(__name__)
_SUFFIXES = {".safetensors": "bailscope", ".gguf": "gguf", ".pt": "tensor", ".pth": "tensor"}
_READERS = {
    "gguf": control_vectors.read,
    "persona_vectors": tensor_files.read_rows,
    "steering_vectors": tensor_files.read_blocks,
}
_WRITERS = {
    "gguf": control_vectors.write,
    "tensor": tensor_files.write_vector,
    "persona_vectors": tensor_files.write_rows,
    "steering_vectors": tensor_files.write_blocks,
}
_FORMATS = "bailscope", *_WRITERS


def load(
    path: store.PathLike,
    *,
    layer: int | None = None,
    position: int | None = None,
    format: str | None = None,
) -> Direction:
    """Load a direction that bailscope or another tool saved. No code in the file is run.

    `layer` picks one from a file of several, and is always in bailscope's numbering. `format` is
    as in `export`. A plain tensor needs a `layer`. For a `direction.pt` from the refusal_direction
    pipeline, `layer` and `position` default to those in the `direction_metadata.json` beside it. If
    the tensor holds candidates, with the shape `[position, layer, d_model]`, the two arguments pick
    one.
    """
    if (format := _format_to_read(Path(path), format)) == "tensor":
        return _from_tensor_file(Path(path), layer, position)
    if position is not None:
        raise BailscopeError(f"{path} has its own layer and position.")
    found = load_layers(path, format=format)
    if len(chosen := [each for each in found if layer in (None, each.layer)]) != 1:
        raise BailscopeError(
            f"{path} has directions at layers {[each.layer for each in found]}. Pick one of those "
            "with layer= or `bailscope convert --layers`, or open them all with load_layers."
        )
    return chosen[0]


def save_layers(directions: Sequence[Direction], path: store.PathLike) -> None:
    """Save several directions in one file, such as a behaviour's at every layer."""
    stored = list(map(as_stored, directions))
    arrays = {
        f"{n}.{name}": each for n, (own, _) in enumerate(stored) for name, each in own.items()
    }
    store.write_arrays(path, arrays, {"layers": [about for _, about in stored]})


def load_layers(path: store.PathLike, *, format: str | None = None) -> list[Direction]:
    """Load every direction in a file, such as those that `save_layers` wrote. A layer at which
    another tool's file holds only zeros is left out."""
    if (format := _format_to_read(file := Path(path), format)) == "tensor":
        return [_from_tensor_file(file, None, None)]
    if format in _READERS:
        with tables.reading(file):
            vectors = {n: each for n, each in _READERS[format](file).items() if each.any()}
            if not vectors:
                raise ValueError("it holds no vector that is not zero")
        position = _persona_position(file) or "prompt_end"
        return [_imported(vectors[n], n, position, file.stem, file.name) for n in sorted(vectors)]
    arrays, about = store.read_arrays(path)
    if "vector" in arrays:
        return [_restored(arrays, about)]
    if "layers" not in about:
        raise BailscopeError(f"{path} does not hold a direction.")
    return [
        _restored({k: arrays[f"{n}.{k}"] for k in TENSORS if f"{n}.{k}" in arrays}, own)
        for n, own in enumerate(about["layers"])
    ]


def export(
    directions: Direction | Sequence[Direction],
    path: store.PathLike,
    *,
    format: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write directions so that another tool, at strength 1, does what `Add` does. The file's name
    or `format` chooses `gguf`, `tensor`, `persona_vectors`, `steering_vectors` or `bailscope`."""
    listed = [directions] if isinstance(directions, Direction) else list(directions)
    if not listed or not all(isinstance(each, Direction) for each in listed):
        raise BailscopeError("export takes a Direction, or a list of one or more.")
    if not (format := _format_of(Path(path), format)):
        raise BailscopeError(f"End the name {path} with one of {', '.join(_SUFFIXES)}.")
    if Path(path).exists() and not overwrite:
        raise BailscopeError(f"{path} exists already; choose another name.")
    if format in _WRITERS:
        with store.replacing(path) as scratch:
            _WRITERS[format](_added(listed), scratch)
        if any(each.rank > 1 for each in listed):
            _log.warning(f"{path} holds only the first vector of a subspace: the one Add adds.")
    elif len(listed) == 1:
        listed[0].save(path)
    else:
        save_layers(listed, path)


def _added(directions: Sequence[Direction]) -> ByLayer:
    vectors = {int(d.layer): (d.scale * d.vector).detach().cpu().float() for d in directions}
    if len(vectors) < len(directions) or min(vectors) < 0:
        raise BailscopeError("This format holds one direction at each layer, counted from 0.")
    widths, models = {len(each) for each in vectors.values()}, {d.model for d in directions}
    if len(widths) > 1 or len(models - {None}) > 1:
        raise BailscopeError("These directions are from different models; export them apart.")
    return vectors


def _format_of(path: Path, given: str | None) -> str | None:
    if given not in (None, *_FORMATS):
        raise BailscopeError(f"The format {given} is not one of {', '.join(_FORMATS)}.")
    named = _SUFFIXES.get(path.suffix.lower())
    if given and named and (given in ("bailscope", "gguf") or named != "tensor") and given != named:
        raise BailscopeError(f"A {path.suffix} file cannot be in the format {given}.")
    return given or ("persona_vectors" if named == "tensor" and _persona_position(path) else named)


def _format_to_read(path: Path, given: str | None) -> str:
    with suppress(BailscopeError):  # bailscope's own files can have any name.
        store.read_arrays(path)
        return "bailscope"
    return _format_of(path, given) or "bailscope"


def _persona_position(path: Path) -> str | None:
    """persona_vectors names each file for the tokens that it was measured on."""
    places = {"response_avg": "reply", "prompt_avg": "prompt", "prompt_last": "prompt_end"}
    return next((at for end, at in places.items() if path.stem.endswith(f"_{end}_diff")), None)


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
        found = tensor_files.content(path)
        if not isinstance(found, Tensor) or found.ndim not in (1, 3):
            raise ValueError(
                "it should hold one plain tensor, of a direction or of candidates. Tools number "
                "layers differently, so a file of several needs its format (--from): "
                "persona_vectors or steering_vectors"
            )
        beside = path.with_name("direction_metadata.json")
        if found.ndim == 1 and path.stem == "direction" and beside.is_file():
            match tables.read_json(beside):
                case {"layer": int(own_layer), "pos": int(own_position)}:
                    layer = own_layer if layer is None else layer
                    position = own_position if position is None else position
                case _:
                    raise ValueError(f"{beside.name} should give the numbers layer and pos")
        if layer is None or layer < 0:
            raise ValueError("it does not say which layer it is for; give layer= (--layers)")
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
