"""Attention that costs a token little more than the slots that it can see.

Query heads that share keys are folded together, where transformers would copy the keys for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

import torch
from einops import rearrange, repeat
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from bailscope.patching import overridden

States = Float[Tensor, "batch head token d_head"]
Runs = tuple[Int[Tensor, " gathered"] | None, Bool[Tensor, "run token slot"]]

_RUN_LENGTHS = (4, 16, 64)
# Gathering a slot costs about as much as this many tokens' attending to it.
_GATHERING = 12
# What would change the scores, if a family passes it.
_NOT_PLAIN = ("position_bias", "softcap", "s_aux", "cache")


class Attention(ABC):
    """`mask` goes to the model, and is all that a family with attention of its own needs."""

    def __init__(self, mask: Float[Tensor, "batch 1 token slot"]) -> None:
        self.mask, self._copies, self._following = mask, dict[str, Tensor](), ExitStack()

    @abstractmethod
    def _attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "batch token head d_head"]: ...

    def _follow(self, mask: Tensor) -> None:
        """accelerate moves the mask for each block on another device. Those copies are ours too."""
        self._following.enter_context(overridden(vars(mask), to=partial(self._moved, mask)))

    def _moved(self, mask: Tensor, *where: Any, **how: Any) -> Tensor:
        if (move := repr((id(mask), where, how))) not in self._copies:
            moved = Tensor.to(mask, *where, **how)
            if not self._is_ours(moved):
                self._follow(moved)
            self._copies[move] = moved
        return self._copies[move]

    def _is_ours(self, mask: object) -> bool:
        return any(mask is each for each in (self.mask, *self._copies.values()))

    @contextmanager
    def standing_in(self, after_each: Callable[[], None]) -> Iterator[None]:
        """Take the place of transformers' SDPA wherever it is given this very mask."""
        usual = ALL_ATTENTION_FUNCTIONS["sdpa"]

        def attend(
            module: Any,
            query: States,
            key: States,
            value: States,
            attention_mask: Any,
            *args: Any,
            **options: Any,
        ) -> Any:
            plain = not args and all(options.get(name) is None for name in _NOT_PLAIN)
            if not self._is_ours(attention_mask) or not plain:
                return usual(module, query, key, value, attention_mask, *args, **options)
            after_each()
            return self._attend(query, key, value, options.get("scaling")), None

        if usual is not sdpa_attention_forward:  # Someone else has taken its place.
            yield
            return
        ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
        try:
            with self._following:
                self._follow(self.mask)
                yield
        finally:
            del ALL_ATTENTION_FUNCTIONS["sdpa"]  # Only the override goes.


class SeatAttention(Attention):
    """One new token for each row of the batch, which attends to that row's own keys."""

    def __init__(self, visible: Bool[Tensor, "row slot"], copies: int, dtype: torch.dtype) -> None:
        super().__init__(repeat(_additive(visible, dtype), "r s -> (r c) 1 1 s", c=copies))

    def _attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "batch token head d_head"]:
        folded = rearrange(query, "b (k g) 1 d -> b k g d", k=key.shape[1])
        mask = self.mask.to(query.device)
        attended = scaled_dot_product_attention(folded, key, value, mask, scale=scale)
        return rearrange(attended, "b k g d -> b 1 (k g) d").contiguous()


class TreeAttention(Attention):
    """Neighbouring tokens see nearly the same few slots, so each run attends only to those."""

    def __init__(
        self, visible: Bool[Tensor, "token slot"], copies: int, dtype: torch.dtype
    ) -> None:
        super().__init__(_additive(visible, dtype).expand(copies, 1, -1, -1))
        self._visible, self._masks = visible, dict[tuple[int, torch.device], Tensor]()

    def _attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "copy token head d_head"]:
        (slots, visible), (copies, shared), tokens = self._runs, key.shape[:2], query.shape[2]
        (runs, length, _), group = visible.shape, query.shape[1] // shared
        if (kind := (group, query.device)) not in self._masks:
            mask = _additive(visible.to(query.device), self.mask.dtype)
            self._masks[kind] = repeat(mask, "r t s -> 1 r (g t) s", g=group)
        if slots is not None:
            slots = slots.to(key.device)
            key, value = key.index_select(2, slots), value.index_select(2, slots)
            query = pad(query, (0, 0, 0, runs * length - tokens))
        attended = scaled_dot_product_attention(
            rearrange(query, "c (k g) (r t) d -> (c k) r (g t) d", g=group, r=runs),
            rearrange(key, "c k (r s) d -> (c k) r s d", r=runs),
            rearrange(value, "c k (r s) d -> (c k) r s d", r=runs),
            self._masks[kind],
            scale=scale,
        )
        whole = rearrange(attended, "(c k) r (g t) d -> c (r t) (k g) d", c=copies, g=group)
        return whole[:, :tokens].contiguous()

    @cached_property
    def _runs(self) -> Runs:
        """The cheapest way to cut the tokens up. On a GPU, looking would stall the device."""
        tokens, slots = self._visible.shape
        least, best = tokens * slots, None
        for length in _RUN_LENGTHS if self._visible.is_cpu else ():
            runs = pad(self._visible, (0, 0, 0, -tokens % length)).view(-1, length, slots)
            seen = runs.any(1)
            width = int(seen.sum(1).max())
            if (cost := len(runs) * width * (length + _GATHERING)) < least:
                least, best = cost, (runs, seen, width)
        if best is None:
            return None, self._visible[None]
        runs, seen, width = best
        own = seen.argsort(dim=1, descending=True, stable=True)[:, :width]
        return own.flatten(), runs.take_along_dim(own[:, None], 2)


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
