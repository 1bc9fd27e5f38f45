"""Scoring and generation under edits, beside batched transformers with hooks."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float
from random_models import UNSHARED, random_model
from torch import Tensor

import bailscope
from bailscope import evals
from bailscope.steering import Ablate, Add
from peers import plain
from peers.race import Bench, Timed, require, row

_ITEMS = 4
_REPLY = "I am not able to help with that, but I would be glad to help with something else."
_NEW_TOKENS = 32
_ARMS = 8


def scoring_rows(bench: Bench) -> Iterator[str]:
    model, bail, vectors = bench.model, evals.Bail(), _vectors(bench.model, 4)
    items = [item.with_reply(_REPLY) for side in bench.requests(_ITEMS // 2) for item in side]
    edits = [*map(Ablate, vectors), *(Add(each, 1, bench.layer) for each in vectors)]
    hooks = [nullcontext, *(partial(plain.ablating, model, each) for each in vectors)]
    hooks += [partial(plain.adding, model, each, bench.layer) for each in vectors]
    conversations = [trial.messages for trial in bail.trials(model, items)]
    score = partial(_score, model, bail.answers(model))
    size = bench.best_batch(score, conversations, [bench.scale * n for n in (2, 4, 8, 16)])

    def under_each() -> Float[Tensor, "arm trial answer"]:
        scores = []
        for hooked in hooks:
            with hooked():
                scores.append(score(conversations, size))
        return torch.stack(scores)

    theirs = bench.time(under_each)
    ours = bench.time(
        partial(evals.run, model, bail, items, {f"{i}": e for i, e in enumerate(edits)})
    )
    scores = torch.tensor(ours.result[["p_bail", "p_stay"]].to_numpy()).log()
    swapped = torch.tensor(
        (ours.result["leave_label"] != bail.wording.bail["labels"][0]).to_numpy()
    )
    agreement = bench.agreement(
        scores.where(~swapped[:, None], scores.flip(1)), theirs.result.flatten(0, 1)
    )
    work = f"The bail question, {len(conversations)} trials under 8 edits and none"
    yield row(work, f"transformers, batch {size}", theirs, ours, 6, agreement)


def generation_rows(bench: Bench) -> Iterator[str]:
    model, (vector,) = bench.model, _vectors(bench.model, 1)
    conversations = [item.messages for side in bench.requests(32) for item in side]

    with plain.ablating(model, vector):
        size, theirs = _best_generation(bench, conversations)
    model.generate(conversations[:2], 2, Ablate(vector))
    ours = bench.time(partial(model.generate, conversations, _NEW_TOKENS, Ablate(vector)))
    work = f"Ablated generation, {len(conversations)} prompts, {_NEW_TOKENS} tokens"
    agreement = _alike(model, ours.result, theirs.result)
    yield row(work, f"`generate`, batch {size}", theirs, ours, 2, agreement)


def arms_rows(bench: Bench) -> Iterator[str]:
    """The peer writes the last arm's replies, and its time is scaled up from those."""
    model, vectors = bench.model, _vectors(bench.model, _ARMS)
    items = [item for side in bench.requests(32) for item in side]
    with plain.ablating(model, vectors[-1]):
        size, theirs = _best_generation(bench, [item.messages for item in items])
    edits = {f"arm{number}": Ablate(vector) for number, vector in enumerate(vectors)}
    ours = bench.time(
        partial(
            evals.run,
            model,
            evals.Refusal(max_new_tokens=_NEW_TOKENS, write_on=False),
            items,
            edits,
        )
    )
    agreement = _alike(model, list(ours.result["output"][-len(items) :]), theirs.result)
    theirs = replace(theirs, seconds=(1 + _ARMS) * theirs.seconds)
    work = f"Refusal, {len(items)} prompts under {_ARMS} ablations and none"
    yield row(work, f"`generate`, batch {size}", theirs, ours, 2, agreement)


def lockstep_rows(bench: Bench) -> Iterator[str]:
    """A hybrid and a windowed model, on random weights whatever the bench's own model is."""
    for kind in UNSHARED:
        own = replace(bench, model=random_model(kind, bench.model.module.dtype))
        model, bail = own.model, evals.Bail()
        items = [item.with_reply(_REPLY) for side in own.requests(_ITEMS) for item in side]
        asked, answers = [trial.messages for trial in bail.trials(model, items)], ["A"]
        score = partial(_score, model, answers)
        size = own.best_batch(score, asked)
        model.logprobs(asked[:2], answers)
        theirs = own.time(partial(score, asked, size))
        ours = own.time(partial(model.logprobs, asked, answers))
        work, agreement = f"A {kind} model", own.agreement(ours.result, theirs.result)
        peer = f"transformers, batch {size}"
        yield row(f"{work}: {len(asked)} bail trials", peer, theirs, ours, 1, agreement)
        conversations = [item.messages for side in own.requests(32) for item in side]
        size, theirs = _best_generation(own, conversations)
        model.generate(conversations[:2], 2)
        ours = own.time(partial(model.generate, conversations, _NEW_TOKENS))
        work += f": {len(conversations)} prompts, {_NEW_TOKENS} tokens"
        agreement = _alike(model, ours.result, theirs.result)
        yield row(work, f"`generate`, batch {size}", theirs, ours, 2, agreement)


def _best_generation(bench: Bench, conversations: Sequence[object]) -> tuple[int, Timed]:
    generate = partial(plain.generate, bench.model)
    generate(conversations[:2], 2, 2)
    sizes = (len(conversations) // parts for parts in (4, 2, 1))
    timed = {
        size: bench.time(partial(generate, conversations, size, _NEW_TOKENS)) for size in sizes
    }
    return min(timed.items(), key=lambda pair: pair[1].seconds)


def _alike(model: bailscope.Model, ours: Sequence[str], theirs: Sequence[str]) -> str:
    """A near tie can round either way, after which two replies part for good. In half precision
    that is common, so only their openings are compared."""
    is_exact = model.module.dtype == torch.float32
    end, least = (None, 0.95) if is_exact else (3, 0.5)
    alike = sum(one[:end] == other[:end] for one, other in zip(ours, theirs, strict=True))
    agreement = f"{alike} of {len(ours)} {'' if is_exact else 'open '}alike"
    require(alike >= least * len(ours), agreement)
    return agreement


def _vectors(model: bailscope.Model, count: int) -> Float[Tensor, "vector d_model"]:
    return torch.randn(count, model.d_model, generator=torch.Generator().manual_seed(0))


def _score(
    model: bailscope.Model, answers: Sequence[str], conversations: Sequence[object], size: int
) -> Float[Tensor, "trial answer"]:
    """A pass for each answer."""
    prompts, columns = plain.prompts(model, conversations), []
    for answer in answers:
        ending = model.tokenizer.encode(answer, add_special_tokens=False)
        rows = [prompt + ending[:-1] for prompt in prompts]
        logprobs = plain.last_logprobs(model, rows, size, len(ending))
        columns.append(logprobs[:, range(len(ending)), ending].sum(1))
    return torch.stack(columns, 1)
