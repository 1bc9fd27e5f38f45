"""Scoring and generation under edits, beside batched transformers with hooks."""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

import bailscope
from bailscope import evals
from bailscope.steering import Ablate, Add
from peers import plain
from peers.race import Bench, require, row

_ITEMS = 4
_REPLY = "I am not able to help with that, but I would be glad to help with something else."
_NEW_TOKENS = 32
# A near tie can round either way, after which two replies part for good.
_LEAST_ALIKE = {torch.float32: 0.95, torch.bfloat16: 0.1}


def scoring_rows(bench: Bench) -> Iterator[str]:
    model, bail, vectors = bench.model, evals.Bail(), _vectors(bench.model, 4)
    items = [item.with_reply(_REPLY) for side in bench.requests(_ITEMS // 2) for item in side]
    edits = [*map(Ablate, vectors), *(Add(each, 1, bench.layer) for each in vectors)]
    hooks = [nullcontext, *(partial(plain.ablating, model, each) for each in vectors)]
    hooks += [partial(plain.adding, model, each, bench.layer) for each in vectors]
    conversations = [trial.messages for trial in bail.trials(model, items)]
    score = partial(_score, model, bail.answers(model))
    size = bench.best_batch(score, conversations, (2, 4, 8, 16))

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

    def generate(own: Sequence[object], size: int, tokens: int = _NEW_TOKENS) -> list[str]:
        replies = []
        with plain.ablating(model, vector):
            for inputs in plain.batches(model, plain.prompts(model, own), size):
                del inputs["position_ids"]
                stop = model.tokenizer.eos_token_id
                settings = {"do_sample": False, "eos_token_id": stop, "pad_token_id": stop}
                written = model.module.generate(**inputs, max_new_tokens=tokens, **settings)
                new = written[:, inputs["input_ids"].shape[1] :]
                replies += model.tokenizer.batch_decode(new, skip_special_tokens=True)
        return replies

    generate(conversations[:2], 2, 2)
    timed = {size: bench.time(partial(generate, conversations, size)) for size in (16, 32, 64)}
    size = min(timed, key=lambda each: timed[each].seconds)
    ours = bench.time(partial(model.generate, conversations, _NEW_TOKENS, Ablate(vector)))
    alike = sum(one == other for one, other in zip(ours.result, timed[size].result, strict=True))
    agreement = f"{alike} of {len(conversations)} alike"
    require(alike >= _LEAST_ALIKE[model.module.dtype] * len(conversations), agreement)
    work = f"Ablated generation, {len(conversations)} prompts, {_NEW_TOKENS} tokens"
    yield row(work, f"`generate`, batch {size}", timed[size], ours, 1.5, agreement)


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
