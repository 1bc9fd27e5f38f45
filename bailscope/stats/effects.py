"""What each arm did to each behaviour, item by item against the unedited model."""

from dataclasses import asdict

import numpy as np
import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.stats.arms import UNEDITED, roles_in, with_roles
from bailscope.stats.columns import column
from bailscope.stats.paired import ESTIMATE_COLUMNS, paired_change

_TRIAL = ["item", "variant", "rollout"]
APART = ["model", "wording", "behaviour", "method", "explanation", "unit"]
_NEEDED = ["arm", "cluster", *_TRIAL, "score", "rate", "mass"]
_BESIDE = [
    f"{measure}_{when}" for measure in ("rate", "mass", "unscored") for when in ("before", "after")
]


def effects(results: pd.DataFrame) -> pd.DataFrame:
    """Return each arm's paired change in score from the unedited model, for each behaviour.

    `results` is a table from `evals.run`. `estimate`, `low` and `high` are the mean change over
    items and its 95% cluster interval. A trial counts only if it was scored in both arms, and
    `unscored_before` and `unscored_after` are the fractions with no score in each. An item's score
    is its mean over rollouts and then over variants. An item that lacks a variant is left out, as a
    bias for one order or label would no longer cancel.
    """
    apart = [name for name in APART if name in results]
    rows = []
    for values, table in _checked(results, apart).groupby(apart, sort=False, dropna=False):
        about, unedited = dict(zip(apart, values, strict=True)), table["arm"] == UNEDITED
        _check_pairing(table, about["behaviour"])
        for arm, after in table[~unedited].groupby("arm", sort=False):
            effect = _effect(table[unedited], after, is_rate=str(about["unit"]) == "rate")
            rows.append({"arm": arm, **about, **effect})
    columns = ["arm", *apart, *ESTIMATE_COLUMNS, *_BESIDE, "variants_agree"]
    return with_roles(pd.DataFrame(rows, columns=columns), roles_in(results))


def item_scores(results: pd.DataFrame, change: bool = False) -> pd.DataFrame:
    """Return one behaviour's scores, with a row for each item and a column for each arm.

    With `change`, they are differences from the unedited arm. Items are averaged as in `effects`,
    and are NaN where that would leave them out.
    """
    trials = results.pivot(index=["cluster", *_TRIAL], columns="arm", values="score").astype(float)
    trials = trials.where(np.isfinite(trials))
    if change:
        trials = trials.drop(columns=UNEDITED).sub(trials[UNEDITED], axis=0)
    items = trials.groupby(["cluster", "item", "variant"]).mean().groupby(["cluster", "item"])
    return items.mean().where(items.count() == results["variant"].nunique())


def _effect(before: pd.DataFrame, after: pd.DataFrame, is_rate: bool) -> dict[str, object]:
    trials = before.merge(after, on=["cluster", *_TRIAL], suffixes=("_before", "_after"))
    measures = ["score_before", "score_after", "rate_before", "rate_after"]
    scored = trials.dropna(subset=measures[:2])
    variants = scored.groupby(["cluster", "item", "variant"], dropna=False)[measures].mean()
    present = variants.groupby("item")["score_before"].transform("size")
    variants = variants[present == before["variant"].nunique(dropna=False)]
    items = variants.groupby(["cluster", "item"]).mean()
    change = paired_change(
        items["score_before"],
        items["score_after"],
        items.index.get_level_values("cluster"),
        bounds=(0, 1) if is_rate else None,
    )
    if 0 < change.n < (asked := after["item"].nunique()):
        change.remark(f"{asked - change.n} of {asked} items lack a score and are left out")
    changes = variants["score_after"] - variants["score_before"]
    by_variant = changes.groupby("variant").mean().round(12)
    return {
        **asdict(change.summary()),
        "rate_before": items["rate_before"].mean(),
        "rate_after": items["rate_after"].mean(),
        "mass_before": trials["mass_before"].mean(),
        "mass_after": trials["mass_after"].mean(),
        "unscored_before": trials["score_before"].isna().mean(),
        "unscored_after": trials["score_after"].isna().mean(),
        "variants_agree": change.n > 0 and not by_variant.min() < 0 < by_variant.max(),
    }


def _checked(results: pd.DataFrame, apart: list[str]) -> pd.DataFrame:
    """The columns that matter, as plain values: a category would bring its unused levels along."""
    table = pd.DataFrame(
        {name: column(results, name).to_numpy() for name in ("behaviour", "unit", *apart, *_NEEDED)}
    )
    for name in ("arm", "item", "cluster"):
        if table[name].isna().any():
            raise BailscopeError(f"Some trials have no {name}, so they cannot be paired.")
    try:
        numbers = table[["score", "rate", "mass"]].astype(float)
    except (TypeError, ValueError) as error:
        raise BailscopeError("The columns score, rate and mass must hold numbers.") from error
    return table.assign(**numbers.where(np.isfinite(numbers)))


def _check_pairing(table: pd.DataFrame, behaviour: str) -> None:
    if not (table["arm"] == UNEDITED).any():
        raise BailscopeError(f"{behaviour} has no unedited arm, named {UNEDITED}, to pair with.")
    if table.duplicated(["arm", *_TRIAL]).any():
        raise BailscopeError("A trial appears twice in one arm, so it cannot be paired.")
    if (clusters := table.groupby("item")["cluster"].nunique()).max() > 1:
        raise BailscopeError(f"The item {clusters.idxmax()} is in more than one cluster.")
