"""What removing each of many directions would do, at every layer, from one backward pass.

To first order, removing u lowers a score by Σ (g·u)(u·(h − m)) over the tokens, where g is the
score's gradient, h the stream and m the mean at that token's place.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from bailscope.chat.places import SPARED, Places
from bailscope.chat.prompt import Tokens, common_prefix_length
from bailscope.engine import anatomy, cpu, lockstep, recomputing
from bailscope.engine.attention import TreeAttention
from bailscope.engine.backends import Tap
from bailscope.engine.engine import Engine, Tensors
from bailscope.engine.out_of_memory import is_out_of_memory
from bailscope.engine.packing import Pack, Row, pack_together
from bailscope.errors import BailscopeError

# A prompt, with its item's number and the derivative of the item's score by each answer.
Weighted = tuple[Tokens, tuple[int, Sequence[float]]]

# The backward pass needs every block's activations, so packs are smaller by this much.
_SMALLER_PACKS = 3


@dataclass(frozen=True)
class Candidates:
    """Any direction within one of the `bases` can be judged afterwards, and the `random` ones are
    judged as they are. Both are removed to each of several classes' `means`."""

    layers: Sequence[int]
    places: Places
    means: Float[Tensor, "held place layer d_model"]
    bases: Float[Tensor, "layer site axis d_model"]
    random: Float[Tensor, "layer random d_model"]


@dataclass(frozen=True)
class _Answered:
    """A prompt and an answer, whose log-probability counts by `weight` toward the item's score."""

    item: int
    tokens: Tokens
    answer: Tokens
    weight: float


def has_gradients(engine: Engine) -> bool:
    backend = engine.network.backend
    weights = backend.module.parameters()
    return backend.name != "nnsight" and not any(w.is_meta or w.is_inference() for w in weights)


def attribute(
    candidates: Candidates, answers: Sequence[Tokens], prompts: Sequence[Weighted], engine: Engine
) -> Tensors:
    """A row for each `item` in each pack, to be summed by item.

    `read` [row, layer, site, axis] is the gradient, summed over tokens. `carried` [row, layer,
    held, site, axis, axis] is the matrix M for which removing u lowers the score by uᵀMu, and
    `random` [row, layer, held, random] is that amount itself.
    """
    rows, budget = _answered(answers, prompts), engine.pack_tokens // _SMALLER_PACKS
    while True:
        try:
            packs = _packs(rows, candidates.places, engine, budget)
            parts = [_of_pack(candidates, rows, each, engine) for each in packs]
            return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            if not budget:
                raise BailscopeError(
                    "The device ran out of memory for one item's gradients; use a smaller dtype, "
                    "shorter items, or --selection ablation."
                ) from error
            budget //= 4


def ablation_slopes(
    vectors: Float[Tensor, "vector d_model"],
    answers: Sequence[Tokens],
    prompts: Sequence[Weighted],
    engine: Engine,
) -> Tensors:
    """The `change` [pack, vector] in the sum of the scores, to first order, with each vector
    ablated from all that is written to the stream."""
    rows, changes = _answered(answers, prompts), []
    plain = {n: Row(tuple((t,) for t in r.tokens), [len(r.tokens) - 1]) for n, r in enumerate(rows)}
    size = max(1, engine.pack_tokens // max(len(row.tokens) for row in rows)) * len(answers)
    is_tree = all(len(row.tokens) <= engine.routes.longest_packable for row in rows)
    parts = (dict(list(plain.items())[at : at + size]) for at in range(0, len(rows), size))
    trees = (next(pack_together(part, 2**62)) for part in parts)
    for pack in trees if is_tree else _padded(plain, engine, engine.pack_tokens // _SMALLER_PACKS):
        both = _backward(range(engine.network.n_layers + 1), rows, pack, engine)
        held, read = (torch.stack([each @ vectors.T for each in side]) for side in both)
        written = held.diff(dim=0, prepend=torch.zeros_like(held[:1]))
        changes.append(-(read * written).sum((0, 1)))
    return {"change": torch.stack(changes)}


def _answered(answers: Sequence[Tokens], prompts: Sequence[Weighted]) -> list[_Answered]:
    return [
        _Answered(item, tokens + answer[:-1], answer, weight)
        for tokens, (item, weights) in prompts
        for answer, weight in zip(answers, weights, strict=True)
    ]


def _packs(
    rows: Sequence[_Answered], places: Places, engine: Engine, budget: int
) -> Iterator[Pack]:
    """Items share only spared tokens, to keep their gradients apart."""
    waiting, long = dict[int, Row](), dict[int, Row]()
    size, previous = 0, tuple[object, ...]()
    for _, own in groupby(enumerate(rows), lambda pair: pair[1].item):
        for number, row in own:
            marks = (() if p == SPARED else ((row.item, 0.0, 0.0),) for p in places.of(row.tokens))
            keys: Any = tuple((token, *mark) for token, mark in zip(row.tokens, marks, strict=True))
            if len(keys) > engine.routes.longest_packable:
                long[number] = Row(keys, ())
                continue
            waiting[number] = Row(keys, [len(keys) - 1])
            size, previous = size + len(keys) - common_prefix_length(previous, keys), keys
        if waiting and size >= budget:
            yield next(pack_together(waiting, 2**62))
            waiting, size, previous = {}, 0, ()
    yield from pack_together(waiting, 2**62)
    yield from _padded(long, engine, budget)


def _padded(rows: Mapping[int, Row], engine: Engine, budget: int) -> Iterator[Pack]:
    """Plain batches, as no gradient passes through a model's own cache."""
    keys = {number: row.keys for number, row in rows.items()}
    for side in lockstep.either_side(keys, anatomy.rotary_switch(engine.network.config)):
        most_rows = len(side) if engine.routes.batches else 1
        yield from map(lockstep.pack, lockstep.batches(side, most_rows, budget))


def _of_pack(
    candidates: Candidates, rows: Sequence[_Answered], pack: Pack, engine: Engine
) -> Tensors:
    states, gradients = _backward(candidates.layers, rows, pack, engine)
    items = sorted({rows[row].item for row in pack.paths})
    places = torch.zeros(len(pack.keys), dtype=torch.long)
    owners, found = torch.zeros(len(items), len(pack.keys)), defaultdict(list)
    for row, path in pack.paths.items():
        places[path] = torch.tensor(candidates.places.of(rows[row].tokens))
        owners[items.index(rows[row].item), path] = 1
    owners *= places != SPARED
    for index, (state, gradient) in enumerate(zip(states, gradients, strict=True)):
        departure = state - candidates.means[:, places, index]
        bases, random = candidates.bases[index], candidates.random[index]
        read = einsum(gradient, bases, "t d, s a d -> t s a")
        moved = einsum(departure, bases, "h t d, s a d -> h t s a")
        owned = einsum(owners, read, "i t, t s a -> i t s a")
        found["read"].append(owned.sum(1))
        found["carried"].append(einsum(owned, moved, "i t s a, h t s b -> i h s a b"))
        by_token = (gradient @ random.T) * (departure @ random.T)
        found["random"].append(einsum(owners, by_token, "i t, h t r -> i h r"))
    return {"item": torch.tensor(items)} | {k: torch.stack(each, 1) for k, each in found.items()}


def _backward(
    layers: Sequence[int], rows: Sequence[_Answered], pack: Pack, engine: Engine
) -> tuple[list[Float[Tensor, "token d_model"]], list[Float[Tensor, "token d_model"]]]:
    """The stream at each layer, and the gradient there of the sum of the items' scores."""
    network, states = engine.network, list[Tensor]()
    terms = [
        (slot, token, rows[row].weight)
        for row, path in pack.paths.items()
        for slot, token in zip(path[-len(rows[row].answer) :], rows[row].answer, strict=True)
    ]
    slots, tokens, weights = zip(*terms, strict=True)
    read, which = engine.indices(slots).unique(return_inverse=True)

    def keep(state: Tensor) -> Tensor:
        states.append(state if states else state.detach().requires_grad_())
        return states[-1].clone()  # Some blocks add in place.

    blocks = network.backend.blocks
    stream = [*(Tap(block, "input", keep) for block in blocks), Tap(blocks[-1], "output", keep)]
    taps = [stream[layer] for layer in layers]
    taps.append(Tap(network.backend.head, "input", partial(_at, read)))
    batch, mask = len(pack.stages[0].parents) if pack.stages else 1, None
    if not pack.stages:
        visible = torch.from_numpy(pack.visibility()).to(network.device)
        mask = TreeAttention(visible, 1, network.dtype).mask
    products = cpu.Products((1, len(pack.keys))).if_suited(
        network.d_model, network.device, network.dtype
    )
    rerun = recomputing.in_blocks(blocks, products) if recomputing.suits(blocks) else nullcontext()
    with torch.enable_grad(), products, rerun:
        logits, _ = network.backend.forward(
            taps,
            input_ids=engine.indices([key[0] for key in pack.keys]).view(batch, -1),
            position_ids=engine.indices(pack.positions).view(batch, -1),
            attention_mask=mask,
            use_cache=False,
        )
        logprobs = logits[0].to(network.device).float().log_softmax(-1)
        total = logprobs[which, engine.indices(tokens)] @ logprobs.new_tensor(weights)
    gradients = torch.autograd.grad(total, states)
    engine.on_tokens(2 * len(pack.keys))
    if not all(each.isfinite().all() for each in gradients):
        raise BailscopeError("The gradients overflowed: use bfloat16 or float32.")
    return list(map(_by_token, states)), list(map(_by_token, gradients))


def _by_token(batch: Tensor) -> Float[Tensor, "token d_model"]:
    return batch.detach().flatten(0, 1).cpu().float()


def _at(tokens: Tensor, states: Tensor) -> Tensor:
    return states.flatten(0, 1)[None, tokens.to(states.device)]
