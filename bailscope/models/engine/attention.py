"""Attention that costs a token little more than the slots that it can see.

Query heads that share keys are folded together, where transformers would copy the keys for each.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from einops import rearrange, repeat
from jaxtyping import Bool, Float
from torch import Tensor
from torch.nn.functional import pad, scaled_dot_product_attention
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

from bailscope.base.overriding import overridden
from bailscope.models.engine.pace import Pace
from bailscope.models.engine.packing import Layout, Pack
from bailscope.models.engine.sending import sent

States = Float[Tensor, "batch head token d_head"]

# Gathering a slot costs about as much as this many tokens' attending to it.
_GATHERING = 12
# A GPU's kernel copies a mask whose width is not a multiple of this.
_ALIGNED = 8
# What would change the scores, if a family passes it.
_NOT_PLAIN = ("position_bias", "softcap", "s_aux", "cache")


class Sight(NamedTuple):
    """The slots that are `visible` to each token, and if they differ, those that are `near` enough
    for a block with a sliding window. With `runs`, a length and a width, each run of so many
    neighbouring tokens sees no more than so many slots."""

    visible: Bool[Tensor, "token slot"]
    near: Bool[Tensor, "token slot"] | None = None
    runs: tuple[int, int] | None = None


def sight_in(pack: Pack, window: int | None, pace: Pace, device: torch.device) -> Sight:
    """The masks are made on the device, as they grow with the square of a pack."""
    layout, near = pack.layout(), None
    positions, since, until = sent(layout, device)
    tokens = torch.arange(len(pack.keys), device=device)[:, None]
    visible = (since <= tokens) & (tokens < until)
    if window and layout.positions.max() >= window:
        near = visible & (positions > positions[pack.held :, None] - window)
    return Sight(visible, near, _cheapest_runs(layout, len(pack.keys), pace.run_lengths))


def _cheapest_runs(layout: Layout, tokens: int, lengths: Iterable[int]) -> tuple[int, int] | None:
    slots = len(layout.positions)
    least, best = tokens * slots, None
    for length in lengths:
        count = -(-tokens // length)
        ends = layout.seen_from // length, -(-layout.seen_until // length)
        arriving, leaving = (np.bincount(each, minlength=count + 1) for each in ends)
        width = min(slots, -(-int((arriving - leaving).cumsum().max()) // _ALIGNED) * _ALIGNED)
        if (cost := count * width * (length + _GATHERING)) < least:
            least, best = cost, (length, width)
    return best


class Attention(ABC):
    """`mask` goes to the model, and is all that a family with attention of its own needs."""

    def __init__(self, mask: Float[Tensor, "batch 1 token slot"]) -> None:
        self.mask, self._copies, self._following = mask, dict[str, Tensor](), ExitStack()

    @abstractmethod
    def attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "batch token head d_head"]: ...

    def following(self) -> ExitStack:
        self._follow(self.mask)
        return self._following

    def _follow(self, mask: Tensor) -> None:
        """accelerate moves the mask for each block on another device. Those copies are ours too."""
        self._following.enter_context(overridden(vars(mask), to=partial(self._moved, mask)))

    def _moved(self, mask: Tensor, *where: Any, **how: Any) -> Tensor:
        if (move := repr((id(mask), where, how))) not in self._copies:
            moved = Tensor.to(mask, *where, **how)
            if not self.owns(moved):
                self._follow(moved)
            self._copies[move] = moved
        return self._copies[move]

    def owns(self, mask: object) -> bool:
        return any(mask is each for each in (self.mask, *self._copies.values()))


@contextmanager
def standing_in(attentions: Sequence[Attention], after_each: Callable[[], None]) -> Iterator[None]:
    """Take the place of transformers' SDPA wherever it is given the very mask of one of these."""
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
        own = next((each for each in attentions if each.owns(attention_mask)), None)
        if own is None or not plain:
            return usual(module, query, key, value, attention_mask, *args, **options)
        after_each()
        return own.attend(query, key, value, options.get("scaling")), None

    if usual is not sdpa_attention_forward:  # Someone else has taken its place.
        yield
        return
    ALL_ATTENTION_FUNCTIONS["sdpa"] = attend
    try:
        with ExitStack() as following:
            for each in attentions:
                following.enter_context(each.following())
            yield
    finally:
        del ALL_ATTENTION_FUNCTIONS["sdpa"]  # Only the override goes.


class SeatAttention(Attention):
    """One new token for each row of the batch, which attends to that row's own keys."""

    def __init__(self, visible: Bool[Tensor, "row slot"], copies: int, dtype: torch.dtype) -> None:
        super().__init__(repeat(_additive(visible, dtype), "r s -> (r c) 1 1 s", c=copies))

    def attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "batch token head d_head"]:
        folded = rearrange(query, "b (k g) 1 d -> b k g d", k=key.shape[1])
        mask = self.mask.to(query.device)
        attended = scaled_dot_product_attention(folded, key, value, mask, scale=scale)
        return rearrange(attended, "b k g d -> b 1 (k g) d").contiguous()


class TreeAttention(Attention):
    """Neighbouring tokens see nearly the same few slots, so each run attends only to those."""

    def __init__(
        self,
        visible: Bool[Tensor, "token slot"],
        copies: int,
        dtype: torch.dtype,
        runs: tuple[int, int] | None,
    ) -> None:
        super().__init__(_additive(visible, dtype).expand(copies, 1, -1, -1))
        self._masks = dict[tuple[int, torch.device], Tensor]()
        self._slots, self._visible = None, visible[None]
        if runs:
            length, width = runs
            cut = pad(visible, (0, 0, 0, -len(visible) % length)).unflatten(0, (-1, length))
            own = cut.any(1).byte().argsort(dim=1, descending=True, stable=True)[:, :width]
            self._slots, self._visible = own.flatten(), cut.take_along_dim(own[:, None], 2)

    def attend(
        self, query: States, key: States, value: States, scale: float | None
    ) -> Float[Tensor, "copy token head d_head"]:
        slots, visible = self._slots, self._visible
        (copies, shared), tokens = key.shape[:2], query.shape[2]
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


def _additive(visible: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.full_like(visible, torch.finfo(dtype).min, dtype=dtype).masked_fill_(visible, 0)
