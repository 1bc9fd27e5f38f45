"""Where a mixture of experts hands each token's routing to its experts.

transformers calls them as `experts(stream, chosen, weights)`, however their router works.
"""

from functools import partial
from inspect import signature
from typing import Any

from torch import Tensor, arange, nn

from bailscope.models.engine.backends import Backend, Tap


def experts_in(block: nn.Module) -> Any:
    named = (part for name, part in block.named_modules() if name.split(".")[-1] == "experts")
    # An adapter wraps the experts, and still calls them.
    bare = (part.get_base_layer() if hasattr(part, "get_base_layer") else part for part in named)
    found = list(filter(_takes_routing, bare))
    return found[0] if len(found) == 1 else None


def reached(backend: Backend) -> bool:
    """Fused kernels, such as those for MXFP4, route tokens without calling the experts' module."""
    waiting = set(filter(None, map(experts_in, backend.blocks)))

    def mark(experts: nn.Module, weights: Tensor) -> Tensor:
        waiting.discard(experts)
        return weights

    taps = [Tap(each, "routing", partial(mark, each)) for each in waiting]
    with backend.inference():
        backend.forward(taps, input_ids=arange(3, 5, device=backend.device)[None], use_cache=False)
    return not waiting


def counts(backend: Backend) -> tuple[int, ...]:
    """Each block's routed experts. Only plain hooks reach them."""
    found = map(experts_in, backend.blocks if backend.name == "torch" else ())
    sizes = tuple(getattr(each, "num_experts", 0) for each in found)
    return sizes if not any(sizes) or backend.device.type == "meta" or reached(backend) else ()


def per_token(backend: Backend) -> int | None:
    config = backend.module.config.get_text_config()
    return getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", None)


def _takes_routing(part: nn.Module) -> bool:
    names = [*signature(part.forward).parameters, "", "", ""]
    return "ind" in names[1] and "weights" in names[2]
