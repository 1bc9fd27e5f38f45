"""Bring what an earlier release stored up to the current format, as it is read.

No file is rewritten, and every key that it had stays as it was.
"""

from typing import Any

import pandas as pd

Stored = dict[str, Any]

_TABLES_OF_A_STUDY = "paths", "wordings", "decision", "judged", "depth", "place", "rank"
_WITHDRAWN = (
    "This study is from bailscope 0.2 or earlier, which did not use twins. Do not cite what is "
    "marked †. It comes from the cause `any`, which splits items by their own score, so that "
    "anything that shakes the scores counts as a path; or it is a share through the reply, which "
    "depended on the reply that was fixed. Run the study again."
)


def summary(stored: Stored) -> Stored:
    """A scan of format version 1 had no edits, and the first ones coloured no tokens. A study
    removed a direction, had none of the interchange's tables, and is `withdrawn` in part."""
    if stored.get("kind") == "scan":
        return {"edits": [], "token_views": [], **stored}
    if stored.get("kind") != "study" or "dose" not in stored:
        return stored
    withdrawn = {"notice": _WITHDRAWN, "mark": " †" * bool(stored.get("depth"))}
    tables = {name: list[Stored]() for name in _TABLES_OF_A_STUDY}
    return {"method": "removal", "withdrawn": withdrawn, **tables, **stored}


def shown(summary: Stored) -> Stored:
    """For display, the rows of a withdrawn study have their marks. Its replies were not swapped."""
    if "withdrawn" not in summary:
        return summary
    paths = [
        each | {"mark": " †" * (each["through"] == "reply" or each["cause"] == "any")}
        for each in summary["paths"]
    ]
    return summary | {"paths": paths}


def plan(stored: Stored) -> Stored:
    """One of format version 1 recorded no call, a scan's no edits, and a study's no causes."""
    return {"call": None, "edits": {}, "causes": {}, **stored}


def turns(scanned: pd.DataFrame) -> pd.DataFrame:
    """A probe of format version 1 flagged any score above zero."""
    return scanned.assign(probe_threshold=scanned.get("probe_threshold", 0.0))


def written(summary: Stored) -> list[str]:
    """The files of a run whose plan does not list them, as those of 0.1.0 do not."""
    entries = (*summary.get("directions", ()), *summary.get("ranking", ()))
    names = (each.get("name") or each.get("method") for each in entries)
    saved = [
        f"{folder}/{name}.safetensors" for name in names for folder in ("directions", "layers")
    ]
    return [*saved, "study-items.jsonl", "probe.safetensors"] if summary else []


def activations(index: Stored) -> Stored:
    """The first ones did not record their items' clusters."""
    return {"seen": (), **index}
