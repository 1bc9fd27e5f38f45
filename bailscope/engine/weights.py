"""Tell one set of weights from another, wherever they are kept."""

from collections.abc import Iterator

import torch
from accelerate.utils import align_module_device
from torch import Tensor

from bailscope import store
from bailscope.engine.backends import Backend

_SAMPLE = 4096
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def fingerprint(backend: Backend) -> str:
    """From a sample of each tensor, and so the same on any device and in any precision.

    It goes by the set of tensors, as wrapping or offloading a model reorders and unties them,
    and may add biases of zero.
    """
    samples = map(_sampled, _tensors(backend))
    digests = {store.digest_array(each.numpy()) for each in samples if each.any()}
    return store.digest(len(backend.blocks), sorted(digests))


def checksum(backend: Backend) -> str:
    """Notices a change to any weight. A sum of integers is the same in any order of adding."""
    bits = (each.view(_INTEGERS[each.element_size()]) for each in _tensors(backend))
    return store.digest([int(each.sum(dtype=each.dtype)) for each in bits])


def _tensors(backend: Backend) -> Iterator[Tensor]:
    for part in backend.own_modules():
        # Some quantisers keep their weights as buffers.
        saved = [name for name in part._buffers if name not in part._non_persistent_buffers_set]
        if names := [
            name for name in (*part._parameters, *saved) if getattr(part, name) is not None
        ]:
            with align_module_device(part):
                yield from (_plain(getattr(part, name)) for name in names)


def _plain(weight: Tensor) -> Tensor:
    data = weight.data
    return data if type(data) is Tensor else data.dequantize()


def _sampled(weight: Tensor) -> Tensor:
    flat = weight.flatten()
    sample = flat[:: (len(flat) // _SAMPLE) | 1].cpu().bfloat16().float()
    survives_float16 = sample.abs() >= torch.finfo(torch.float16).tiny
    return sample.where(survives_float16, 0)
