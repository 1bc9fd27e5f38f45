"""Finished work on disk under a hash of all that determined it, so that a killed run resumes."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.engine import Tensors


@dataclass(frozen=True)
class ResultCache:
    folder: Path
    model: str

    def recall(self, request: object, compute: Callable[[], Tensors]) -> Tensors:
        path = self.folder / f"{store.digest(self.model, request)}.safetensors"
        with suppress(BailscopeError):  # A missing or damaged file only costs computing it again.
            return {name: torch.from_numpy(each) for name, each in store.read_sealed(path).items()}
        tensors = compute()
        store.write_sealed(path, {name: tensor.numpy() for name, tensor in tensors.items()})
        return tensors
