"""Finished work on disk under a hash of all that determined it, so that a killed run resumes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from bailscope import store
from bailscope.errors import BailscopeError

Tensors = dict[str, Tensor]


@dataclass(frozen=True)
class Memo:
    folder: Path
    model: str

    def recall(self, request: object, compute: Callable[[], Tensors]) -> Tensors:
        path = self.folder / f"{store.digest(self.model, request)}.safetensors"
        with suppress(BailscopeError):  # A missing or damaged file only costs computing it again.
            arrays, about = store.read_arrays(path)
            if about == _sealed(arrays):
                return {name: torch.from_numpy(array) for name, array in arrays.items()}
        tensors = compute()
        arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        store.write_arrays(path, arrays, _sealed(arrays))
        return tensors


def _sealed(arrays: store.Arrays) -> dict[str, object]:
    return {"digests": {name: store.digest_array(array) for name, array in arrays.items()}}
