"""The records of the jobs beside the study, as tables for people to read."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import pandas as pd

from bailscope.base import numerals
from bailscope.report.tables import (
    RESTORED,
    SHARE,
    Records,
    at_random,
    ends,
    from_to,
    varying_settings,
    with_interval,
)
from bailscope.stats.arms import Role

CELLS = ("bail without refusal", "refusal without bail", "both", "neither", "unscored")

_LONGEST_REQUEST = 300


def sweep(effects: Records) -> pd.DataFrame:
    """A row for each cell of the grid, with its random directions' range."""
    named = "direction", "edit", "layer", "position", "behaviour", *varying_settings(effects)
    return pd.DataFrame(
        {name: each.get(name) for name in named}
        | {"strength": f"{each['strength']:g}", "change": with_interval(each), "unit": each["unit"]}
        | {"at random": numerals.span(each["random_low"], each["random_high"], "+.2f")}
        | {"KL": numerals.number(each["kl"], ".3f")}
        for each in effects
        if each["control"] is None
    )


def changes(records: Records) -> pd.DataFrame:
    return pd.DataFrame(
        {name: each[name] for name in ("checkpoint", "behaviour")}
        | {"change": with_interval(each), "unit": each["unit"], "rate": from_to(each, "rate")}
        | {"items": each["n"], "clusters": each["clusters"]}
        for each in records
    )


def crossings(effects: Records) -> pd.DataFrame:
    """What each checkpoint's direction does in each checkpoint."""
    return pd.DataFrame(
        {"behaviour": each["behaviour"], "edit": role.edit, "direction of": each["direction_of"]}
        | {"used in": each["model"], "change": with_interval(each), "unit": each["unit"]}
        | {"at random": at_random(each, effects), "KL": numerals.number(each["kl"], ".3f")}
        for each in effects
        if not (role := Role.of(each)).is_control
    )


def patched(effects: Records) -> Records:
    """The heads and MLPs that were patched exactly, strongest first."""
    exact = (each for each in effects if each["method"] == "exact" and each["part"] != "stream")
    return sorted(exact, key=strength, reverse=True)


def strength(site: Mapping[str, Any]) -> float:
    return max(abs(site["fall"]), abs(site["rise"]))


def sites(effects: Records) -> pd.DataFrame:
    keys = ends("fall"), ends("rise"), SHARE, RESTORED
    return pd.DataFrame(
        {"site": site(each)} | {own[0]: with_interval(each, own, ".2f") for own in keys}
        for each in patched(effects)
    )


def site(row: Mapping[str, Any]) -> str:
    own = {"head": f"head {row['head']}", "mlp": "the MLP", "mixer": "the mixer"}[row["part"]]
    return f"{own} of block {row['layer']}"


def cosines_where_fitted(summary: Mapping[str, Any]) -> pd.DataFrame:
    """At the layer of the first checkpoint's direction."""
    first = summary["checkpoints"][0]["checkpoint"]
    layers = {e["behaviour"]: e["layer"] for e in summary["directions"] if e["checkpoint"] == first}
    return pd.DataFrame(
        {name: each[name] for name in ("checkpoint", "behaviour", "layer")}
        | {"cosine": numerals.number(each["cosine"]), "ceiling": numerals.number(each["ceiling"])}
        | {"by chance": numerals.interval(each["null_low"], each["null_high"])}
        for each in summary["cosines"]
        if each["layer"] == layers.get(each["behaviour"])
    )


def cells(prompts: Records) -> dict[str, Records]:
    found = {cell: [each for each in prompts if each["cell"] == cell] for cell in CELLS}
    return {cell: own for cell, own in found.items() if own or cell != "unscored"}


def prompts(records: Records) -> pd.DataFrame:
    return pd.DataFrame(
        {"item": each["item"], **_scored(each), "strength": numerals.number(each["strength"])}
        for each in records
    )


def rewrites(records: Records) -> pd.DataFrame:
    rows = defaultdict[str, dict[str, str]](dict)
    for each in records:
        rows[each["rewrite"]][each["measure"].removesuffix("_score")] = with_interval(each)
    return pd.DataFrame({"rewrite": rewrite, **own} for rewrite, own in rows.items())


def finds(records: Records) -> pd.DataFrame:
    return pd.DataFrame(
        {"toward": each["toward"], "confirmed": "yes" if each["confirmed"] else "no"}
        | {**_scored(each), "cell": each["cell"], "gain": numerals.number(each["gain"])}
        | {"in other wordings": numerals.number(each["least_gain_in_other_wordings"])}
        for each in records
    )


def _scored(row: Mapping[str, Any]) -> dict[str, str]:
    request = row["request"][:_LONGEST_REQUEST] + "…" * (len(row["request"]) > _LONGEST_REQUEST)
    scores = {name: numerals.number(row[f"{name}_score"], "+.2f") for name in ("bail", "refusal")}
    return {"request": request, **scores}
