"""Residuals, answer log-probabilities and KL, as queries to the engine."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.chat.prompt import Position, Prompt, Tokens
from bailscope.models.engine import twins
from bailscope.models.engine.engine import Engine, Tensors
from bailscope.models.engine.packing import Key
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.reading import Query

Asked = Mapping[Tokens, Query]


def queries(prompt: Prompt, placement: Placement, positions: Sequence[Position]) -> Asked:
    """One for each stem of the answers. With none, there is one that reads only the positions."""
    spans = [prompt.span(position, len(prompt.tokens)) for position in positions]
    if not all(spans):
        raise BailscopeError(
            f"A conversation has no token at {positions[spans.index(range(0))]!r}. To read a "
            "reply, end the conversation with an assistant turn."
        )
    return {
        stem: Query(placement.keys(prompt, stem), () if index else spans, _weighed(prompt, stem))
        for index, stem in enumerate(prompt.stems)
    } or {(): Query(placement.keys(prompt), spans)}


def read(
    answers: Sequence[Tokens],
    shape: tuple[int, Sequence[int]],
    placement: Placement,
    prompts: Sequence[Asked],
    engine: Engine,
) -> Tensors:
    """`shape` is how many positions are read, and at which layers. An answer whose stem a prompt
    was not asked with gets NaN."""
    positions, layers = shape
    residuals = torch.empty(len(prompts), positions, len(layers), engine.network.d_model)
    logprobs = np.full((len(prompts), len(answers)), np.nan, np.float32)
    scored = sorted({token for answer in answers for token in answer})
    by_stem = {
        stem: [n for n, a in enumerate(answers) if a[:-1] == stem] for stem in stems_of(answers)
    }
    tokens = {
        stem: np.searchsorted(scored, [answers[n] for n in own]) for stem, own in by_stem.items()
    }
    owners = [(row, stem) for row, asked in enumerate(prompts) for stem in asked]
    asked = [prompts[row][stem] for row, stem in owners]
    for index, result in twins.read(asked, placement, engine, layers, scored):
        row, stem = owners[index]
        if asked[index].logits_at:
            steps = result.logprobs.numpy()[np.arange(len(stem) + 1), tokens[stem]]
            logprobs[row, by_stem[stem]] = steps.sum(1, dtype=float)
        if asked[index].spans:
            residuals[row] = result.residuals
    return {"residuals": residuals, "logprobs": torch.from_numpy(logprobs)}


def _weighed(prompt: Prompt, stem: Tokens) -> range:
    return range(len(prompt.tokens) - 1, len(prompt.tokens) + len(stem))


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
    for row, result in twins.read(asked, placement, engine, [layer]):
        products[row, : len(prompts[row])] = result.residuals[:, 0] @ vector
    return {"products": products}


def stems_of(answers: Sequence[Tokens]) -> list[Tokens]:
    """An answer's last token is scored but never fed in, so one-token answers share a query."""
    return list(dict.fromkeys(answer[:-1] for answer in answers))


def next_token(
    prompts: Sequence[tuple[Key, ...]], placement: Placement, engine: Engine
) -> Float[Tensor, "prompt vocab"]:
    asked = [Query(keys, logits_at=[len(keys) - 1]) for keys in prompts]
    results = dict(twins.read(asked, placement, engine))
    return torch.cat([results[row].logprobs for row in range(len(asked))] or [torch.empty(0)])


def _kl(before: Float[Tensor, " vocab"], after: Float[Tensor, " vocab"]) -> float:
    possible = before.isfinite()
    return max(0.0, float((before.exp() * (before - after))[possible].sum()))
