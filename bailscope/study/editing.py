"""A study's last step: ablate and add one direction for each behaviour, and rerun the evals."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from bailscope import comparison, evals, stats
from bailscope.base.errors import BailscopeError
from bailscope.comparison.paths.fitting import Fit
from bailscope.comparison.rule import roles
from bailscope.comparison.shares import OWN_REPLY, PLACEBO
from bailscope.data.items import Item
from bailscope.data.twins import Twins
from bailscope.directions import Direction
from bailscope.models.model import Model
from bailscope.stats.arms import Arm, Role, matched
from bailscope.steering import Ablate, Add
from bailscope.study.chosen_items import TwinMaterials
from bailscope.study.settings import Settings

# Fixed beforehand, so that no layer is chosen by its result.
DEPTH = 0.6


class Edited(NamedTuple):
    """`unasked` are notes on the behaviours that this model cannot be asked."""

    trials: pd.DataFrame
    damage: pd.DataFrame
    unasked: list[str]

    def effects(self) -> pd.DataFrame:
        as_text = {"arm": str}
        effects = stats.effects(self.trials).astype(as_text).merge(self.damage.astype(as_text))
        tested = effects["arm_control"].isna() & effects["p"].notna()
        return effects.assign(
            p_holm=pd.Series(stats.holm(effects["p"][tested]), effects.index[tested])
        )


def at_one_layer(fit: Fit) -> dict[str, Direction]:
    wanted = DEPTH * fit.questions.model.n_layers
    return {
        name: min(own, key=lambda each: abs(each.layer - wanted))
        for name in fit.questions.names
        if (own := fit.directions(name))
    }


def arms(fit: Fit, controls: int) -> dict[str, Arm]:
    """The controls are placebos, at the layer and scale of the direction that they stand beside."""
    single = at_one_layer(fit)
    pair = {name: single[name] for name in fit.pair if name in single}

    def placebos(name: str) -> list[Direction]:
        like, cause = pair[name], fit.causes[name]
        drawn = (each for n in range(controls) for each in fit.directions(PLACEBO, cause, draw=n))
        return [replace(each, scale=like.scale) for each in drawn if each.layer == like.layer]

    drawn = {name: placebos(name) for name in pair}
    removed = matched(Ablate, Role("ablate"), pair, {"": [[], *drawn.values()][-1]})
    return removed | matched(Add, Role("add", dose=1.0), pair, drawn)


def _asked(
    model: Model, settings: Settings, twins: Sequence[Twins], replies: Mapping[str, str]
) -> tuple[dict[str, tuple[evals.Behaviour, list[Item]]], list[str]]:
    """Each behaviour with its items, and notes on any that this model cannot be asked. Refusal gets
    both of each pair. A question costs more, and gets one, from each side in turn."""
    twins, neutral = twins[: settings.preset.edited_twins], settings.words.bail["neutral_reply"]
    found, unasked = {}, []
    for name in (*settings.compare, *settings.beside):
        behaviour = settings.behaviour(name)
        items = [each[number % 2] for number, each in enumerate(twins)]
        if isinstance(behaviour, evals.Refusal):
            items = [item for each in twins for item in each]
        elif isinstance(behaviour, evals.Bail):
            items = [item.with_reply(replies.get(item.id, neutral)) for item in items]
        try:
            behaviour.trials(model, items[:1])
            found[name] = behaviour, items
        except BailscopeError as error:
            if name in settings.behaviours:
                raise
            unasked.append(f"{name} is left out. {error}")
    return found, unasked


def measured(
    settings: Settings,
    chosen: TwinMaterials,
    fit: Fit,
    edits: Mapping[str, Arm],
    interchanged: pd.DataFrame,
) -> Edited:
    """A question follows the unedited reply, in the first wording that gives valid answers."""
    model, own = fit.questions.model, interchanged[interchanged["through"] == OWN_REPLY]
    replies = dict(zip(own["item"], own.get("output", ()), strict=True))
    for name in sorted(fit.questions.wordings.keys() & {"bail", "bail_explained"})[:1]:
        settings = settings.worded(fit.questions.wordings[name][0].wording)
    main = fit.causes[roles(fit.pair)[0]]
    found, unasked = _asked(model, settings, chosen.test[main], replies)
    behaviours, items = ({name: each[part] for name, each in found.items()} for part in (0, 1))
    trials = comparison.measure(model, behaviours, items, edits)  # type: ignore[arg-type]
    if "refusal" in trials:  # A reply that stands in for the model's says nothing of refusal.
        trials.loc[trials["refusal"].notna() & ~trials["item"].isin(replies), "refusal"] = (
            "truncated"
        )
    damage = comparison.damage(model, chosen.harmless, {n: arm.edit for n, arm in edits.items()})
    return Edited(trials, damage, unasked)
