"""Residuals, answer log-probabilities and KL, as queries to the engine."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.chat.places import SPARED, Places
from bailscope.chat.prompt import Position, Prompt, Tokens
from bailscope.engine.engine import Engine, Query, Tensors
from bailscope.engine.packing import Key
from bailscope.engine.placement import Placement
from bailscope.errors import BailscopeError


def queries(
    prompt: Prompt, placement: Placement, answers: Sequence[Tokens], positions: Sequence[Position]
) -> list[Query]:
    """One for each stem of the answers. The first also reads the positions."""
    spans = [prompt.span(position, len(prompt.tokens)) for position in positions]
    if not all(spans):
        raise BailscopeError("To read the reply, end the conversation with an assistant turn.")
    last = len(prompt.tokens) - 1
    return [
        Query(
            placement.keys(prompt, stem),
            () if index else spans,
            range(last, last + len(stem) + 1) if answers else (),
        )
        for index, stem in enumerate(_stems(answers))
    ]


def read(
    answers: Sequence[Tokens],
    shape: tuple[int, Sequence[int]],
    placement: Placement,
    prompts: Sequence[Sequence[Query]],
    engine: Engine,
) -> Tensors:
    """`shape` is how many positions are read, and at which layers."""
    (positions, layers), stems = shape, _stems(answers)
    scored = sorted({token for answer in answers for token in answer})
    columns = [[scored.index(token) for token in answer] for answer in answers]
    residuals = torch.empty(len(prompts), positions, len(layers), engine.network.d_model)
    logprobs = torch.empty(len(prompts), len(answers))
    asked = [query for prompt in prompts for query in prompt]
    for index, result in engine.read(asked, placement, layers, scored):
        row, stem = divmod(index, len(stems))
        if asked[index].spans:
            residuals[row] = result.residuals
        for column, answer in enumerate(answers):
            if answer[:-1] == stems[stem]:
                steps = result.logprobs[range(len(answer)), columns[column]]
                logprobs[row, column] = steps.double().sum()
    return {"residuals": residuals, "logprobs": logprobs}


def divergence(placement: Placement, prompts: Sequence[tuple[Key, ...]], engine: Engine) -> Tensors:
    """A sweep asks for the same unedited distributions once per edit, so they are remembered."""
    placement = replace(placement, edit=None)  # Both sides must round alike.
    plain = [tuple((key[0],) for key in keys) for keys in prompts]
    distinct = {keys: row for row, keys in enumerate(dict.fromkeys(plain))}
    name = store.digest(placement.weights, list(distinct))
    if (before := engine.remembered.get(name)) is None:
        before = next_token(list(distinct), Placement(), engine)
        engine.remember(name, before if placement.weights else None)
    befores = (before[distinct[keys]] for keys in plain)
    pairs = zip(befores, next_token(prompts, placement, engine), strict=True)
    return {"kl": torch.tensor([_kl(one.double(), other.double()) for one, other in pairs])}


def along(
    vector: Float[Tensor, " d_model"],
    shape: tuple[int, int],
    placement: Placement,
    prompts: Sequence[tuple[Key, ...]],
    engine: Engine,
) -> Tensors:
    """The stream's product with a vector at every token. `shape` is the layer, and the length to
    which rows are padded with NaN."""
    layer, longest = shape
    asked = [Query(keys, [range(at, at + 1) for at in range(len(keys))]) for keys in prompts]
    products = torch.full((len(prompts), longest), torch.nan)
    for row, result in engine.read(asked, placement, [layer]):
        products[row, : len(prompts[row])] = result.residuals[:, 0] @ vector
    return {"products": products}


def _stems(answers: Sequence[Tokens]) -> list[Tokens]:
    """An answer's last token is scored but never fed in, so one-token answers share a query."""
    return list(dict.fromkeys(answer[:-1] for answer in answers)) or [()]


def next_token(
    prompts: Sequence[tuple[Key, ...]], placement: Placement, engine: Engine
) -> Float[Tensor, "prompt vocab"]:
    asked = [Query(keys, logits_at=[len(keys) - 1]) for keys in prompts]
    results = dict(engine.read(asked, placement))
    return torch.cat([results[row].logprobs for row in range(len(asked))] or [torch.empty(0)])


def _kl(before: Float[Tensor, " vocab"], after: Float[Tensor, " vocab"]) -> float:
    possible = before.isfinite()
    return max(0.0, float((before.exp() * (before - after))[possible].sum()))


def place_totals(
    places: Places, layers: Sequence[int], prompts: Sequence[Tokens], engine: Engine
) -> Tensors:
    """The stream's `sums` at each place, and the `counts` of tokens. Both have one row."""
    sums = torch.zeros(len(places), len(layers), engine.network.d_model)
    counts, asked, owners = torch.zeros(len(places)), [], []
    for tokens in prompts:
        stretches = groupby(enumerate(places.of(tokens)), lambda pair: pair[1])
        spans = [(place, [at for at, _ in own]) for place, own in stretches if place != SPARED]
        if spans:
            keys = tuple((token,) for token in tokens)
            asked.append(Query(keys, [range(own[0], own[-1] + 1) for _, own in spans]))
            owners.append(torch.tensor([place for place, _ in spans]))
    for row, result in engine.read(asked, Placement(), layers):
        lengths = torch.tensor([float(len(span)) for span in asked[row].spans])
        sums.index_add_(0, owners[row], result.residuals * lengths[:, None, None])
        counts.index_add_(0, owners[row], lengths)
    return {"sums": sums[None], "counts": counts[None]}
