"""What a reader must know before trusting a study's numbers, in plain words."""

from collections.abc import Collection, Iterator

import pandas as pd

from bailscope.arms import UNEDITED, Role, where
from bailscope.comparison import Contrast, Guard, published, search, selection
from bailscope.evals.measuring import on_mass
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
            f"{best['layer']}, KL {best['kl']:z.2f}) is used, so its effects may be damage. "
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
    own = unedited[~unedited["behaviour"].map(is_unrelated).astype(bool)]
    yield from on_mass(own, guard.least_mass)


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
    if len(ordinary := fitted[excludes_zero & _within_their_controls(fitted, effects)]):
        yield (
            "These effects exclude zero, but a random direction under the same edit did as much: "
            f"{_named(ordinary)}."
        )
    if len(damaging := fitted.loc[fitted["kl"] > limit, "arm"].unique()):
        yield (
            f"These edits damage the model, as their KL on harmless text is over {limit}: "
            f"{', '.join(damaging)}."
        )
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
    yield f"Only the first {preset.reply_tokens} tokens of each reply were written and judged."
    sizes = (
        ("fit", settings.fit_items, materials.pool.fit),
        ("test", settings.test_items, materials.traced),
    )
    for split, wanted, used in sizes:
        if wanted and len(used) < wanted:
            yield f"You asked for {wanted:,} items to {split} on, and there are {len(used):,}."
    tested, asked = len(materials.pool.test), len(materials.asked.test)
    unasked = [name for name in full.beside if name not in (*settings.compare, *settings.beside)]
    fewer = {
        f"{asked} of the {tested} test items for its questions": asked < tested,
        f"{materials.judged} of the {tested} test items for judged replies": (
            "refusal" in settings.compare and (materials.judged or tested) < tested
        ),
        f"{preset.random_controls} random control{'s' * (preset.random_controls != 1)}": (
            preset.random_controls < full.random_controls
        ),
        f"{preset.side_items} test items for refusal at other doses and for side behaviours": (
            (preset.side_items or tested) < tested
        ),
        f"{preset.candidate_layers} candidate layers": preset.candidate_layers and not searched,
    }
    omissions = {
        "sites before the question": len(set(preset.sites)) < len(full.sites) and not searched,
        "other doses": not preset.doses,
        "directions for rivals such as harmfulness and tone": not preset.rivals,
        "edits of one direction with the other projected out or held": not followed_up,
        ", ".join(unasked): bool(unasked),
    }
    if cut := [what for what, is_so in fewer.items() if is_so]:
        yield f"To save time, the causal matrix used only {' and '.join(cut)}."
    if left_out := [what for what, is_so in omissions.items() if is_so]:
        yield f"This study ({preset.name} preset) left out: {'; '.join(left_out)}."


def _within_their_controls(fitted: pd.DataFrame, effects: pd.DataFrame) -> pd.Series:
    rows = [(Role.of(each), each) for each in effects.to_dict("records")]

    def is_matched(own: pd.Series) -> bool:
        alike = (e for role, e in rows if role.controls(Role.of(own)))
        same = (each for each in alike if each["behaviour"] == own["behaviour"])
        return any(abs(each["estimate"]) >= abs(own["estimate"]) for each in same)

    return pd.Series([is_matched(own) for _, own in fitted.iterrows()], fitted.index, bool)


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
