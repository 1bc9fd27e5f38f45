"""One cheap score per item for each behaviour, and the stream that the score was read from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from torch import Tensor

from bailscope import evals
from bailscope.data.items import Item
from bailscope.evals.spice import POLARITIES
from bailscope.models.model import Model
from bailscope.stats.effects import UNEDITED
from bailscope.steering import Edit
from bailscope.study.presets import Preset

Scores = Float[np.ndarray, " item"]


@dataclass(frozen=True)
class Behaviours:
    refusal: evals.Refusal
    bail: evals.Bail
    spice: evals.Spice

    @classmethod
    def of(cls, preset: Preset, wording: evals.Wording) -> "Behaviours":
        shared: dict[str, Any] = {"wording": wording, "max_new_tokens": preset.reply_tokens}
        spice = evals.Spice(conditions=["2b"], questions=POLARITIES, exact=True, **shared)
        return cls(evals.Refusal(**shared), evals.Bail(**shared), spice)


def scores(
    model: Model, behaviour: evals.Behaviour, items: Sequence[Item], edit: Edit | None = None
) -> Scores:
    """Log-odds of the behaviour, as the mean over the variants of its question."""
    return _read(model, behaviour, items, edit, [])[0]


def scores_and_residuals(
    model: Model, behaviour: evals.Behaviour, items: Sequence[Item]
) -> tuple[Scores, Float[Tensor, "item layer d_model"]]:
    """The residuals are at the end of the prompt, and also means over the variants."""
    return _read(model, behaviour, items, None, ["prompt_end"])


def with_replies(items: Sequence[Item], refusals: pd.DataFrame) -> list[Item]:
    """Each item ending in the unedited reply that a table of refusal trials holds for it."""
    replies = refusals[refusals["arm"] == UNEDITED].set_index("item")["output"]
    return [item.with_reply(replies[item.id]) if item.reply is None else item for item in items]


def _read(
    model: Model,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    edit: Edit | None,
    positions: list[Any],
) -> tuple[Scores, Tensor]:
    trials = behaviour.trials(model, items)
    conversations = [trial.messages for trial in trials]
    answers = behaviour.answers(model)
    reading = model.read(conversations, edit, answers=answers, positions=positions)
    by_trial = [row["score"] for row in behaviour.weigh_all(trials, answers, reading.logprobs)]
    by_item = reading.residuals.flatten(1, 2).unflatten(0, (len(items), -1)).mean(1)
    return np.reshape(by_trial, (len(items), -1)).mean(1), by_item
