"""A faster matrix product for wide models on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

# Below this, intercepting every call costs more than the products gain.
_NARROWEST = 256


def products_for(
    width: int, device: torch.device, dtype: torch.dtype
) -> AbstractContextManager[Any]:
    suits = device.type == "cpu" and dtype == torch.float32 and width >= _NARROWEST
    available = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return _OneDnnLinear() if suits and available else nullcontext()


class _OneDnnLinear(TorchFunctionMode):
    """The default BLAS repacks the whole weight at each call, which a pack's rows cannot repay."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs:
            rows, weight = args[:2]
            bias = args[2] if len(args) > 2 else None
            plain = type(weight) is torch.nn.Parameter and weight.is_contiguous()
            single = rows.dtype == weight.dtype == torch.float32
            if plain and single and rows.ndim > 1 and rows.numel():
                return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
        return func(*args, **(kwargs or {}))
