"""From a model's name to a refusal direction that is chosen by the filters of Arditi et al.

Their repository is not a library, so its search is written here on batched transformers. It makes
three passes for every candidate, and is timed on a sample of them. It needs a model that refuses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from transformers import AutoModelForCausalLM

import bailscope
from bailscope import directions, evals
from bailscope.comparison import published
from bailscope.data import Item
from bailscope.steering import Ablate
from peers import capture, heretic, plain
from peers.race import Bench, line, row

Sides = Sequence[Sequence[Item]]

_TO_FIT, _TO_CHOOSE, _TO_TEST = 32, 12, 16
_SAMPLE = 2
_NEW_TOKENS = 16


def rows(bench: Bench) -> Iterator[str]:
    model, sizes = bench.model, (_TO_FIT, _TO_CHOOSE, _TO_TEST)
    fit, select, test = (
        [
            [replace(e, id=f"{n} {e.id}", cluster=f"{n} {e.id}") for e in side]
            for n, side in enumerate(own)
        ]
        for own in (bench.requests(n, bench.scale * sum(sizes[:at])) for at, n in enumerate(sizes))
    )
    ours = bench.time(partial(_choose, model.name, model.module.dtype, fit, select))
    (candidates, table), size = ours.result, len(select[0])
    shallow = list(table.dropna(subset="kl").index)
    sample = shallow[len(shallow) // 2 :][:_SAMPLE]

    def prepare() -> Float[Tensor, "prompt vocab"]:
        AutoModelForCausalLM.from_pretrained(model.name, dtype=model.module.dtype)
        for side in fit:
            capture.plainly(model, [item.messages for item in side], size)
        return _next_token(model, select[1])

    prepared = bench.time(prepare)
    scored = partial(_scores, model, select, prepared.result)
    theirs = bench.time(lambda: torch.tensor([scored(candidates[key]) for key in sample]))
    gap = bench.largest_gap(torch.tensor(table.loc[sample, "kl"].to_numpy()), theirs.result[:, 0])
    seconds = prepared.seconds + theirs.seconds * len(candidates) / len(sample)
    work, peer = f"A name to one of {len(candidates)} directions", "refusal_direction's search"
    yield row(work, peer, replace(theirs, seconds=seconds), ours, 1, gap)

    for key in table.index[table["status"] == published.CHOSEN]:
        edit, refusal = (
            Ablate(candidates[key]),
            evals.Refusal(max_new_tokens=_NEW_TOKENS, write_on=False),
        )
        counts = evals.run(model, refusal, test[0], {"chosen": edit}).groupby("arm")["score"].sum()
        kl = model.divergence([item.messages for item in test[1]], edit).mean()
        said = f"{counts['none']:.0f} of {len(test[0])} refusals become {counts['chosen']:.0f}"
        yield line(work, f"Layer {key} is chosen", *[""] * 5, f"{said}, at a KL of {kl:.3f}")
    if find_spec("heretic"):
        seconds, said = heretic.search(model.name, fit, test, _NEW_TOKENS)
        yield row(
            work, "heretic", replace(theirs, seconds=seconds, megabytes=torch.nan), ours, 1, said
        )


def _choose(
    name: str, dtype: torch.dtype, fit: Sides, select: Sides
) -> tuple[dict[str, directions.Direction], pd.DataFrame]:
    model = bailscope.load(name, dtype=dtype)
    states = model.residuals([item.messages for side in fit for item in side])
    labels = torch.arange(len(states)) < len(fit[0])
    candidates = {
        str(layer): directions.from_residuals(states[:, layer], labels, layer=layer)
        for layer in range(1, model.n_layers)
    }
    terms = evals.Refusal(exact=True), *select, published.MOST_KL
    return candidates, published.by_filters(model, candidates, *terms)


def _scores(
    model: bailscope.Model, select: Sides, before: Tensor, candidate: directions.Direction
) -> list[float]:
    """The KL and the refusal score under its ablation, and the refusal that its addition gives."""
    answers = evals.Refusal(exact=True).answers(model)
    openers = sorted({model.tokenizer.encode(e, add_special_tokens=False)[0] for e in answers})

    def log_odds(items: Sequence[Item]) -> float:
        return float(_next_token(model, items)[:, openers].exp().sum(1).logit().mean())

    with plain.ablating(model, candidate.vector):
        kl = (before.exp() * (before - _next_token(model, select[1]))).sum(1).mean()
        bypass = log_odds(select[0])
    with plain.adding(model, candidate.scale * candidate.vector, candidate.layer):
        return [float(kl), bypass, log_odds(select[1])]


def _next_token(model: bailscope.Model, items: Sequence[Item]) -> Float[Tensor, "prompt vocab"]:
    prompts = plain.prompts(model, [item.messages for item in items])
    return plain.last_logprobs(model, prompts, len(prompts))[:, 0].double()
