"""Studies, evals and rankings as their folders hold them. No model is loaded."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope.base import numerals, runs, store
from bailscope.base.summaries import EvalSummary, RankingSummary, StudySummary
from bailscope.report import answers, tables
from bailscope.report.analysis import Analysis
from bailscope.report.lead import Lead
from bailscope.report.record import Record
from bailscope.report.results.finished import Finished, WithAnalysis, WithDirections

_PATHS = "The share of each response that goes, and that appears, through each route"


class Study(WithDirections[StudySummary]):
    """A finished study, read from its folder. Printing it gives its answer and next step."""

    _kind = "study"

    @property
    def verdict(self) -> str:
        return self.summary["verdict"]

    @property
    def effects(self) -> pd.DataFrame:
        return self._table("effects")

    @property
    def paths(self) -> pd.DataFrame:
        """Empty for a study from version 0.1.0, which measured none."""
        return self._table("paths")

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each trial of the interchanges."""
        return store.read_table(Path(self.folder, runs.PATHS))

    def __str__(self) -> str:
        if "withdrawn" in self.summary:
            return super().__str__()
        count = len(self.summary["notes"])
        notes = f", with {count} note{'s' * (count > 1)} to read before you quote this" * bool(
            count
        )
        return f"{Lead(*self._record)}\nReport{notes}: {self.report}"

    def _shown(self) -> tuple[list[str], Analysis]:
        lead, reasons = Lead(*self._record), self.summary["evidence"]["reasons"]
        notice, shown = super()._shown()
        return [*(notice or [lead.answer]), lead.verdict, *map(lead.said, reasons)], shown

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {_PATHS: tables.paths(self._record.summary["paths"])}


class Evaluation(WithAnalysis[EvalSummary]):
    """A finished eval, read from its folder."""

    _kind = "eval"

    def _shown(self) -> tuple[list[str], Analysis]:
        whole = self.analysis
        headlines = {name: each.main_rows for name, each in whole.parts.items() if each.headline}
        return answers.of(self._record.summary, whole), replace(whole, tables=headlines)


class Ranking(Finished[RankingSummary]):
    """The methods as `rank_methods` left them in a folder, best first."""

    _kind = "methods"

    @property
    def table(self) -> pd.DataFrame:
        return self._table("ranking")

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"The methods, best first": tables.methods(self._record.summary["ranking"])}


def as_column(study: Study) -> dict[str, str]:
    summary = study.summary
    column = {"model": summary["model_name"], "verdict": summary["verdict"]}
    column["method"] = summary["method"] + ": do not cite what is marked †" * (
        "withdrawn" in summary
    )
    for row in tables.paths(Record.read(study.folder).summary["paths"]).to_dict("records"):
        name = f"{row['behaviour']} by {row['cause']}"
        column.setdefault(f"{name}: response", row["response"])
        if row["through"] != numerals.MISSING:
            column[f"{name}: through {row['through']}"] = row["goes"]
    return column
