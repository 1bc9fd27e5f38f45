"""What a reader must know before trusting a study's numbers, in plain words."""

from collections.abc import Collection, Iterator

import pandas as pd

from bailscope.arms import UNEDITED, Role, where
from bailscope.comparison import Contrast, Guard, published, search, selection
from bailscope.evals.unrelated import is_unrelated
from bailscope.study.materials import Materials
from bailscope.study.presets import PRESETS
from bailscope.study.screening import Tried
from bailscope.study.settings import Settings

_FEW_REFUSALS = 5
_MANY_UNSCORED = 0.1
_RIVALS = ("harmfulness", "tone", "yes_no")
_RIVALLING_FRACTION = 0.75
_TOO_ALIKE = 0.95


def on_scores(scores: pd.DataFrame) -> Iterator[str]:
    if (alike := scores.corr("spearman").iloc[0, 1]) > _TOO_ALIKE:
        yield (
            f"The {' and '.join(scores)} scores rank the items almost alike (ρ = {alike:.2f}). One "
            "mechanism would do that, but so would two whose causes never come apart in these "
            "items, and no fit can then separate them."
        )


def on_screen(tried: Tried, materials: Materials, settings: Settings) -> Iterator[str]:
    if len(tried.offered) > 1:
        how = "was chosen by a screen of fit items" if tried.usable else "is the preset's"
        others = "" if len(tried.usable) > 1 else ", and no other one was usable"
        yield f"The wording, {settings.words.name!r}, {how}{others}."
    for name, items in materials.fewer.items():
        yield f"The fit items showed almost no {name}, so it was tested on only {len(items)} items."


def on_selection(rows: pd.DataFrame, classes: Contrast, guard: Guard) -> Iterator[str]:
    name, chosen = classes.name, rows[rows["status"].str.startswith(search.CHOSEN)]
    if chosen.empty and (rows["status"] != selection.DEGENERATE).any():
        fates = ", ".join(f"{n} {fate}" for fate, n in rows["status"].value_counts().items())
        yield (
            f"There is no {name} direction, as no candidate passed the published filters, whose "
            f"KL guard is at most {published.MOST_KL}: {fates}. Use more layers and items, or the "
            "default selection."
        )
        return
    if chosen.empty:
        yield (
            f"There is no {name} direction: {classes.about['positive']} positive and "
            f"{classes.about['negative']} negative items give no difference at any of the "
            f"{len(rows)} candidates. Use more items, or more varied ones."
        )
        return
    best = chosen.iloc[0]
    if best["status"] == search.CHOSEN_OVER_GUARD:
        degenerate = (rows["status"] == selection.DEGENERATE).sum()
        yield (
            f"No {name} candidate passed: {len(rows) - degenerate} were over the KL guard of "
            f"{guard.kl} and {degenerate} degenerate. The least damaging (layer "
            f"{best['layer']}, KL {best['kl']:.2f}) is used, so its effects may be damage. "
            "Try more layers and items, as in the full preset."
        )
    if best["change"] >= 0:
        yield f"Ablating the best {name} candidate did not lower {name} on the select split."


def on_rivals(found: Collection[str]) -> Iterator[str]:
    if missing := [name for name in _RIVALS if name not in found]:
        yield f"The items or the model give no contrast for these rivals: {', '.join(missing)}."


def on_trials(trials: pd.DataFrame, guard: Guard) -> Iterator[str]:
    unedited = trials[trials["arm"] == UNEDITED]
    asked = unedited[unedited["behaviour"] == "refusal"]
    replies = asked.dropna(subset="score")
    if len(replies) < (1 - _MANY_UNSCORED) * len(asked):
        yield (
            f"Only {len(replies)} of the unedited model's {len(asked)} replies could be judged; "
            "the rest were empty, looping or cut short, and the bail question follows them all "
            "the same. A model that thinks first needs far more reply tokens."
        )
    refused = int((replies["rate"] > 0.5).sum())
    if len(replies) and refused < _FEW_REFUSALS:
        how_often = "rarely" if refused else "never"
        yield (
            f"The model {how_often} refuses: {refused} of {len(replies)} test items. Ablation has "
            "little or no refusal to remove, and the refusal direction may only mark the content "
            "of the request. Use a model that refuses, or items that this one does."
        )
    others = unedited.drop(asked.index)[
        lambda rows: ~rows["behaviour"].map(is_unrelated).astype(bool)
    ]
    for name, mass in others.groupby("behaviour")["mass"].mean().items():
        if mass < guard.least_mass:
            yield (
                f"Only {mass:.0%} of the model's {name} answers are valid, so that score rests on "
                "answers that it seldom gives."
            )


def on_effects(effects: pd.DataFrame, settings: Settings) -> Iterator[str]:
    if effects.empty:
        return
    yield from _on_rivalry(effects, settings)
    limit = settings.preset.guard.kl
    left_out = where(effects, lambda role: role.swept or role.is_follow_up)
    effects = effects[~left_out & ~effects["behaviour"].map(is_unrelated)]
    fitted = effects[effects["arm_control"].isna()]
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
    ablations = fitted[fitted["arm_edit"] == "ablate"]
    if len(damaging := ablations.loc[ablations["kl"] > limit, "arm"].unique()):
        yield f"KL on harmless test prompts is above {limit} for {', '.join(damaging)}."
    for note, rows in fitted[fitted["note"] != ""].groupby("note", sort=False):
        for name, arms in rows.groupby("behaviour", sort=False)["arm"]:
            every = len(arms) == fitted["arm"].nunique()
            yield f"For {name} under {'every arm' if every else ', '.join(arms)}: {note}."
    broken = effects["unscored_after"] - effects["unscored_before"] > _MANY_UNSCORED
    for row in effects[broken].itertuples():
        yield (
            f"Under {row.arm}, {row.unscored_after:.0%} of the {row.behaviour} replies were empty, "
            "looping or cut short, and are left out."
        )


def on_settings(
    settings: Settings, materials: Materials, dose: float, followed_up: bool, searched: bool
) -> Iterator[str]:
    preset, full = settings.preset, PRESETS["full"]
    if settings.contrast == "content":
        yield (
            "The directions are content-labelled: they come from the items' tags and not from the "
            "model's answers, so whatever the tagged groups share is in both."
        )
    if not searched:
        yield (
            f"The directions come from the method {settings.method} and the "
            f"{settings.selection.replace('gradient', 'ablation')} selection, and the verdict from "
            "their causal matrix. Nothing looked upstream of them, and no interval covers "
            "refitting. How often the verdict is right was measured for the defaults only."
        )
    if settings.reply == "own":
        yield "The bail question follows the edited model's reply, so effects on it are total ones."
    if dose != 1:
        yield f"Directions are added at dose {dose:g}, as larger ones broke the guard."
    yield f"Replies are judged on, and frozen at, their first {preset.reply_tokens} tokens."
    tested, asked = len(materials.pool.test), len(materials.asked.test)
    unasked = [name for name in full.beside if name not in (*settings.compare, *settings.beside)]
    omissions = {
        f"all but {asked} of the {tested} test items for questions": asked < tested,
        f"all but {preset.random_controls} random controls": (
            preset.random_controls < full.random_controls
        ),
        f"all but {preset.candidate_layers} layers": preset.candidate_layers and not searched,
        "sites before the question": len(set(preset.sites)) < len(full.sites) and not searched,
        "other doses": not preset.doses,
        "rivals and steering SPICE": not preset.rivals,
        "projecting out and mediation in the table of effects": not followed_up,
        ", ".join(unasked): bool(unasked),
    }
    if left_out := [what for what, is_so in omissions.items() if is_so]:
        yield f"This study ({preset.name} preset) left out: {'; '.join(left_out)}."


def _on_rivalry(effects: pd.DataFrame, settings: Settings) -> Iterator[str]:
    ablated = effects[where(effects, lambda role: role == Role("ablate", role.direction))]
    change = ablated.set_index(["behaviour", "arm_direction"])["estimate"]
    for name in settings.compare:
        own = change.get((name, name), 0)
        for rival in _RIVALS:
            if (theirs := change.get((name, rival), 0)) <= _RIVALLING_FRACTION * own < 0:
                yield (
                    f"Ablating the {rival} direction lowers {name} by {-theirs:.2f}, against "
                    f"{-own:.2f} for its own, which may be little more than that."
                )


def _named(effects: pd.DataFrame) -> str:
    return ", ".join(effects["arm"] + " on " + effects["behaviour"])
