"""Studies, evals and rankings as their folders hold them. No model is loaded."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope.base import display, numerals, runs, store
from bailscope.base.summaries import EvalSummary, RankingSummary, StudySummary
from bailscope.report import tables
from bailscope.report.analysis import Analysis
from bailscope.report.finished import Finished, WithDirections, listed
from bailscope.report.lead import WITHDRAWN, Lead

_PATHS = "The share of each response that goes, and that appears, through each route"


class Study(WithDirections[StudySummary]):
    """A finished study, read from its folder. Printing it gives its answer and notes."""

    _kind = "study"

    @property
    def verdict(self) -> str:
        return self.summary["verdict"]

    @property
    def effects(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["effects"])

    @property
    def paths(self) -> pd.DataFrame:
        """Empty for a study from version 0.1.0, which measured none."""
        return pd.DataFrame(self.summary["paths"])

    @property
    def scores(self) -> pd.DataFrame:
        """A row for each trial of the interchanges."""
        return store.read_table(Path(self.folder, runs.PATHS))

    def __str__(self) -> str:
        return self._as_text(str(self._lead), listed("Notes", self.summary["notes"]))

    def _repr_html_(self) -> str:
        summary, lead = self.summary, self._lead
        matrix = tables.in_matrix(summary["effects"], lead.plan["compare"])
        is_old = summary["method"] == "removal"
        return display.html(
            (lead.question, [WITHDRAWN] if is_old else [lead.answer, *lead.findings]),
            (_PATHS, tables.paths(summary["paths"])),
            (lead.verdict, summary["evidence"]["reasons"]),
            ("Ablating and adding", tables.causal_matrix(matrix)),
            ("Notes", summary["notes"]),
        )

    @property
    def _lead(self) -> Lead:
        return Lead(self.summary, store.read_json(Path(self.folder, runs.PLAN)))


class Evaluation(Finished[EvalSummary]):
    """A finished eval, read from its folder. Printing it gives the main tables."""

    _kind = "eval"

    def __str__(self) -> str:
        whole = self.analysis
        headlines = {name: each.main_rows for name, each in whole.parts.items() if each.headline}
        rest = f"Every table: {self.report}, or `bailscope analyze {self.folder}`"
        return f"{replace(whole, tables=headlines)}\n\n{rest}"

    @property
    def analysis(self) -> Analysis:
        return self._analysed()

    def _repr_html_(self) -> str:
        return self.analysis._repr_html_()


class Ranking(Finished[RankingSummary]):
    """The methods as `rank_methods` left them in a folder, best first."""

    _kind = "methods"

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["ranking"])

    def __str__(self) -> str:
        rows = self.summary["ranking"]
        return self._as_text(
            tables.methods(rows).to_string(index=False) if rows else "No method gave a direction.",
            listed("Notes", self.summary["notes"]),
        )

    def _repr_html_(self) -> str:
        ranked = tables.methods(self.summary["ranking"])
        return display.html(("The methods, best first", ranked), ("Notes", self.summary["notes"]))


def as_column(summary: StudySummary) -> dict[str, str]:
    column = {"model": summary["model_name"], "verdict": summary["verdict"]}
    column["method"] = (
        "removal: do not cite what is marked †"
        if summary["method"] == "removal"
        else summary["method"]
    )
    for row in tables.paths(summary["paths"]).to_dict("records"):
        name = f"{row['behaviour']} by {row['cause']}"
        column.setdefault(f"{name}: response", row["response"])
        if row["through"] != numerals.MISSING:
            column[f"{name}: through {row['through']}"] = row["goes"]
    return column
