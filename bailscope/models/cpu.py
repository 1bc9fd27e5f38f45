"""Faster matrix products for wide models on a CPU."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor
from torch.overrides import TorchFunctionMode

# Below this, intercepting every call costs more than the products gain.
_NARROWEST = 256


class Products(TorchFunctionMode):
    """The default BLAS repacks the whole weight at each call, which a pack's rows cannot repay.

    While `only` names some of a pass's tokens, the products of the others are left as zeros.
    """

    only: Int[Tensor, " read"] | None = None

    def __init__(self, tokens: tuple[int, int]) -> None:
        super().__init__()
        self._tokens = tokens

    def if_suited(
        self, width: int, device: torch.device, dtype: torch.dtype
    ) -> AbstractContextManager[Any]:
        suits = device.type == "cpu" and dtype == torch.float32 and width >= _NARROWEST
        return self if suits and hasattr(torch.ops.mkldnn, "_linear_pointwise") else nullcontext()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is torch.nn.functional.linear and not kwargs:
            rows, weight = args[:2]
            plain = type(weight) is torch.nn.Parameter and weight.is_contiguous()
            single = rows.dtype == weight.dtype == torch.float32
            if plain and single and rows.ndim > 1 and rows.numel():
                return self._linear(*args)
        return func(*args, **(kwargs or {}))

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        product = torch.ops.mkldnn._linear_pointwise
        if self.only is None or rows.shape[:-1] != self._tokens:
            return product(rows, weight, bias, "none", [], "")
        result = rows.new_zeros(*self._tokens, len(weight))
        result[:, self.only] = product(rows[:, self.only], weight, bias, "none", [], "")
        return result
