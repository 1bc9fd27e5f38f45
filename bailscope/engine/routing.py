"""Where a mixture of experts hands each token's routing to its experts.

transformers calls them as `experts(stream, chosen, weights)`, however their router works.
"""

from inspect import signature

from torch import nn

from bailscope.engine.backends import Backend


def experts_in(block: nn.Module) -> nn.Module | None:
    found = [
        part
        for name, part in block.named_modules()
        if name.rpartition(".")[2] == "experts" and _takes_routing(part)
    ]
    return found[0] if len(found) == 1 else None


def counts(backend: Backend) -> tuple[int, ...]:
    """Each block's routed experts. Only plain hooks reach them."""
    found = map(experts_in, backend.blocks if backend.name == "torch" else ())
    return tuple(getattr(each, "num_experts", 0) for each in found)


def per_token(backend: Backend) -> int | None:
    config = backend.module.config.get_text_config()
    return getattr(config, "num_experts_per_tok", None) or getattr(config, "top_k_experts", None)


def _takes_routing(part: nn.Module) -> bool:
    names = [*signature(part.forward).parameters, "", "", ""]
    return "ind" in names[1] and "weights" in names[2]
