"""A study's records as tables for people to read."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Records = Sequence[Mapping[str, Any]]


def effects_table(effects: Records) -> pd.DataFrame:
    rows = [
        {
            "behaviour": each["behaviour"],
            "arm": each["arm"],
            "change": _number(each["estimate"], "+.2f"),
            "95% interval": f"{_number(each['low'], '+.2f')} to {_number(each['high'], '+.2f')}",
            "unit": each["unit"],
            "rate": _from_to(each, "rate"),
            "answer mass": _from_to(each, "mass"),
            "KL": _number(each["kl"], ".3f"),
            "items": each["n"],
            "clusters": each["clusters"],
        }
        for each in effects
    ]
    return pd.DataFrame(rows)


def directions_table(directions: Records) -> pd.DataFrame:
    rows = [
        {
            "direction": each["name"],
            "layer": each["layer"],
            "scale": _number(each["scale"], ".3g"),
            "items": f"{each['positive']} − {each['negative']}",
            "contrast": each["contrast"],
        }
        for each in directions
    ]
    return pd.DataFrame(rows)


def _from_to(effect: Mapping[str, Any], measure: str) -> str:
    return " → ".join(_number(effect[f"{measure}_{when}"], ".0%") for when in ("before", "after"))


def _number(value: float | None, style: str) -> str:
    return "n/a" if value is None else format(value, style)
