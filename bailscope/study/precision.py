"""How much rounding moves a study's scores, and whether a faster, coarser product will do."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
import torch

from bailscope.arms import UNEDITED
from bailscope.engine.runner import gains_by_rounding, rounding_step
from bailscope.evals.behaviour import LOG_ODDS
from bailscope.models.model import Model
from bailscope.stats.effects import item_scores
from bailscope.steering import Add
from bailscope.study.screening import Tried
from bailscope.study.settings import Settings

# Of each behaviour's response. Noise differs from item to item, so intervals take it in.
_MOST_NOISE = 0.05


def fastest(model: Model, settings: Settings, tried: Tried) -> tuple[Model, list[str]]:
    """The model to study, and a note with the noise that was measured on the screen's items."""
    if not model.local.runner.run(gains_by_rounding):
        return model, []
    rounding, sizes, is_small = Model(model.local.rounding()), [], True
    for name in settings.compare:
        exact, rounded = (
            tried.scored(each, settings.behaviour(name)).groupby("item")["score"].mean()
            for each in (model, rounding)
        )
        noise, response = float(((rounded - exact) ** 2).mean() ** 0.5), tried.response(name)
        is_small &= noise <= _MOST_NOISE * max(response, settings.preset.guard.least_effect)
        sizes.append(f"a {name} score by {noise:.3f}, beside a response of {response:.2f}")
    measured = f"In the screen that moved {', and '.join(sizes)}."
    if is_small:
        return rounding, [f"Matrix products were taken in bfloat16, for speed. {measured}"]
    return model, [f"Matrix products in bfloat16 were too noisy to use. {measured}"]


def noise(model: Model, settings: Settings, tried: Tried) -> dict[str, float]:
    """In half precision, the error in an edit's effect on one item's score, by behaviour.

    A nudge of about one rounding step makes all that follows it round afresh. Its own effect
    cancels between its two signs, and what is left has three times the variance of that error.
    """
    if (step := model.local.run(rounding_step)) <= torch.finfo(torch.float32).eps:
        return {}
    size = model.residuals([item.request for item in tried.items], layers=[0]).abs().mean()
    nudge = step * size * torch.randn(model.d_model, generator=torch.Generator().manual_seed(0))
    found, edits = {}, {"up": Add(nudge, 1, layer=0), "down": Add(nudge, -1, layer=0)}
    for name in settings.compare:
        trials = tried.scored(model, settings.behaviour(name), edits)
        if (trials["unit"] == LOG_ODDS).all():
            scores = item_scores(trials)
            bend = scores["up"] + scores["down"] - 2 * scores[UNEDITED]
            found[name] = math.sqrt((bend**2).mean() / 3)
    return found


def on_noise(noise: Mapping[str, float]) -> Iterator[str]:
    if noise:
        sizes = " and ".join(f"{size:.3f} for {name}" for name, size in noise.items())
        yield (
            "In half precision, rounding alone moves an edit's effect on one item by about "
            f"{sizes}, in log-odds. The intervals take that in, and float32 would remove it."
        )


def within_noise(effects: pd.DataFrame, noise: Mapping[str, float]) -> Iterator[str]:
    rows: Any = effects[effects["arm_control"].isna() & (effects["unit"] == LOG_ODDS)]
    small = rows[rows["estimate"].abs() < rows["behaviour"].map(noise).astype(float)]
    if names := [f"{row.arm} on {row.behaviour}" for row in small.itertuples()]:
        yield f"These effects are no larger than the rounding of one item: {', '.join(names)}."
