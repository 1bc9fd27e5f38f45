"""Plain torch hooks on a transformers model: the default backend, and the base of the others."""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from inspect import signature
from itertools import chain
from typing import Any, Literal, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from bailscope.base.overriding import overridden
from bailscope.models.engine import anatomy

Output = tuple[Float[Tensor, "row token vocab"], Any]

_HOOKS_THAT_ONLY_WATCH = ("transformers.utils.", "transformer_lens.model_bridge.")


class Tap(NamedTuple):
    """Replace the tensor that goes into a module, or comes out of it, with `function` of it.

    The `routing` that goes into a block's experts is each one's weight, [token, expert].
    """

    module: nn.Module
    side: Literal["input", "output", "routing"]
    function: Callable[[Tensor], Tensor]


class Backend:
    """`module` is the model as the user knows it. `running` is the one whose modules are called,
    which differs where a library has to change the model that it wraps."""

    name = "torch"

    def __init__(self, module: Any, running: Any = None) -> None:
        self.module, self.running = module, module if running is None else running
        self.blocks = anatomy.find_blocks(self.running)
        self.head = anatomy.find_head(self.running)
        self.device = anatomy.input_device(self.running)

    def forward(self, taps: Sequence[Tap], **inputs: Any) -> Output:
        """The logits and the key-value cache. Taps come in the order in which they are reached."""
        with attached(taps):
            return logits_and_cache(self.running(**inputs))

    def watch(self, tokens: Tensor) -> list[anatomy.Watched]:
        """What goes into each block and comes out of it and its parts, in one pass."""
        watched = [anatomy.Watched() for _ in self.blocks]
        taps = []
        for block, seen in zip(self.blocks, watched, strict=True):
            taps.append(Tap(block, "input", partial(_keep, seen.sides, "input")))
            taps += [Tap(p, "output", partial(_keep, seen.parts, p)) for p in self._parts(block)]
            taps.append(Tap(block, "output", partial(_keep, seen.sides, "output")))
        self._forward_in_any_order(taps, input_ids=tokens, use_cache=False)
        return watched

    @contextmanager
    def inference(self) -> Iterator[None]:
        """No gradients and no dropout, and afterwards each submodule's mode as it was."""
        everything = chain(self.module.modules(), self.running.modules())
        training = [child for child in everything if child.training]
        try:
            for child in training:
                child.training = False
            with torch.no_grad(), _attention_kernels(self.device):
                yield
        finally:
            for child in training:
                child.training = True

    def skipping(self, count: int) -> AbstractContextManager[Any]:
        """From now until the context ends, the first blocks pass the stream on as it came."""
        if count == len(self.blocks) and self.name != "torch":
            raise ValueError("a library does not see the output of a block that is skipped")
        replaced = ExitStack()
        for block in list(self.blocks)[:count]:
            replaced.enter_context(overridden(vars(block), forward=_pass_on))
        return replaced

    def has_users_hooks(self) -> bool:
        return any(
            not str(getattr(hook, "__module__", None)).startswith(_HOOKS_THAT_ONLY_WATCH)
            for part in self.running.modules()
            for hook in (part._forward_pre_hooks | part._forward_hooks).values()
        )

    def own_modules(self) -> list[nn.Module]:
        """Those that hold the checkpoint's weights."""
        return list(self.module.modules())

    def _parts(self, block: nn.Module) -> list[nn.Module]:
        return list(block.children())

    def _forward_in_any_order(self, taps: Sequence[Tap], **inputs: Any) -> None:
        self.forward(taps, **inputs)


@contextmanager
def attached(taps: Sequence[Tap]) -> Iterator[None]:
    with ExitStack() as hooks:
        for module, side, function in taps:
            hooks.enter_context(
                module.register_forward_hook(partial(_on_output, function))
                if side == "output"
                else module.register_forward_pre_hook(
                    partial(_on_input if side == "input" else _on_routing, function),
                    with_kwargs=True,
                )
            )
        yield


def _attention_kernels(device: torch.device) -> AbstractContextManager[Any]:
    """Not cuDNN's, which torch prefers on an H100: it makes a plan for every new shape, at a tenth
    of a second or so, and has been reported to give wrong generations."""
    kernels = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    return sdpa_kernel(kernels) if device.type == "cuda" else nullcontext()


def sharing_weights(module: Any) -> Any:
    """A copy for a library to change, which takes no more memory."""
    hooks = [getattr(part, "_hf_hook", None) for part in module.modules()]
    hooks += [each for hook in hooks for each in getattr(hook, "hooks", ())]
    offloaded = (getattr(hook, "weights_map", None) for hook in hooks)
    shared = chain(module.parameters(), module.buffers(), offloaded)
    return copy.deepcopy(module, {id(each): each for each in shared})


def logits_and_cache(output: Any) -> Output:
    return output.logits, getattr(output, "past_key_values", None)


def _on_input(function: Callable[[Tensor], Tensor], _: nn.Module, args: Any, kwargs: Any) -> Any:
    if args:
        return (function(args[0]), *args[1:]), kwargs
    return args, {**kwargs, "hidden_states": function(kwargs["hidden_states"])}


def _on_routing(function: Callable[[Tensor], Tensor], experts: Any, args: Any, kwargs: Any) -> Any:
    stream, chosen, weights, *rest = signature(experts.forward).bind(*args, **kwargs).args
    dense = weights.new_zeros(len(chosen), experts.num_experts).scatter(1, chosen.long(), weights)
    weights, others = function(dense).topk(chosen.shape[1])
    return (stream, others.to(chosen.dtype), weights, *rest), {}


def _on_output(function: Callable[[Tensor], Tensor], _: nn.Module, __: Any, output: Any) -> Any:
    if type(output) in (tuple, list):
        return type(output)([function(output[0]), *output[1:]])
    return function(output)


def _pass_on(hidden_states: Tensor, *_: Any, **__: Any) -> Tensor:
    return hidden_states


def _keep(kept: dict[Any, Tensor], key: object, value: Any) -> Any:
    if isinstance(value, Tensor):
        kept[key] = value.clone()  # Some blocks add in place.
    return value
