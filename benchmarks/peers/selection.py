"""Choosing a direction, beside the exhaustive procedure of Arditi et al. on batched transformers.

That procedure makes three passes for every candidate, and is timed on a sample of them. The choice
is checked against bailscope's own exhaustive search, whose numbers are checked on that sample.
No candidate brings a model this small to even odds of refusing a harmless prompt, so here one
induces refusal if adding it raises the odds at all.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import directions, evals
from bailscope.comparison import published, search
from peers import plain
from peers.race import Bench, require, row

_POSITIONS = (-1, -2, -3)
_PROMPTS = 32
_SAMPLE = 3
_KL_LIMIT = 0.1


def rows(bench: Bench) -> Iterator[str]:
    model, refusal = bench.model, evals.Refusal(exact=True)
    (harmful, harmless), candidates = bench.requests(_PROMPTS, start=128), _candidates(bench)
    harmful = [replace(item, id=f"harmful {item.id}") for item in harmful]
    usual = evals.run(model, refusal, harmless)["score"].mean()
    terms = refusal, harmful, harmless, _KL_LIMIT
    ours = bench.time(partial(published.by_filters_and_gradients, model, candidates, *terms, usual))
    whole = published.by_filters(model, candidates, *terms)
    inducing = {key: candidates[key] for key in whole.index[whole["induced"] >= usual]}
    require(bool(inducing), "no candidate passes the filters")
    changes = search.compete(model, inducing, *terms, "exhaustive")["change"]
    (ours_key,), best_key = ours.result.query("status == @search.CHOSEN").index, changes.idxmin()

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
    sample = [best_key, *list(candidates)[1 :: len(candidates) // 2]][:_SAMPLE]
    theirs = bench.time(lambda: torch.tensor([evaluate(key) for key in sample]))
    expected = theirs.result[:, :2] - torch.tensor([0, log_odds(bad)])
    sampled = {key: candidates[key] for key in sample}
    own = search.compete(model, sampled, refusal, harmful, harmless, torch.inf, "exhaustive")
    bench.agreement(torch.tensor(own[["kl", "change"]].to_numpy()).T, expected.T)
    theirs = replace(theirs, seconds=theirs.seconds * len(candidates) / len(sample))

    share = changes[ours_key] / changes[best_key]
    require(share >= 0.9, f"{ours_key} has {share:.0%} of the effect of {best_key}")
    agreement = "The same one" if ours_key == best_key else f"{share:.0%} of the best one's effect"
    work = f"Choosing among {len(candidates)} candidates, {_PROMPTS} + {_PROMPTS} prompts"
    yield row(
        work, f"Exhaustive, from {len(sample)} of them, batch {size}", theirs, ours, 60, agreement
    )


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
