"""A run's record. The page, the terminal and a notebook take every sentence and number from it."""

import os
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, Self

from bailscope.base import migrations, runs, store
from bailscope.evals.guard import Guard

_OF_EDITS = "effects", "ranking", "edits", "paths", "wordings", "decision", "depth", "place", "rank"


class Record(NamedTuple):
    """Each row about an edit has its `damage`, by the run's own guard."""

    summary: dict[str, Any]
    plan: dict[str, Any]

    @classmethod
    def read(cls, folder: store.PathLike) -> Self:
        summary: dict[str, Any] = migrations.shown(dict(runs.read_summary(folder)))
        plan = migrations.plan(store.read_json(Path(folder, runs.PLAN)))
        limits = plan.get("preset", {}).get("guard", {})
        guard = Guard(**{e.name: limits[e.name] for e in fields(Guard) if e.name in limits})
        marked = {name: guard.marked(summary[name]) for name in _OF_EDITS if name in summary}
        return cls(summary | marked, plan)


def damaged_in(summary: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [e for e in (*summary.get("effects", ()), *summary.get("edits", ())) if e["damage"]]


def without_home(value: Any) -> Any:
    """A report is for sharing, and a home folder's path names its user."""
    if isinstance(value, dict):
        return {without_home(name): without_home(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(without_home, value))
    return value.replace(f"{Path.home()}{os.sep}", "~/") if isinstance(value, str) else value
