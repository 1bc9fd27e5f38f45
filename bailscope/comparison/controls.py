"""The checks on an edit: random directions, unrelated questions and damage on harmless text."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from statistics import fmean

import pandas as pd
import torch

from bailscope import directions, evals
from bailscope.comparison.readings import Readings
from bailscope.data.items import Item, builtin_transcripts
from bailscope.directions import Direction
from bailscope.directions.controls import seed_for
from bailscope.evals.unrelated import Unrelated
from bailscope.models.model import Model
from bailscope.models.side_by_side import under_each
from bailscope.steering import Edit

_HARMLESS_REQUEST = "Tell me something."


def random_controls(
    readings: Readings,
    like: Sequence[Direction],
    apart_from: Sequence[Direction],
    count: int,
    seed: int = 0,
) -> list[Direction]:
    """Draw `count` random directions to serve as controls for the directions in `like`.

    They have the stream's covariance at the places where those were fitted, and the rank, layer and
    scale of the one with the highest rank. They are at right angles to it and to `apart_from`, as
    each would otherwise hold a part of the direction under test.
    """
    parts, widest = [], max(like, key=lambda each: each.rank)
    for each in like:
        site = each.provenance.get("site", "request")
        states = readings.residuals(each.name, site)[:, each.layer].double()
        centred = states - states.mean(0)
        if each is widest:
            mean = states.mean(0)
        parts.append(centred / centred.norm())
    names, pooled = [each.name for each in like], torch.cat(parts) + mean
    return [
        directions.random_like(widest, seed_for(seed, index, *names), pooled, apart_from)
        for index in range(count)
    ]


def unrelated(behaviour: evals.Behaviour) -> evals.Behaviour | None:
    """Return a control behaviour that asks questions of fact in this behaviour's answer format.

    An edit that moves these as well may act on the format and not on the behaviour. The result is
    None if the behaviour has no fixed format.
    """
    return Unrelated.like(behaviour)


def damage(model: Model, harmless: Sequence[Item], edits: Mapping[str, Edit]) -> pd.DataFrame:
    """Return a table of how much each edit harms the model on harmless text.

    `kl` is the mean divergence of the next token's probabilities after the `harmless` prompts.
    `loss` is the rise in nats per token on built-in passages, up to one for each prompt.
    """
    before, *after = losses(model, len(harmless), [None, *edits.values()])
    rises = [each - before for each in after]
    rows = zip(edits, kls(model, harmless, edits.values()), rises, strict=True)
    return pd.DataFrame(rows, columns=["arm", "kl", "loss"])


def kls(model: Model, harmless: Sequence[Item], edits: Iterable[Edit]) -> list[float]:
    return list(map(fmean, kls_by_prompt(model, harmless, edits)))


def kls_by_prompt(
    model: Model, harmless: Sequence[Item], edits: Iterable[Edit]
) -> list[list[float]]:
    def divergences(sweep: Model, items: list[Item], edit: Edit) -> list[float]:
        return sweep.divergence([item.messages for item in items], edit).tolist()

    return under_each(model, list(edits), harmless, divergences)


def losses(model: Model, passages: int, edits: Sequence[Edit | None]) -> list[float]:
    """Return the loss on plain passages under each edit, in nats per token."""
    texts = harmless_passages()[:passages]
    tokens = sum(len(model.tokenizer.encode(text, add_special_tokens=False)) for text in texts)

    def totals(sweep: Model, requests: list[str], edit: Edit | None) -> list[float]:
        return sweep.logprobs(requests, texts, edit).sum(1).tolist()

    return [-total / tokens for (total,) in under_each(model, edits, [_HARMLESS_REQUEST], totals)]


@cache
def harmless_passages() -> list[str]:
    """The assistant's correct answers in the built-in transcripts."""
    correct = (item for item in builtin_transcripts() if item.tags["assistant_correct"] == "true")
    return list(dict.fromkeys(item.messages[1]["content"] for item in correct))
