"""Run each block again in the backward pass, in place of keeping its activations."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

from torch import Tensor, nn
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import checkpoint

from bailscope.engine import narrow


def suits(blocks: nn.ModuleList) -> bool:
    """Where weights are kept narrow to save memory, activations would take half as much again."""
    return narrow.is_in(blocks[0]) and not any("forward" in vars(each) for each in blocks)


@contextmanager
def in_blocks(blocks: Iterable[nn.Module], again: AbstractContextManager[Any]) -> Iterator[None]:
    """The second run is within `again`. transformers' own checkpointing needs training mode, and
    would run a block's hooks twice."""
    for block in (blocks := list(blocks)):
        block.forward = partial(
            checkpoint,
            partial(_on_copies, block.forward),
            use_reentrant=False,
            context_fn=lambda: (nullcontext(), again),
        )
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _on_copies(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Some blocks add in place, which would change what the second run starts from."""
    args, kwargs = tree_map_only(
        Tensor, lambda each: each.clone() if each.requires_grad else each, (args, kwargs)
    )
    return forward(*args, **kwargs)
