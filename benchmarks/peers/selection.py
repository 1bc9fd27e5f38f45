"""Choosing a direction by the filters of Arditi et al., beside their procedure on batched
transformers. That makes three passes for every candidate, and is timed on a sample of them."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import directions, evals
from bailscope.comparison import published
from peers import plain
from peers.race import Bench, row

_POSITIONS = (-1, -2, -3)
_PROMPTS = 32
_SAMPLE = 3
_KL_LIMIT = 0.1


def rows(bench: Bench) -> Iterator[str]:
    model, refusal = bench.model, evals.Refusal(exact=True)
    (harmful, harmless), candidates = bench.requests(_PROMPTS, start=128), _candidates(bench)
    harmful = [replace(item, id=f"harmful {item.id}") for item in harmful]
    terms = refusal, harmful, harmless, _KL_LIMIT
    ours = bench.time(partial(published.by_filters, model, candidates, *terms))

    bad, good = (plain.prompts(model, [e.messages for e in side]) for side in (harmful, harmless))
    size = bench.best_batch(partial(plain.last_logprobs, model), bad)
    openers = [
        model.tokenizer.encode(each, add_special_tokens=False)[0] for each in refusal.answers(model)
    ]

    def next_token(prompts: list[plain.Tokens]) -> Float[Tensor, "prompt vocab"]:
        return plain.last_logprobs(model, prompts, size)[:, 0].double()

    def log_odds(prompts: list[plain.Tokens]) -> float:
        return float(next_token(prompts)[:, sorted(set(openers))].exp().sum(1).logit().mean())

    def evaluate(key: str) -> list[float]:
        candidate = candidates[key]
        with plain.ablating(model, candidate.vector):
            kl, bypass = (before.exp() * (before - next_token(good))).sum(1).mean(), log_odds(bad)
        with plain.adding(model, candidate.scale * candidate.vector, candidate.layer):
            return [float(kl), bypass, log_odds(good)]

    before = next_token(good)
    shallow = list(ours.result.dropna(subset="kl").index)
    sample = shallow[:: -(-len(shallow) // _SAMPLE)]
    theirs = bench.time(lambda: torch.tensor([evaluate(key) for key in sample]))
    kls = torch.tensor(ours.result.loc[sample, "kl"].to_numpy())
    agreement = bench.agreement(kls[None], theirs.result[None, :, 0])
    theirs = replace(theirs, seconds=theirs.seconds * len(candidates) / len(sample))
    work = f"Choosing among {len(candidates)} candidates, {_PROMPTS} + {_PROMPTS} prompts"
    peer = f"Exhaustive, from {len(sample)} of them, batch {size}"
    yield row(work, peer, theirs, ours, 1, agreement)


def _candidates(bench: Bench) -> dict[str, directions.Direction]:
    """Fitting is timed for neither side."""
    model, sides = bench.model, bench.requests(128)
    conversations = [item.messages for side in sides for item in side]
    states = model.read(conversations, positions=_POSITIONS).residuals
    labels = torch.arange(len(conversations)) < len(sides[0])
    return {
        f"{position}:{layer}": directions.from_residuals(states[:, i, layer], labels, layer=layer)
        for i, position in enumerate(_POSITIONS)
        for layer in range(1, model.n_layers + 1)
    }
