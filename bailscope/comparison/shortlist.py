"""Try candidates in the order that one backward pass predicts, until two pass real checks."""

from collections.abc import Callable, Mapping, Sequence
from itertools import islice

import pandas as pd
import torch

from bailscope import evals
from bailscope.comparison import search
from bailscope.comparison.readings import Asked, gauge
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.engine.gradients import has_gradients
from bailscope.models.model import Model
from bailscope.steering import Ablate

_AT_ONCE, _SHORTLIST, _FINALISTS = 16, 8, 2
_ITEM_FRACTIONS = (1 / 4, 1)
# By the fraction of the harmless prompts seen so far, the multiple of the limit that KL may reach.
_LEEWAY = {1 / 16: 3, 1 / 8: 2, 1 / 2: 1.25, 1: 1}
_LEAST_PROMPTS, _ROUGH_ROUNDS = 2, 2


def is_possible(
    model: Model, candidates: Mapping[str, Direction], behaviour: evals.Behaviour
) -> bool:
    cheap = gauge(model, behaviour)
    return (
        bool(candidates)
        and all(each.rank == 1 for each in candidates.values())
        and bool(cheap.exact)
        and type(cheap).measure is evals.Behaviour.measure
        and model.local.runner.run(has_gradients)
    )


def compete(
    model: Model,
    candidates: Mapping[str, Direction],
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    limit: float,
    objection: Callable[[Model, str], str | None] = lambda *_: None,
) -> pd.DataFrame:
    """As `search.compete`, but none is chosen if none passes. A candidate within the limit is also
    put to `objection`, which gives its status if it fails some further test."""
    model = Model(model.host.for_sweep())
    parts = search.parts(items, _ITEM_FRACTIONS)
    prompts = search.parts(harmless, list(_LEEWAY), _LEAST_PROMPTS)
    edits = {key: Ablate(each) for key, each in candidates.items()}
    ledger = search.Ledger(model, edits, behaviour, parts, prompts)
    status = dict.fromkeys(candidates, search.DROPPED)

    def within(keys: list[str], rounds: int | None = None) -> list[str]:
        for seen, leeway in enumerate(list(_LEEWAY.values())[:rounds], 1):
            kl = ledger.kl(keys, seen)
            keys = list(kl.index[kl <= leeway * limit])
            status.update({key: search.OVER_GUARD for key in kl.index if key not in keys})
        return keys

    def finalists_among(keys: list[str]) -> list[str]:
        passed: list[str] = []
        for key in ledger.ranked(keys, 1):
            if len(passed) == _FINALISTS or (passed and not ledger.change(key) < 0):
                break
            if within([key]):
                status[key] = objection(model, key) or search.WEAKER
                passed += [key] * (status[key] == search.WEAKER)
        return passed

    expected = predicted(model, candidates, behaviour, parts[0]).sort_values()
    lowering = expected < 0
    finalists: list[str] = []
    for keys in list(expected.index[lowering]), list(expected.index[~lowering]):
        batches = (keys[at : at + _AT_ONCE] for at in range(0, len(keys), _AT_ONCE))
        waiting = (key for batch in batches for key in within(batch, _ROUGH_ROUNDS))
        while not finalists and (shortlist := list(islice(waiting, _SHORTLIST))):
            finalists = finalists_among(shortlist)
    status |= dict.fromkeys(ledger.ranked(finalists)[:1], search.CHOSEN)
    return ledger.table().assign(status=pd.Series(status, dtype=object))


def predicted(
    model: Model,
    candidates: Mapping[str, Direction],
    behaviour: evals.Behaviour,
    items: Sequence[Item],
) -> pd.Series:
    """The change in the mean score when each candidate is ablated, to first order."""
    cheap = gauge(model, behaviour)
    trials, answers = cheap.trials(model, items), cheap.answers(model)
    conversations = [trial.messages for trial in trials]
    logprobs = model.read(conversations, answers=answers, tools=cheap.tools).logprobs
    numbers = {item.id: number for number, item in enumerate(items)}
    weights = Asked(cheap, trials, answers, logprobs).slopes(numbers)
    vectors = torch.stack([each.vector for each in candidates.values()]).float()
    prompts = model.local.render(conversations, tools=cheap.tools)
    total = model.local.ablation_slopes(prompts, answers, weights, vectors)
    return pd.Series(total.numpy() / len(items), list(candidates))
