"""A run's records as tables for people to read."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from bailscope.base import numerals, store
from bailscope.base.numerals import number
from bailscope.evals.findings import Section, Table
from bailscope.evals.unrelated import is_unrelated
from bailscope.report.analysis.result import Analysis
from bailscope.report.text import DAMAGED, is_damaged
from bailscope.stats.arms import Role

Records = Sequence[Mapping[str, Any]]

SHARE = "share", "low", "high"
RESTORED = "restored", "restored_low", "restored_high"
RESPONSE = "response", "response_low", "response_high"

_SETTINGS = "model", "method", "explanation", "wording"
_WAYS = {
    "reply": "the model's reply",
    "placebo": "a placebo",
    "decision": "the decision to refuse",
    "apart": "the rest of the cause's trace",
}


def in_section(analysis: Analysis, id: str) -> list[Table]:
    return [each for each in analysis.parts.values() if each.section and each.section.id == id]


def sections(analysis: Analysis, *but: str) -> list[Section]:
    found = dict.fromkeys(each.section for each in analysis.parts.values())
    return [each for each in found if each and each.id not in ("provenance", *but)]


def at_random(effect: Mapping[str, Any], effects: Records) -> str:
    """The range of an effect's own controls, if it has any."""
    role, same = Role.of(effect), ("behaviour", "unit", *_SETTINGS)
    alike = (e for e in effects if all(e.get(name) == effect.get(name) for name in same))
    controls = [each for each in alike if Role.of(each).controls(role)]
    return _range(controls, "estimate", "+.2f") if controls else ""


def stands_out(cell: Mapping[str, Any]) -> bool:
    """Whether a sweep's cell does no damage, excludes zero, and goes beyond its controls."""
    values = [cell[name] for name in ("estimate", "low", "high", "random_low", "random_high")]
    if cell["damage"] or any(map(pd.isna, values)):
        return False
    estimate, low, high, *random = values
    return bool(round(estimate, 2) and low * high > 0 and abs(estimate) > max(map(abs, random)))


def at_one_dose(effects: Records) -> Records:
    return [e for e in effects if not (Role.of(e).swept or is_unrelated(e["behaviour"]))]


def in_matrix(effects: Records, pair: Sequence[str]) -> Records:
    """The plain ablations and additions of the pair, each followed by its controls."""
    shown = [(each, Role.of(each)) for each in at_one_dose(effects)]
    lines = [("ablate", name, "") for name in (*pair, "")]
    lines += [("add", *names) for name in pair for names in ((name, ""), ("", name))]
    return [
        each
        for line in lines
        for each, role in shown
        if (role.edit, role.direction, role.control_for) == line and not role.is_follow_up
    ]


def causal_matrix(records: Records) -> pd.DataFrame:
    """An edit a row and a behaviour a column. Random edits share a row, which has their range."""
    edits: dict[str, dict[str, list[Mapping[str, Any]]]] = {}
    for each in records:
        column = f"{each['behaviour']} ({each['unit']})"
        edits.setdefault(Role.of(each).group, {}).setdefault(column, []).append(each)
    rows = []
    for arm, columns in edits.items():
        first = next(iter(columns.values()))
        if (role := Role.of(first[0])).is_control:
            cells = {name: _range(own, "estimate", "+.2f") for name, own in columns.items()}
            edit = f"{role.edit} {len(first)} at random" + f", like {role.control_for}" * bool(
                role.control_for
            )
        else:
            cells = {
                n: with_interval(e) + f"\n{from_to(e, 'rate')}" * (not e["damage"])
                for n, (e,) in columns.items()
            }
            edit = arm.replace(":", " ")
        rows.append({"edit": edit, **cells, "KL": _range(first, "kl", ".2f")})
    return pd.DataFrame(rows)


def crossed(table: pd.DataFrame) -> pd.DataFrame:
    """A reply a row and an answer a column, from the long form of refuse × bail."""
    if "answer" not in table:
        return table
    apart = list(table.loc[:, :"reply"])
    counts = (
        table["trials"].map(str) if "trials" in table else table["expected"].map("{:.1f}".format)
    )
    shares = [
        with_interval(e, style=".0%") for e in store.records(table.assign(damage=is_damaged(table)))
    ]
    cells = table[[*apart, "answer"]].fillna("").assign(cell=counts + "\n" + shares)
    wide = cells.pivot_table("cell", apart, "answer", aggfunc="first", sort=False)
    return wide.reset_index()


def varying_settings(effects: Records) -> list[str]:
    """What else tells apart the effects of one arm on one behaviour."""
    behaviours = {each["behaviour"] for each in effects}
    return [
        name
        for name in _SETTINGS
        if len({(each["behaviour"], each.get(name)) for each in effects}) > len(behaviours)
    ]


def effects(records: Records) -> pd.DataFrame:
    apart = varying_settings(records)
    rows = [
        {
            "behaviour": each["behaviour"],
            **{name: each.get(name) for name in apart},
            "arm": each["arm"],
            "change": with_interval(each),
            "unit": each["unit"],
            "rate": numerals.MISSING if each["damage"] else from_to(each, "rate"),
            "answer mass": from_to(each, "mass"),
            **({"KL": number(each["kl"], ".3f")} if "kl" in each else {}),
            **({"loss": number(each["loss"], "+.3f")} if "loss" in each else {}),
            "items": each["n"],
            "clusters": each["clusters"],
        }
        for each in records
    ]
    return pd.DataFrame(rows)


def methods(ranking: Records) -> pd.DataFrame:
    rows = [
        {
            "method": each["method"],
            "layer": each["layer"],
            "rank": each["dimensions"],
            **{
                label: text
                for name in ("own", "cross")
                for label, text in {
                    f"{name} effect ({each[f'{name}_unit']})": with_interval(each, ends(name)),
                    f"{name}, at random": "±" + number(each[f"{name}_random"])
                    if each[f"{name}_random"] is not None
                    else numerals.MISSING,
                }.items()
            },
            "KL": numerals.estimate(*(each[key] for key in ends("kl"))),
            "loss": number(each["loss"], "+.2f"),
            "within guard": "yes" if each["within_guard"] else "no",
            "places": ", ".join(
                number(each[f"place_by_{name}"], ".0f") for name in ("own", "cross", "damage")
            ),
        }
        for each in ranking
    ]
    return pd.DataFrame(rows)


def directions(records: Records) -> pd.DataFrame:
    rows = [
        {
            "direction": each["name"],
            "layer": each["layer"],
            "site": each["site"],
            "method": each["method"],
            "scale": number(each["scale"], ".3g"),
            "items": f"{each['positive']} − {each['negative']}",
            "contrast": each["contrast"],
        }
        for each in records
    ]
    return pd.DataFrame(rows)


def spoken(behaviour: str) -> str:
    return "SPICE" if behaviour == "spice" else behaviour


def way(through: str) -> str:
    return _WAYS.get(through, f"{spoken(through)}'s directions")


def with_shares(records: Records) -> Records:
    """A placebo has no row of its own, as it stands beside each of the others."""
    return [e for e in records if pd.notna(e["share"]) and e["through"] != "placebo"]


def paths(records: Records, *more: str) -> pd.DataFrame:
    """A response that has no share keeps one row. `more` are further columns that name a row."""

    def cell(row: Mapping[str, Any]) -> tuple[Any, ...]:
        return row["through"] == "reply", *(row[name] for name in ("behaviour", "cause", *more))

    shared, rows, keys = with_shares(records), [], []
    known_of = set(map(cell, shared))
    flat = {
        cell(e): e for e in reversed(records) if cell(e) not in known_of and pd.notna(e["response"])
    }
    for each in (e for e in records if e in shared or flat.get(cell(e)) is e):
        mark = each.get("mark", ", after its own reply" * (each["through"] == "reply"))
        placebos = (number(each.get(name)) for name in ("placebo", "placebo_restored"))
        keys.append(twins_key(each, *more))
        rows.append(
            {
                "behaviour": spoken(each["behaviour"]),
                "cause": each["cause"] + mark,
                **{name: each[name] for name in more},
                "through": way(each["through"]) if each in shared else numerals.MISSING,
                "response": with_interval(each, RESPONSE, ".2f"),
                "goes": with_interval(each, SHARE, ".2f"),
                "appears": with_interval(each, RESTORED, ".2f"),
                "placebo": ", ".join(placebos) if each in shared else numerals.MISSING,
                "pairs": each.get("twins") or numerals.MISSING,
            }
        )
    return pd.DataFrame(rows, keys)


def twins_key(row: Mapping[str, Any], by: str = "") -> str:
    """How a page finds the twins behind a row."""
    part, wording = ("", row[by]) if by == "wording" else (row.get(by, ""), "")
    return "|".join(
        [row.get("behaviour", "judged_refusal"), row["cause"], row["through"], part, wording]
    )


def judged(records: Records) -> pd.DataFrame:
    sides = {"having": "refused, with the cause", "lacking": "refused, without it"}
    return pd.DataFrame(
        {"interchanged": "nothing" if each["through"] == "none" else way(each["through"])}
        | {title: f"{each[f'{s}_refused']} of {each[f'{s}_judged']}" for s, title in sides.items()}
        for each in records
    ).set_axis(list(map(twins_key, records)))


def with_interval(
    row: Mapping[str, Any], keys: Sequence[str] = ("estimate", "low", "high"), style: str = "+.2f"
) -> str:
    """Every cell about an edit is written here, so none that is damaged passes for a finding."""
    value, low, high = (row.get(key) for key in keys)
    if row.get("damage") and keys != RESPONSE and value is not None:
        return f"{DAMAGED} ({number(value, style)})"
    return numerals.estimate(value, low, high, style)


def _range(records: Records, key: str, style: str) -> str:
    values = [each[key] for each in records if each[key] is not None]
    mark = ", with damage" * (key == "estimate" and any(each["damage"] for each in records))
    return numerals.span(min(values, default=None), max(values, default=None), style) + mark


def ends(name: str) -> tuple[str, str, str]:
    return name, f"{name}_low", f"{name}_high"


def from_to(effect: Mapping[str, Any], measure: str) -> str:
    both = [effect[f"{measure}_{when}"] for when in ("before", "after")]
    return numerals.MISSING if both == [None] * 2 else " → ".join(number(e, ".0%") for e in both)
