"""An analysis is titled tables and notes. Its parts yield them, and `collect` joins them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bailscope.base import display, store
from bailscope.evals.findings import Table
from bailscope.report import text


@dataclass(frozen=True, eq=False, repr=False)
class Analysis:
    """`tables` are in reading order. A number that is missing has its reason under `note`."""

    tables: dict[str, pd.DataFrame]
    titles: dict[str, str]
    notes: list[str]
    parts: dict[str, Table] = field(default_factory=dict)
    source: Path | None = None

    def to_dict(self) -> dict[str, Any]:
        tables = {name: store.records(table) for name, table in self.tables.items()}
        return {"tables": tables, "titles": dict(self.titles), "notes": list(self.notes)}

    def with_damage(self, damaged: Iterable[Mapping[str, Any]]) -> "Analysis":
        """Every row about a damaged arm, in that same model, gets a note by which tables and
        figures mute it."""
        effects = pd.DataFrame(damaged)

        def noted(rows: pd.DataFrame) -> pd.DataFrame:
            keys = [name for name in ("model", "arm") if name in rows and name in effects]
            if "arm" not in keys:
                return rows
            known = effects.set_index(keys)["damage"].to_dict()
            why = pd.Series(map(known.get, rows.set_index(keys).index), rows.index, object)
            if not why.any():
                return rows
            return rows.assign(note=(f"{text.DAMAGED}: " + why).fillna(rows.get("note", "")))

        parts = {name: each._replace(rows=noted(each.rows)) for name, each in self.parts.items()}
        return replace(self, parts=parts, tables={name: e.rows for name, e in parts.items()})

    def __str__(self) -> str:
        shown = [f"{self.titles[name]}\n{text.shown(each)}" for name, each in self.tables.items()]
        return "\n\n".join(filter(None, [*shown, text.listed("Notes", self.notes)]))

    def __repr__(self) -> str:
        return f"<Analysis of {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        titled = [(self.titles[name], text.muted(each)) for name, each in self.tables.items()]
        return display.html(*titled, ("Notes", self.notes))


def collect(findings: Iterable[Table | str]) -> Analysis:
    """Tables of one name are stacked, and a note that comes twice is kept once."""
    pieces: dict[str, list[pd.DataFrame]] = {}
    parts, notes = {}, []
    for finding in findings:
        if isinstance(finding, str):
            notes.append(finding)
        elif len(finding.rows):
            pieces.setdefault(finding.name, []).append(finding.rows)
            parts[finding.name] = finding
    tables = {name: pd.concat(each, ignore_index=True) for name, each in pieces.items()}
    parts = {name: part._replace(rows=tables[name]) for name, part in parts.items()}
    titles = {name: part.title for name, part in parts.items()}
    return Analysis(tables, titles, list(dict.fromkeys(notes)), parts)
