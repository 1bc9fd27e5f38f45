"""Logits in float32 from a model in half precision.

In bfloat16 they would come in steps of 0.125, which is as large as many an effect.
"""

from collections.abc import Callable
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.overrides import TorchFunctionMode

from bailscope.models.engine import narrow

_WIDENED_AT_ONCE = 2**24


class Float32Head(TorchFunctionMode):
    """Entered as a pass reaches the head, so that the blocks pay nothing for it. It goes by the
    product and not the module, which accelerate, adapters and each backend wrap in their own ways.
    """

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self._vocabulary = vocabulary

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        is_product = func is torch.nn.functional.linear and not kwargs
        if is_product and args[1].dtype in narrow.DTYPES and len(args[1]) >= self._vocabulary:
            return _logits(*args)
        return func(*args, **(kwargs or {}))


def _widens_its_sums(weight: Tensor) -> bool:
    """A T4 or V100 has no product of bfloat16 matrices that gives float32."""
    least = 8 if weight.dtype == torch.bfloat16 else 0
    return weight.is_cuda and torch.cuda.get_device_capability(weight.device)[0] >= least


def _logits(
    states: Float[Tensor, "*row d_model"],
    weight: Float[Tensor, "vocab d_model"],
    bias: Tensor | None = None,
) -> Float[Tensor, "*row vocab"]:
    rows = states.flatten(0, -2)
    if rows.dtype == weight.dtype and _widens_its_sums(weight):
        # It sums in float32 anyway, and as fast.
        logits = torch.mm(rows, weight.T, out_dtype=torch.float32)
    else:
        parts = weight.split(max(1, _WIDENED_AT_ONCE // weight.shape[1]))
        logits = torch.cat([rows.float() @ part.float().T for part in parts], 1)
    return (logits if bias is None else logits + bias).unflatten(0, states.shape[:-1])
