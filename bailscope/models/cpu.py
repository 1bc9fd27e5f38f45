"""A faster matrix product for the few rows of a decoding step on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

FEW_ROWS = range(4, 200)


class WeightsFirst(TorchFunctionMode):
    """Computes x·Wᵀ as (W·xᵀ)ᵀ, which spares the BLAS repacking all of W for a few rows."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if (
            func is not torch.nn.functional.linear
            or kwargs
            or type(args[1]) is not torch.nn.Parameter
        ):
            return func(*args, **(kwargs or {}))
        rows, weight, bias = (*args, None)[:3]
        product = (weight @ rows.reshape(-1, rows.shape[-1]).T).T.contiguous()
        product = product.view(*rows.shape[:-1], len(weight))
        return product if bias is None else product + bias
