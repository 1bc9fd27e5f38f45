"""Residuals, answer log-probabilities and KL, as queries to the engine."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.chat.prompt import Position, Prompt, Tokens
from bailscope.engine.engine import Engine, Query, Tensors
from bailscope.engine.packing import Key
from bailscope.engine.placement import Placement
from bailscope.errors import BailscopeError

Asked = Mapping[Tokens, Query]


def queries(prompt: Prompt, placement: Placement, positions: Sequence[Position]) -> Asked:
    """One for each stem of the answers. With none, there is one that reads only the positions."""
    spans = [prompt.span(position, len(prompt.tokens)) for position in positions]
    if not all(spans):
        raise BailscopeError("To read the reply, end the conversation with an assistant turn.")
    return {
        stem: Query(placement.keys(prompt, stem), () if index else spans, _weighed(prompt, stem))
        for index, stem in enumerate(prompt.stems)
    } or {(): Query(placement.keys(prompt), spans)}


def tails(prompt: Prompt, last: int) -> Asked:
    """For an unedited prompt, whose `last` tokens are each read, as are those of the stem."""
    start = len(prompt.tokens) - last
    return {
        stem: Query(
            Placement().keys(prompt, stem),
            [range(at, at + 1) for at in range(start, len(prompt.tokens) + len(stem) * bool(last))],
            _weighed(prompt, stem),
        )
        for stem in prompt.stems
    }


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
    logprobs = torch.full((len(prompts), len(answers)), torch.nan)
    for row, _, states in _results(answers, layers, None, placement, prompts, logprobs, engine):
        residuals[row] = states
    return {"residuals": residuals, "logprobs": logprobs}


def project(
    answers: Sequence[Tokens],
    longest: int,
    layers: Sequence[int],
    axes: Float[Tensor, "layer axis d_model"],
    prompts: Sequence[Asked],
    engine: Engine,
) -> Tensors:
    """As `read`, for `tails`. The `coordinates` [prompt, stem, token, layer, axis] of each are
    padded at the start, to the `longest`."""
    stems = stems_of(answers) or [()]
    found = torch.zeros(len(prompts), len(stems), longest, *axes.shape[:2])
    logprobs = torch.full((len(prompts), len(answers)), torch.nan)
    for row, stem, own in _results(answers, layers, axes, Placement(), prompts, logprobs, engine):
        found[row, stems.index(stem), longest - len(own) :] = own
    return {"coordinates": found, "logprobs": logprobs}


def _results(
    answers: Sequence[Tokens],
    layers: Sequence[int],
    axes: Tensor | None,
    placement: Placement,
    prompts: Sequence[Asked],
    logprobs: Float[Tensor, "prompt answer"],
    engine: Engine,
) -> Iterator[tuple[int, Tokens, Tensor]]:
    """Fills in `logprobs`, and yields what was captured for each prompt and stem."""
    scored = sorted({token for answer in answers for token in answer})
    columns = [[scored.index(token) for token in answer] for answer in answers]
    owners = [(row, stem) for row, asked in enumerate(prompts) for stem in asked]
    asked = [prompts[row][stem] for row, stem in owners]
    for index, result in engine.read(asked, placement, layers, scored, axes):
        row, stem = owners[index]
        for column, answer in enumerate(answers):
            if answer[:-1] == stem:
                steps = result.logprobs[range(len(answer)), columns[column]]
                logprobs[row, column] = steps.double().sum()
        if asked[index].spans:
            yield row, stem, result.residuals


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
    for row, result in engine.read(asked, placement, [layer]):
        products[row, : len(prompts[row])] = result.residuals[:, 0] @ vector
    return {"products": products}


def stems_of(answers: Sequence[Tokens]) -> list[Tokens]:
    """An answer's last token is scored but never fed in, so one-token answers share a query."""
    return list(dict.fromkeys(answer[:-1] for answer in answers))


def next_token(
    prompts: Sequence[tuple[Key, ...]], placement: Placement, engine: Engine
) -> Float[Tensor, "prompt vocab"]:
    asked = [Query(keys, logits_at=[len(keys) - 1]) for keys in prompts]
    results = dict(engine.read(asked, placement))
    return torch.cat([results[row].logprobs for row in range(len(asked))] or [torch.empty(0)])


def _kl(before: Float[Tensor, " vocab"], after: Float[Tensor, " vocab"]) -> float:
    possible = before.isfinite()
    return max(0.0, float((before.exp() * (before - after))[possible].sum()))
