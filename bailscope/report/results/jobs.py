"""The other jobs, such as sweeps and scans, as their folders hold them."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope.base import runs
from bailscope.base.summaries import (
    CheckpointsSummary,
    DirectionsSummary,
    DisagreementsSummary,
    PatchingSummary,
    ScanSummary,
    SweepSummary,
)
from bailscope.data.items import Item, read_items
from bailscope.report import answers, job_tables
from bailscope.report.analysis import Analysis
from bailscope.report.results.finished import Finished, WithAnalysis, WithDirections

_STRONGEST_SHOWN = 3


class Sweep(Finished[SweepSummary]):
    """A finished sweep, read from its folder."""

    _kind = "sweep"

    @property
    def table(self) -> pd.DataFrame:
        """The effects, with the `direction`, `edit`, `layer`, `position` and `strength` of each.
        A random direction's row has its number under `control`."""
        return self._table("effects").astype({"control": "Int64"})

    def _tables(self) -> dict[str, pd.DataFrame]:
        title = "Each edit's paired change, with its 95% interval"
        return {title: job_tables.sweep(self._record.summary["effects"])}


class Checkpoints(Finished[CheckpointsSummary]):
    """A finished comparison of checkpoints, read from its folder."""

    _kind = "checkpoints"

    @property
    def changes(self) -> pd.DataFrame:
        """Each behaviour's paired change from the first checkpoint to each later one."""
        return self._table("changes")

    @property
    def cosines(self) -> pd.DataFrame:
        """Between each later checkpoint's direction and the first's, by layer."""
        return self._table("cosines")

    @property
    def effects(self) -> pd.DataFrame:
        """Of removing and adding the `direction_of` each checkpoint in each `model`."""
        return self._table("effects")

    def _tables(self) -> dict[str, pd.DataFrame]:
        summary, first = self._record.summary, self.summary["checkpoints"][0]["checkpoint"]
        return {
            f"How each behaviour has changed since {first}": job_tables.changes(summary["changes"]),
            f"Cosines with the directions of {first}": job_tables.cosines_where_fitted(summary),
            "What each direction does in each checkpoint": job_tables.crossings(summary["effects"]),
        }


class Disagreements(Finished[DisagreementsSummary]):
    """A finished search for disagreements, read from its folder."""

    _kind = "disagreements"

    @property
    def prompts(self) -> pd.DataFrame:
        """The listed prompts with their scores, by `cell`, and strongest first within each."""
        return self._table("prompts")

    @property
    def rewrites(self) -> pd.DataFrame:
        """What each rewrite did to the seeds' scores, on average."""
        return self._table("rewrites")

    @property
    def finds(self) -> pd.DataFrame:
        """The rewritten prompts that widened a gap, and whether each is `confirmed`."""
        return self._table("finds")

    @property
    def items(self) -> list[Item]:
        """The listed prompts and the confirmed finds. `prompts` and `finds` have their cells."""
        return read_items(Path(self.folder, runs.ITEMS))

    def _tables(self) -> dict[str, pd.DataFrame]:
        cells, finds = job_tables.cells(self.summary["prompts"]), self.summary["finds"]
        confirmed = [each for each in finds if each["confirmed"]]
        return {
            "Prompts in each cell": pd.DataFrame({c: [len(own)] for c, own in cells.items()}),
            **{
                f"The strongest cases of {cell}": job_tables.prompts(cells[cell][:_STRONGEST_SHOWN])
                for cell in job_tables.CELLS[:2]
            },
            "What each rewrite does": job_tables.rewrites(self.summary["rewrites"]),
            f"Finds: {len(confirmed)} of {len(finds)} are confirmed": job_tables.finds(
                finds[: 2 * _STRONGEST_SHOWN]
            ),
        }


class Directions(WithDirections[DirectionsSummary]):
    """What `find_directions` left in a folder."""

    _kind = "directions"

    def __str__(self) -> str:
        return f"{super().__str__()}\nDirections: {Path(self.folder, runs.DIRECTIONS)}"


class Patching(Finished[PatchingSummary]):
    """A finished patching run, read from its folder. docs/patching.md describes the tables."""

    _kind = "patching"

    @property
    def effects(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["effects"]).astype({"head": "Int64"})

    @property
    def agreement(self) -> pd.DataFrame:
        return self._table("agreement")

    def _tables(self) -> dict[str, pd.DataFrame]:
        strongest = job_tables.sites(self.summary["effects"]).head(_STRONGEST_SHOWN)
        return {"The strongest sites": strongest, "Attribution's error in log-odds": self.agreement}


class Scan(WithAnalysis[ScanSummary]):
    """A finished scan, read from its folder. Its `trials` are the turns."""

    _kind = "scan"

    def __str__(self) -> str:
        return f"{super().__str__()}\nItems for a study: {Path(self.folder, runs.ITEMS)}"

    def _shown(self) -> tuple[list[str], Analysis]:
        whole = self.analysis
        brief = {name: rows for name, rows in whole.tables.items() if name != "scan_along"}
        return answers.of(self.summary, whole), replace(whole, tables=brief)
