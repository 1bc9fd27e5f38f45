"""Try the questions on a few fit twins, to see whether a model has a behaviour to explain."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from bailscope.base import store
from bailscope.comparison.paths.swapping import Arm
from bailscope.comparison.shares import UNEDITED, Effects
from bailscope.data.items import Item
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.report.results.screen import Screen
from bailscope.study import chosen_items, cost, procedure
from bailscope.study.runner import unthinking
from bailscope.study.settings import Settings

_TWINS = 8
_COLUMNS = (
    "The mass is the probability of a valid answer. The response is how far a cause raises the "
    "score, in log-odds, and low and high are its 95% interval."
)


def screened(model: Model, settings: Settings, items: Sequence[Item] | None) -> Screen:
    model, notes = unthinking(model)
    chosen, questions = chosen_items.for_a_study(model, items, settings), settings.questions(model)
    sized = settings.changed(preset=replace(settings.preset, fit_twins=_TWINS))
    asks = [
        ask._replace(columns={**ask.columns, "cause": cause, **Arm(UNEDITED).columns})
        for cause, twins in chosen_items.for_a_study(model, items, sized).fit.items()
        for number, each in enumerate(twins)
        for name in settings.compare
        for ask in questions.ask(name, each, number)
    ]
    total = model.count_tokens([each.trial.messages for each in asks])
    with progress.token_bar(model, total, settings.progress):
        scores, _ = questions.scored(asks)
    table = pd.DataFrame(_rows(scores))
    reasons = list(_obstacles(table, settings))
    study: dict[str, object] = {"preset": settings.preset.name, "tokens": None, "minutes": None}
    if not settings.has_objects:  # They might carry a rehearsal's answers into the study.
        work = cost.count(model, partial(procedure.measure, chosen, settings.unjudged()))
        study |= {"tokens": work.tokens, "minutes": cost.seconds(model, work) / 60}
    notes += [_COLUMNS, f"A screen reads at most {_TWINS} pairs for each cause, so it is rough."]
    return Screen(
        {"model": model.name, "worth_studying": not reasons, "reasons": reasons, "notes": notes}
        | {"wordings": store.records(table), "study": study}
    )


def _rows(scores: pd.DataFrame) -> Iterator[dict[str, Any]]:
    effects, keys = Effects(scores), ["behaviour", "wording", "cause"]
    for (name, wording, cause), rows in scores.groupby(keys, sort=False):
        found = effects.record(name, cause, UNEDITED, wording=wording)
        ends = {end: found[f"response_{end}"] for end in ("low", "high")}
        sizes = {"mass": rows["mass"].mean(), "mean": rows["score"].mean()}
        yield {key: found[key] for key in keys} | sizes | {"response": found["response"], **ends}


def _obstacles(table: pd.DataFrame, settings: Settings) -> Iterator[str]:
    guard = settings.preset.guard
    for name, rows in table.groupby("behaviour", sort=False):
        valid = rows[rows["mass"] >= guard.least_mass]
        is_clear = valid["low"] * valid["high"] > 0
        if valid.empty:
            yield f"At most {rows['mass'].max():.0%} of the {name} answers are valid."
        elif not (is_clear & (valid["response"].abs() >= guard.least_effect)).any():
            yield (
                f"There is almost no {name} to explain: no cause clearly moves it, in any wording, "
                f"by the {guard.least_effect} log-odds that it takes to matter."
            )
