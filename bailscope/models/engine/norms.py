"""Take a norm in one kernel on a GPU, where transformers takes it in seven."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn


def fused(blocks: nn.Module) -> dict[nn.Module, Callable[[Tensor], Tensor]]:
    """A new `forward` for each module that is seen to be a plain root-mean-square norm."""
    found: dict[nn.Module, Callable[[Tensor], Tensor]] = {}
    for part in blocks.modules():
        weight = getattr(part, "weight", None)
        is_bare = "forward" not in vars(part) and len(part.state_dict()) == 1
        if (
            is_bare
            and hasattr(part, "variance_epsilon")
            and weight is not None
            and weight.ndim == 1
        ):
            # Its mean is not zero, or a layer norm would pass.
            given = torch.linspace(-1, 2, len(weight)).to(weight)[None, None]
            rounding = 4 * torch.finfo(weight.dtype).eps
            if type(part).forward.__code__.co_argcount == 2 and torch.allclose(
                _norm(part, given), part.forward(given), rounding, 0
            ):
                found[part] = partial(_norm, part)
    return found


def _norm(part: nn.Module, stream: Tensor) -> Tensor:
    weight: Tensor = part.weight  # type: ignore[assignment]
    if stream.dtype != weight.dtype:
        return type(part).forward(part, stream)
    return nn.functional.rms_norm(stream, weight.shape, weight, part.variance_epsilon)  # type: ignore[arg-type]
