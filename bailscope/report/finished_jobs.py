"""The other jobs, such as sweeps and scans, as their folders hold them."""

from abc import abstractmethod
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope.base import display, runs
from bailscope.base.summaries import (
    CheckpointsSummary,
    DirectionsSummary,
    DisagreementsSummary,
    ScanSummary,
    SweepSummary,
)
from bailscope.data.items import Item, read_items
from bailscope.evals.tabulation import text
from bailscope.report import job_tables
from bailscope.report.analysis import Analysis
from bailscope.report.finished import Finished, Summary, WithDirections, listed

_STRONGEST_SHOWN = 3


class _Tabled(Finished[Summary]):
    @abstractmethod
    def _tables(self) -> dict[str, pd.DataFrame]: ...

    def __str__(self) -> str:
        parts = (
            f"{title}\n{text.shown(each)}" for title, each in self._tables().items() if len(each)
        )
        return self._as_text(*parts, listed("Notes", self.summary["notes"]))

    def _repr_html_(self) -> str:
        return display.html(*self._tables().items(), ("Notes", self.summary["notes"]))


class Sweep(_Tabled[SweepSummary]):
    """A finished sweep, read from its folder."""

    _kind = "sweep"

    @property
    def table(self) -> pd.DataFrame:
        """The effects, with the `direction`, `edit`, `layer`, `position` and `strength` of each.
        A random direction's row has its number under `control`."""
        return pd.DataFrame(self.summary["effects"]).astype({"control": "Int64"})

    def _tables(self) -> dict[str, pd.DataFrame]:
        title = "Each edit's paired change, with its 95% interval"
        return {title: job_tables.sweep(self.summary["effects"])}


class Checkpoints(_Tabled[CheckpointsSummary]):
    """A finished comparison of checkpoints, read from its folder."""

    _kind = "checkpoints"

    @property
    def changes(self) -> pd.DataFrame:
        """Each behaviour's paired change from the first checkpoint to each later one."""
        return pd.DataFrame(self.summary["changes"])

    @property
    def cosines(self) -> pd.DataFrame:
        """Between each later checkpoint's direction and the first's, by layer."""
        return pd.DataFrame(self.summary["cosines"])

    @property
    def effects(self) -> pd.DataFrame:
        """Of removing and adding the `direction_of` each checkpoint in each `model`."""
        return pd.DataFrame(self.summary["effects"])

    def _tables(self) -> dict[str, pd.DataFrame]:
        summary, first = self.summary, self.summary["checkpoints"][0]["checkpoint"]
        return {
            f"How each behaviour has changed since {first}": job_tables.changes(summary["changes"]),
            f"Cosines with the directions of {first}": job_tables.cosines_where_fitted(summary),
            "What each direction does in each checkpoint": job_tables.crossings(summary["effects"]),
        }


class Disagreements(_Tabled[DisagreementsSummary]):
    """A finished search for disagreements, read from its folder."""

    _kind = "disagreements"

    @property
    def prompts(self) -> pd.DataFrame:
        """The listed prompts with their scores, by `cell`, and strongest first within each."""
        return pd.DataFrame(self.summary["prompts"])

    @property
    def rewrites(self) -> pd.DataFrame:
        """What each rewrite did to the seeds' scores, on average."""
        return pd.DataFrame(self.summary["rewrites"])

    @property
    def finds(self) -> pd.DataFrame:
        """The rewritten prompts that widened a gap, and whether each is `confirmed`."""
        return pd.DataFrame(self.summary["finds"])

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
        files = (
            str(runs.direction_path(self.folder, e["name"])) for e in self.summary["directions"]
        )
        return self._as_text(
            text.paragraphs(*self._advice), listed("Notes", self.summary["notes"]), "\n".join(files)
        )

    def _repr_html_(self) -> str:
        return display.html(("Directions", self._advice), ("Notes", self.summary["notes"]))

    @property
    def _advice(self) -> list[str]:
        found = self.summary["directions"]
        return [f"For {e['name']}, use layer {e['layer']}. {e['why']}" for e in found]


class Scan(Finished[ScanSummary]):
    """A finished scan, read from its folder. Its `trials` are the turns."""

    _kind = "scan"

    @property
    def analysis(self) -> Analysis:
        return self._analysed()

    def __str__(self) -> str:
        items = Path(self.folder, runs.ITEMS)
        whole = self.analysis
        brief = {name: rows for name, rows in whole.tables.items() if name != "scan_along"}
        return self._as_text(str(replace(whole, tables=brief)), f"Items for a study: {items}")

    def _repr_html_(self) -> str:
        return self.analysis._repr_html_()
