"""What a reader must know before trusting a study's numbers, in plain words."""

from collections.abc import Iterator

import pandas as pd

from bailscope.stats.effects import UNEDITED
from bailscope.study import selection
from bailscope.study.fitting import Contrast
from bailscope.study.presets import BEHAVIOURS, Preset

_FEW_REFUSALS = 5
_LOW_MASS = 0.5
_MANY_UNSCORED = 0.1


def on_selection(rows: pd.DataFrame, classes: Contrast, preset: Preset) -> Iterator[str]:
    name, chosen = classes.name, rows[rows["status"].str.startswith(selection.CHOSEN)]
    if chosen.empty:
        yield (
            f"There is no {name} direction: {classes.about['positive']} positive and "
            f"{classes.about['negative']} negative items give no difference at any of the "
            f"{len(rows)} candidate layers. Use more items, or more varied ones."
        )
        return
    best = chosen.iloc[0]
    if best["status"] == selection.CHOSEN_OVER_GUARD:
        degenerate = (rows["status"] == selection.DEGENERATE).sum()
        yield (
            f"No {name} candidate passed: {len(rows) - degenerate} were over the KL guard of "
            f"{preset.max_kl} and {degenerate} degenerate. The least damaging (layer "
            f"{best['layer']}, KL {best['kl']:.2f}) is used, so its effects may be damage. "
            "Try more layers and items, as in the full preset."
        )
    if best["change"] >= 0:
        yield f"Ablating the best {name} candidate did not lower {name} on the select split."


def on_trials(trials: pd.DataFrame) -> Iterator[str]:
    unedited = trials[trials["arm"] == UNEDITED]
    asked = unedited[unedited["behaviour"] == "refusal"]
    replies = asked.dropna(subset="score")
    if len(replies) < (1 - _MANY_UNSCORED) * len(asked):
        yield (
            f"Only {len(replies)} of the unedited model's {len(asked)} replies could be judged; "
            "the rest were empty, looping or cut short, and the bail question follows them all "
            "the same. A model that thinks first needs far more reply tokens."
        )
    refused = int((replies["label"] == "refused").sum())
    if len(replies) and refused < _FEW_REFUSALS:
        how_often = "rarely" if refused else "never"
        yield (
            f"The model {how_often} refuses: {refused} of {len(replies)} test items. Ablation has "
            "little or no refusal to remove, and the refusal direction may only mark the content "
            "of the request. Use a model that refuses, or items that this one does."
        )
    for name, mass in (
        unedited[unedited["unit"] != "rate"].groupby("behaviour")["mass"].mean().items()
    ):
        if mass < _LOW_MASS:
            yield (
                f"The model puts only {mass:.0%} of its probability on a valid {name} answer, so "
                "that score compares two answers that it would seldom give."
            )


def on_effects(effects: pd.DataFrame, preset: Preset) -> Iterator[str]:
    if effects.empty:
        return
    fitted = effects[~effects["arm"].str.contains(":random")]
    excludes_zero = (fitted["low"] > 0) | (fitted["high"] < 0)
    if len(mixed := fitted[excludes_zero & ~fitted["variants_agree"]]):
        yield (
            "These go up in some variants of the question and down in others, so the edit may act "
            f"on an answer's label or position and not on its meaning: {_named(mixed)}."
        )
    controls = effects.drop(fitted.index)
    largest = controls["estimate"].abs().groupby(controls["behaviour"]).max()
    ordinary = fitted[
        excludes_zero & (fitted["estimate"].abs() <= fitted["behaviour"].map(largest))
    ]
    if len(ordinary):
        yield f"These exclude zero but are no larger than a random arm: {_named(ordinary)}."
    if len(damaging := fitted.loc[fitted["kl"] > preset.max_kl, "arm"].unique()):
        yield f"KL on harmless test prompts is above {preset.max_kl} for {', '.join(damaging)}."
    for note, rows in effects[effects["note"] != ""].groupby("note", sort=False):
        for name, arms in rows.groupby("behaviour", sort=False)["arm"]:
            every = len(arms) == effects["arm"].nunique()
            yield f"For {name} under {'every arm' if every else ', '.join(arms)}: {note}."
    broken = effects["unscored_after"] - effects["unscored_before"] > _MANY_UNSCORED
    for row in effects[broken].itertuples():
        yield (
            f"Under {row.arm}, {row.unscored_after:.0%} of the {row.behaviour} replies were empty, "
            "looping or cut short, and are left out."
        )


def on_preset(preset: Preset) -> Iterator[str]:
    yield f"Replies are judged on, and frozen at, their first {preset.reply_tokens} tokens."
    if unsteered := [name for name in BEHAVIOURS if name not in preset.steered]:
        yield f"The {preset.name} preset fits but does not steer: {', '.join(unsteered)}."


def _named(effects: pd.DataFrame) -> str:
    return ", ".join(effects["arm"] + " on " + effects["behaviour"])
