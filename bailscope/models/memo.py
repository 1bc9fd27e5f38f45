"""Finished work on disk under a hash of all that determined it, so that a killed run resumes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bailscope import store
from bailscope.errors import BailscopeError

Tensors = dict[str, Tensor]

_ROWS_PER_FILE = 128


@dataclass(frozen=True)
class Memo:
    folder: Path
    model: str

    def recall(
        self, request: object, rows: Sequence[object], compute: Callable[[slice], Tensors]
    ) -> Tensors:
        """Tensors with a first axis of `rows`, from disk or from `compute` on a slice of them."""
        parts = []
        for start in range(0, len(rows), _ROWS_PER_FILE):
            chunk = slice(start, start + _ROWS_PER_FILE)
            path = self.folder / f"{store.digest(self.model, request, rows[chunk])}.safetensors"
            parts.append(_read(path) or _write(path, compute(chunk)))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def _read(path: Path) -> Tensors | None:
    with suppress(BailscopeError):  # A missing or damaged file only costs computing it again.
        return {name: torch.from_numpy(array) for name, array in store.read_arrays(path)[0].items()}
    return None


def _write(path: Path, tensors: Tensors) -> Tensors:
    store.write_arrays(path, {name: tensor.numpy() for name, tensor in tensors.items()}, {})
    return tensors
