"""A faster matrix product for the few rows of a decoding step on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FEW_ROWS = 100


def products_for(
    rows: int, device: torch.device, dtype: torch.dtype
) -> AbstractContextManager[Any]:
    suits = device.type == "cpu" and dtype == torch.float32 and rows <= _FEW_ROWS
    return _OneDnnLinear() if suits and torch.backends.mkldnn.is_available() else nullcontext()


class _OneDnnLinear(TorchFunctionMode):
    """The default BLAS repacks the whole weight at each call, which a few rows cannot repay."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs:
            rows, weight, *bias = args
            plain = type(weight) is torch.nn.Parameter and weight.is_contiguous()
            if (
                plain
                and rows.ndim > 1
                and rows.numel()
                and rows.dtype == weight.dtype == torch.float32
            ):
                return func(rows.to_mkldnn(), weight, *bias).to_dense()
        return func(*args, **(kwargs or {}))
