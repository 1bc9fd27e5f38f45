"""Compute in float32 from weights that stay in the checkpoint's 16 bits, which loses nothing."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.overrides import wrap_torch_function

DTYPES = torch.bfloat16, torch.float16


@wrap_torch_function(lambda rows, weight, bias: (rows, weight))
def linear(
    rows: Float[Tensor, "*row given"], weight: Float[Tensor, "made given"], bias: Tensor | None
) -> Float[Tensor, "*row made"]:
    """Within a pass, `cpu.Products` stands in for this with a faster one."""
    return nn.functional.linear(rows, weight.to(rows.dtype), bias)


class Widening(nn.Linear):
    def forward(self, input: Float[Tensor, "*row given"]) -> Float[Tensor, "*row made"]:
        return linear(input, self.weight, self.bias)


def widen(module: nn.Module) -> None:
    """For a library that uses a matrix without calling its module."""
    for each in module.modules():
        if type(each) is Widening:
            each.weight = nn.Parameter(each.weight.float(), each.weight.requires_grad)
            each.__class__ = nn.Linear  # type: ignore[assignment]


@contextmanager
def building_in(dtype: torch.dtype, vocabulary: int) -> Iterator[None]:
    """Matrices get this dtype as they are declared, and transformers then loads them in it. The
    head does not, as it is often the embedding too."""

    def declare(module: nn.Module, name: str, empty: nn.Parameter) -> nn.Parameter | None:
        if type(module) is not nn.Linear or name != "weight" or len(empty) >= vocabulary:
            return None
        if not empty.is_meta:
            return None
        module.__class__ = Widening
        return nn.Parameter(empty.to(dtype))

    hook: Any = declare  # torch's annotation leaves out that a hook may replace the parameter.
    with nn.modules.module.register_module_parameter_registration_hook(hook):
        yield
