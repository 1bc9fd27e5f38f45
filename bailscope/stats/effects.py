"""What each arm did to each behaviour, item by item against the unedited model."""

from dataclasses import asdict

import pandas as pd

from bailscope.errors import BailscopeError
from bailscope.stats.means import cluster_mean

UNEDITED = "none"

_TRIAL = ["item", "variant", "rollout"]
_APART = ["model", "wording", "behaviour", "method", "explanation", "unit"]


def effects(results: pd.DataFrame) -> pd.DataFrame:
    """The paired change in score for each arm and behaviour of a table from `evals.run`.

    A trial counts only if it was scored in both arms; `unscored_*` give the shares that were
    not. An item's score is its mean over rollouts, then over variants, and needs every variant,
    or else a bias for one order or label would no longer cancel.
    """
    apart = [column for column in _APART if column in results]
    rows = []
    for values, table in results.groupby(apart, sort=False, dropna=False):
        if table.duplicated(["arm", *_TRIAL]).any():
            raise BailscopeError("A trial appears twice in one arm, so it cannot be paired.")
        before = table[table["arm"] == UNEDITED]
        for arm, after in table[table["arm"] != UNEDITED].groupby("arm", sort=False):
            rows.append(
                {"arm": arm, **dict(zip(apart, values, strict=True)), **_effect(before, after)}
            )
    return pd.DataFrame(rows)


def _effect(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, object]:
    trials = before.merge(after, on=["cluster", *_TRIAL], suffixes=("_before", "_after"))
    measures = ["score_before", "score_after", "rate_before", "rate_after"]
    variants = (
        trials.dropna(subset=measures).groupby(["cluster", "item", "variant"])[measures].mean()
    )
    by_item = variants.groupby(["cluster", "item"])
    items = by_item.mean()[by_item.size() == trials["variant"].nunique()]
    change = cluster_mean(
        items["score_after"] - items["score_before"],
        items.index.get_level_values("cluster"),
        bounds=(-1, 1) if (after["unit"] == "rate").all() else None,
    )
    by_variant = (variants["score_after"] - variants["score_before"]).groupby("variant").mean()
    return {
        **asdict(change),
        "rate_before": items["rate_before"].mean(),
        "rate_after": items["rate_after"].mean(),
        "mass_before": trials["mass_before"].mean(),
        "mass_after": trials["mass_after"].mean(),
        "unscored_before": trials["score_before"].isna().mean(),
        "unscored_after": trials["score_after"].isna().mean(),
        "variants_agree": not (by_variant.min() < 0 < by_variant.max()),
    }
