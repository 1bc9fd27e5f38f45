"""Bring what an earlier release stored up to the current format, as it is read.

No file is rewritten, and every key that it had stays as it was.
"""

from typing import Any

Stored = dict[str, Any]

_TABLES_OF_A_STUDY = "paths", "wordings", "decision", "judged", "depth", "place", "rank"


def summary(stored: Stored) -> Stored:
    """A study of format version 1 removed a direction, and had none of the interchange's tables."""
    if stored.get("kind") != "study" or "dose" not in stored:
        return stored
    return {"method": "removal", **{name: [] for name in _TABLES_OF_A_STUDY}, **stored}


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
