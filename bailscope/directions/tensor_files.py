"""Files of `torch.save`: one vector, persona_vectors' row for each layer, or steering-vectors'
vector for each block. Only tensors are read, so no code in a file is run."""

import pickle
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError

ByLayer = dict[int, Float[Tensor, " d_model"]]


def content(path: Path) -> object:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        return None


def read_rows(path: Path) -> ByLayer:
    if not isinstance(rows := content(path), Tensor) or rows.ndim != 2:
        raise ValueError("it should hold one plain tensor, with a row for each layer")
    return dict(enumerate(rows))


def read_blocks(path: Path) -> ByLayer:
    if not isinstance(found := content(path), dict) or not all(
        isinstance(block, int) and block >= 0 and isinstance(each, Tensor) and each.ndim == 1
        for block, each in found.items()
    ):
        raise ValueError("it should hold layer_activations: a vector for each block, from 0 up")
    return {block + 1: each for block, each in found.items()}


def write_vector(vectors: ByLayer, path: Path) -> None:
    if len(vectors) > 1:
        raise BailscopeError("A plain tensor holds one direction: give --layers, or another --to.")
    _save(vectors[min(vectors)], path)


def write_rows(vectors: ByLayer, path: Path) -> None:
    zero = torch.zeros_like(vectors[min(vectors)])
    _save(torch.stack([vectors.get(layer, zero) for layer in range(max(vectors) + 1)]), path)


def write_blocks(vectors: ByLayer, path: Path) -> None:
    if 0 in vectors:
        raise BailscopeError("steering-vectors cannot add at layer 0: choose --layers from 1 up.")
    _save({layer - 1: each for layer, each in vectors.items()}, path)


def _save(tensors: Tensor | ByLayer, path: Path) -> None:
    with path.open("wb") as file:
        torch.save(tensors, file)
