"""Studies as their folders hold them, alone and side by side. No model is loaded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from bailscope import display, numerals, runs, store
from bailscope.analysis import Analysis
from bailscope.arms import Role
from bailscope.errors import BailscopeError
from bailscope.loading.options import Loading
from bailscope.report import tables
from bailscope.report.finished import Finished, listed
from bailscope.report.lead import Lead
from bailscope.study.settings import Settings
from bailscope.summaries import EvalSummary, RankingSummary, StudySummary

if TYPE_CHECKING:
    from bailscope.directions import Direction

# The rest of a plan follows from these, or is not a setting.
_TERMS = (
    "items",
    *(n for n, o in Settings.declared().items() if o.planned and n not in Loading.model_fields),
)
_PATHS = "The share of each response that passes through each direction, and through the reply"


class Study(Finished[StudySummary]):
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
        return pd.DataFrame(self.summary.get("paths", []))

    @property
    def directions(self) -> dict[str, Direction]:
        from bailscope.directions import load

        names = (direction["name"] for direction in self.summary["directions"])
        return {name: load(runs.direction_path(self.folder, name)) for name in names}

    def __str__(self) -> str:
        return self._as_text(str(self._lead), listed("Notes", self.summary["notes"]))

    def _repr_html_(self) -> str:
        evidence, lead = self.summary["evidence"], self._lead
        matrix = tables.in_matrix(self.summary["effects"], lead.plan["compare"])
        said = lead.gist, lead.terms, *lead.findings, lead.certainty
        return display.html(
            (f"{lead.question} {lead.answer}", [*filter(None, said)]),
            (f"Verdict: {self.verdict}. {evidence['statement']}", evidence["reasons"]),
            ("What would change it", [*evidence["would_change"], " ".join(lead.next_step)]),
            (_PATHS, tables.paths(self.summary.get("paths", []))),
            ("The causal matrix", tables.causal_matrix(matrix)),
            ("Notes", self.summary["notes"]),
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


def compare(folders: Sequence[store.PathLike]) -> pd.DataFrame:
    """A column for each study. The last row names the terms that differ from the first's, and
    the table's `attrs["studies"]` has each one's evidence in numbers."""
    studies = [Study(folder) for folder in dict.fromkeys(map(str, folders))]
    if not studies:
        raise BailscopeError("Give the folders of one or more studies.")
    columns = {str(each.folder): _column(each.summary) for each in studies}
    plans = [store.read_json(Path(each.folder, runs.PLAN)) for each in studies]
    terms = [{**plan, "compare": sorted(plan["compare"])} for plan in plans]
    table = pd.DataFrame(columns).reindex(dict.fromkeys(row for c in columns.values() for row in c))
    differing = [
        [term for term in _TERMS if each.get(term) != terms[0].get(term)] for each in terms
    ]
    table.loc["differs from the first in"] = list(map(", ".join, differing))
    table.attrs["studies"] = [
        {"run": str(each.folder), "model": each.summary["model_name"], "verdict": each.verdict}
        | {"differs": differs, "evidence": each.summary["evidence"]}
        for each, differs in zip(studies, differing, strict=True)
    ]
    return table.fillna("")


def _column(summary: StudySummary) -> dict[str, str]:
    evidence, model = summary["evidence"], summary["model_name"]
    column = {"model": model, "verdict": summary["verdict"]}
    layers = {each["name"]: each["layer"] for each in summary["directions"]}
    effects = {(Role.of(each), each["behaviour"]): each for each in summary["effects"]}
    for own in evidence["own"]:
        name = own["behaviour"]
        rate = effects[Role("ablate", name), name]["rate_before"]
        column |= {
            f"{name}: rate": numerals.number(rate, ".0%"),
            f"{name}: layer": f"{layers[name]} of {summary['n_layers']}",
            f"{name}: own effect ({own['unit']})": tables.with_interval(own),
            f"{name}: established": "yes" if own["established"] else "no",
            f"{name}: test clusters": str(own["clusters"]),
        }
    if all(own["established"] for own in evidence["own"]):
        for share in tables.shares(evidence["shares"]).to_dict("records"):
            column[f"{share['arm']} on {share['on']}"] = share["transfer"]
    return column
