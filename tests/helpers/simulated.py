"""A pytest plugin that stands two pretend accelerators in for a GPU: `pytest -p helpers.simulated`.

Their tensors compute on the CPU, but keep CUDA's rules on mixing devices and MPS's lack of float64.
torch cannot take a backend away again, so this needs a process of its own.
"""

import os

import torch
from torch.overrides import TorchFunctionMode
from torch.utils import backend_registration
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "simulated"
FREE_BYTES = 2**26

aten = torch.ops.aten
COPIES = {aten.copy_, aten._to_copy}
# Their indices may be on the CPU.
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held, device=None, requires_grad=False):
        if device is None:  # accelerate takes this for the class of a parameter.
            return torch.nn.Parameter(held, requires_grad)
        if held.dtype == torch.float64:
            raise TypeError(f"{device} has no float64.")
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        made = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=device, **layout
        )
        made.held = held
        return made

    def __repr__(self):
        return f"{self.held!r} on {self.device}"

    def tolist(self):
        return self.held.tolist()

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatched(function, args, kwargs or {})


def dispatched(function, args, kwargs):
    tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, torch.Tensor)]
    target = kwargs.get("device")
    is_ours = target is not None and target.type == NAME
    if not is_ours and not any(isinstance(each, OnDevice) for each in tensors):
        return function(*args, **kwargs)
    if function.overloadpacket in INDEXING:
        indices = [each for each in args[1] if each is not None and each.is_cpu]
        tensors = [each for each in tensors if not any(each is index for index in indices)]
    devices = {each.device for each in tensors if each.ndim or not each.is_cpu}
    if len(devices) > 1 and function.overloadpacket not in COPIES:
        raise RuntimeError(f"{function} expected all tensors on one device, but found {devices}.")
    device = target or (args[0].device if function is aten.copy_.default else devices.pop())
    own = kwargs | {"device": torch.device("cpu")} if is_ours else kwargs
    plain, own = tree_map_only(OnDevice, lambda each: each.held, (args, own))
    result = function(*plain, **own)
    if device.type != NAME:
        return result
    device = torch.device(NAME, device.index or 0)
    wrapped = tree_map_only(torch.Tensor, lambda each: OnDevice(each, device), result)
    return return_and_correct_aliasing(function, args, kwargs, wrapped)


class Factories(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatched(function, args, kwargs or {})


class FromLists(TorchFunctionMode):
    """These make their tensors beneath Python's dispatch."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        if function is torch.Tensor.new_tensor:
            like, function, args = args[0], torch.tensor, args[1:]
            kwargs = {"dtype": like.dtype, "device": like.device} | kwargs
        if function in (torch.tensor, torch.as_tensor) and (device := kwargs.pop("device", None)):
            return function(*args, **kwargs).to(device)
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__):
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            if isinstance(args[0], OnDevice):
                index = tuple(torch.tensor(e) if isinstance(e, list | range) else e for e in index)
                values = (torch.as_tensor(each) for each in args[2:])
                args = (
                    args[0],
                    index,
                    *(each.to(args[0]) if not each.ndim else each for each in values),
                )
        return function(*args, **kwargs)


class Library(backend_registration._DummyBackendModule):
    def device_count(self):
        return 2

    def mem_get_info(self, device):
        return FREE_BYTES, FREE_BYTES

    def memory_reserved(self, device):
        return 0

    memory_allocated = memory_reserved

    def get_amp_supported_dtype(self):
        return [torch.bfloat16, torch.float16]


class Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


def pytest_configure():
    backend_registration._setup_privateuseone_for_python_backend(NAME, Library())
    torch.autograd.set_multithreading_enabled(False)
    os.environ["HF_DEACTIVATE_ASYNC_LOAD"] = "1"  # The modes below hold in this thread alone.
    torch.Generator, torch.accelerator.empty_cache = Generator, lambda: None
    Factories().__enter__()
    FromLists().__enter__()
