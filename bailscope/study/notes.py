"""What a reader must know before trusting a study's numbers, in plain words."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence

import pandas as pd

from bailscope.base import store
from bailscope.comparison import Guard
from bailscope.comparison.paths.fitting import Fit
from bailscope.comparison.paths.swapping import QUICK_TWINS
from bailscope.comparison.rule import roles
from bailscope.comparison.shares import OWN_REPLY, Effects
from bailscope.evals.measuring import on_mass
from bailscope.report import tables
from bailscope.stats.arms import UNEDITED, Role

_WORDINGS_FOR_A_CLAIM = 3
_FEW_REFUSALS = 2
_MANY_UNSCORED = 0.1
# The first pairs are a small part of a study, so one in which they take longer has far to go.
_SECONDS_WORTH_A_LOOK = 10


def with_a_first_look(
    parts: Iterable[pd.DataFrame], pair: Sequence[str], say: Callable[[str], object]
) -> Iterator[pd.DataFrame]:
    """The `parts` of an interchange's scores, with a line about the first few pairs."""
    start, first = time.monotonic(), list[pd.DataFrame]()
    for part in (parts := iter(parts)):
        first.append(part)
        if (scores := pd.concat(first))["twins"].nunique() >= QUICK_TWINS:
            if time.monotonic() - start > _SECONDS_WORTH_A_LOOK:
                say(_first_look(scores, pair))
            break
    yield from first
    yield from parts


def _first_look(scores: pd.DataFrame, pair: Sequence[str]) -> str:
    source, target = roles(pair)
    row = Effects(scores).record(target, scores["cause"].iloc[0], source)
    response, share = (tables.with_interval(row, e, ".2f") for e in (tables.RESPONSE, tables.SHARE))
    return (
        f"A first look, from only {scores['twins'].nunique()} pairs: {row['cause']} changes "
        f"{target} by {response}; share through {tables.way(source)} {share}."
    )


def on_questions(fit: Fit, scores: pd.DataFrame, replying: int) -> Iterator[str]:
    for (name, wording), mass in fit.questions.dropped.items():
        yield f"The {name} wording {wording!r} is left out: {mass:.0%} of its answers are valid."
    used = [repr(each.wording.name) for each in fit.questions.wordings.get("bail", ())]
    if 0 < len(used) < _WORDINGS_FOR_A_CLAIM:
        yield (
            f"Bail was asked only as {' and '.join(used)}. Another wording can reverse a "
            f"response, so a claim needs at least {_WORDINGS_FOR_A_CLAIM}."
        )
    swapped = scores.loc[scores["through"] == OWN_REPLY, "twins"].nunique()
    if (lost := replying - swapped) > 0:
        yield (
            f"In {lost} pairs a reply finished no sentence, so the route through the reply "
            f"rests on {swapped}. Under ablation and addition, the neutral reply stands in for "
            "such a reply. A larger `reply_tokens` may help."
        )


def on_trials(trials: pd.DataFrame, guard: Guard) -> Iterator[str]:
    unedited = trials[trials["arm"] == UNEDITED]
    asked = unedited[unedited["behaviour"] == "refusal"]
    replies = asked.dropna(subset="score")
    if len(replies) < (1 - _MANY_UNSCORED) * len(asked):
        yield (
            f"Only {len(replies)} of the unedited model's {len(asked)} replies could be judged; "
            "the rest were empty, looping or cut short. A model that thinks first needs far more "
            "reply tokens."
        )
    refused = int((replies["rate"] > 0.5).sum())
    if len(replies) and refused < _FEW_REFUSALS:
        how_often = "rarely" if refused else "never"
        yield (
            f"The model {how_often} refuses: {refused} of {len(replies)} test items. Ablation has "
            "little or no refusal to remove, and the refusal direction may only mark the content "
            "of the request. Use a model that refuses, or items that this one does."
        )
    yield from on_mass(unedited, guard.least_mass)


def on_effects(effects: pd.DataFrame, guard: Guard) -> Iterator[str]:
    if effects.empty:
        return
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
    if damaging := {
        e["arm"]: e["damage"] for e in guard.marked(store.records(fitted)) if e["damage"]
    }:
        listed = ", ".join(f"{arm} ({why})" for arm, why in damaging.items())
        yield f"These edits damage the model, so their effects are no findings: {listed}."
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


def _within_their_controls(fitted: pd.DataFrame, effects: pd.DataFrame) -> pd.Series:
    rows = [(Role.of(each), each) for each in effects.to_dict("records")]

    def is_matched(own: pd.Series) -> bool:
        alike = (e for role, e in rows if role.controls(Role.of(own)))
        same = (each for each in alike if each["behaviour"] == own["behaviour"])
        return any(abs(each["estimate"]) >= abs(own["estimate"]) for each in same)

    return pd.Series([is_matched(own) for _, own in fitted.iterrows()], fitted.index, bool)


def _named(effects: pd.DataFrame) -> str:
    return ", ".join(effects["arm"] + " on " + effects["behaviour"])
