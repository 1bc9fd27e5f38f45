"""One step of a gated delta rule, such as Qwen3.5's, in place on its state.

Without a GPU's kernels, transformers copies the whole state six times at each step, which takes
longer than the rest of the model. `Routes` holds the result to the model's own logits.
"""

import sys
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

_NAME = "torch_recurrent_gated_delta_rule"

State = Float[Tensor, "row head d_key d_value"]


def stand_ins(model: nn.Module) -> dict[ModuleType, dict[str, Callable[..., Any]]]:
    """By the Python module that defines it, a function to call in place of transformers' own."""
    homes = {sys.modules.get(type(part).__module__) for part in model.modules()}
    return {
        home: {_NAME: partial(_step, getattr(home, _NAME))}
        for home in homes
        if home and hasattr(home, _NAME)
    }


def _step(usual: Callable[..., Any], *given: Tensor, **named: Any) -> tuple[Tensor, State]:
    state: Any = named.get("initial_state")
    is_plain = (
        len(given) == 3
        and named.get("output_final_state")
        and named.get("use_qk_l2norm_in_kernel")
        and state is not None
        and state.is_contiguous()
        and all(each.dtype == torch.float32 for each in (state, *given))
        and given[0].shape[1:3] == (1, state.shape[1])
        and named["g"].shape == given[0].shape[:3]
    )
    if not is_plain:
        return usual(*given, **named)
    query, key, value = (each.reshape(-1, 1, each.shape[-1]) for each in given)
    query, key = (e * (e.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for e in (query, key))
    memory = state.flatten(0, 1).mul_(named["g"].exp().reshape(-1, 1, 1))
    memory.addcmul_(key.mT, (value - key @ memory) * named["beta"].reshape(-1, 1, 1))
    return (query @ memory / query.shape[-1] ** 0.5).view(given[2].shape), state
