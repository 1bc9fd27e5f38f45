"""Tell one set of weights from another, wherever they are kept."""

from collections.abc import Iterator

import torch
import xxhash
from accelerate.utils import align_module_device
from torch import Tensor

from bailscope.base import store
from bailscope.models.engine.backends import Backend

_SAMPLE = 4096
_HASHED_AT_ONCE = 2**24
# These say how a model was loaded or last used, and not what it computes.
_NO_SETTING = {"training", "name_or_path", "hf_device_map", "max_seq_len_cached"}
_NO_SETTING |= {"_is_hf_initialized", "_output_capturing_hooks_installed"}


def fingerprint(backend: Backend) -> str:
    """From a sample of each tensor, and so the same on any device and in any precision.

    It goes by the set of tensors, as wrapping or offloading a model reorders and unties them,
    and may add biases of zero.
    """
    samples = map(_sampled, _tensors(backend))
    digests = {store.digest_array(each.numpy()) for each in samples if each.any()}
    return store.digest(len(backend.blocks), sorted(digests))


def checksum(backend: Backend) -> str:
    """Of every weight in its place, and of the modules' settings."""
    hashed = xxhash.xxh3_128()
    for each in _tensors(backend):
        for part in each.flatten().split(_HASHED_AT_ONCE):
            hashed.update(part.cpu().contiguous().view(torch.uint8).numpy())
    return store.digest(hashed.hexdigest(), settings(backend))


def settings(backend: Backend) -> list[str]:
    """Those that a module keeps as plain values, such as whether an adapter is on, and how far."""
    return [
        f"{name}={value}"
        for part in backend.own_modules()
        for name, value in vars(part).items()
        if name not in _NO_SETTING and _is_plain(value) and value
    ]


def stamp(backend: Backend) -> object:
    """Quick to take, and changed by all but a write through a weight's `data`."""
    tracked = (each for each in backend.module.parameters() if not each.is_inference())
    return settings(backend), [(id(each), each._version) for each in tracked if not each.is_meta]


def _is_plain(value: object) -> bool:
    if isinstance(value, dict | list | tuple):
        return all(map(_is_plain, value.values() if isinstance(value, dict) else value))
    return isinstance(value, bool | int | float | str)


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
