"""An analysis is titled tables and notes. Its parts yield them, and `collect` joins them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd

from bailscope.base import display, store
from bailscope.evals.tabulation import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Section(NamedTuple):
    """A part of the report. After the first few, its tables are folded."""

    id: str
    title: str
    unfolded: int = 2


RATES, CROSSED = Section("rates", "Rates"), Section("crossed", "Refuse × bail")


class Table(NamedTuple):
    """An eval prints its `headline` tables. The report shows each in its `section`, with the
    `measures` that are worth drawing, or with `figures` of its own. Its rows may give the `answer`
    of a run that has no edits."""

    name: str
    title: str
    rows: pd.DataFrame
    section: Section | None = None
    headline: bool = False
    measures: Sequence[str] = ()
    figures: "Callable[[str, pd.DataFrame], Mapping[str, Figure]] | None" = None
    answer: Callable[[pd.DataFrame], Iterable[str]] | None = None

    def own_figures(self) -> "Mapping[str, Figure]":
        """Only a figure of estimates can show that a row is damaged, so others leave it out."""
        rows = self.rows if "estimate" in self.rows else self.rows[~text.is_damaged(self.rows)]
        return self.figures(self.name, rows) if self.figures and len(rows) else {}

    @property
    def main_rows(self) -> pd.DataFrame:
        return self.rows[self.rows["measure"].isin(self.measures)] if self.measures else self.rows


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

    def with_damage(self, by_arm: Mapping[str, str]) -> "Analysis":
        """Every row about one of these arms gets a note, by which tables and figures mute it."""

        def noted(rows: pd.DataFrame) -> pd.DataFrame:
            if "arm" not in rows or not (why := rows["arm"].astype(object).map(by_arm)).any():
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


Findings = Iterator[Table | str]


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


def placed(findings: Findings, section: Section) -> Findings:
    """Tables that have no section yet get this one."""
    for each in findings:
        yield each if isinstance(each, str) else each._replace(section=each.section or section)


def separately(
    trials: pd.DataFrame, apart: Sequence[str], analyse: Callable[[pd.DataFrame], Findings]
) -> Findings:
    """Analyse each group alone, and head its rows with whichever of `apart` tell groups apart."""
    varying = [name for name in apart if name in trials and trials[name].nunique(dropna=False) > 1]
    groups = trials.groupby(varying, sort=False, dropna=False) if varying else [((), trials)]
    for values, group in groups:
        for finding in analyse(group):
            if isinstance(finding, Table):
                heading = dict(zip(varying, values, strict=True))
                finding = finding._replace(rows=headed(finding.rows, **heading))
            yield finding


def headed(rows: pd.DataFrame, /, **heading: object) -> pd.DataFrame:
    """`rows` with constant columns in front."""
    return rows.assign(**heading)[[*heading, *(name for name in rows if name not in heading)]]
