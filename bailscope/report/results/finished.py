"""A finished run as its folder holds it. No model is loaded."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

import pandas as pd

import bailscope
from bailscope.base import display, runs, store, summaries
from bailscope.base.errors import BailscopeError
from bailscope.report import answers, text
from bailscope.report.analysis import Analysis, analyze
from bailscope.report.record import Record

if TYPE_CHECKING:
    from bailscope.directions import Direction

Summary = TypeVar("Summary", bound=summaries.Summary)


@dataclass(frozen=True)
class Finished(Generic[Summary]):
    """Printing one gives its answer, its main tables and its notes."""

    folder: store.PathLike

    _kind: ClassVar[str]

    @cached_property
    def summary(self) -> Summary:
        if (summary := runs.read_summary(self.folder))["kind"] != self._kind:
            raise BailscopeError(
                f"{self.folder} holds a run of `bailscope {summary['kind']}`, not of "
                f"`bailscope {self._kind}`."
            )
        return cast(Summary, summary)

    @property
    def trials(self) -> pd.DataFrame:
        return store.read_table(Path(self.folder, runs.TRIALS))

    @property
    def report(self) -> Path:
        return Path(self.folder, runs.REPORT)

    def __str__(self) -> str:
        answer, shown = self._shown()
        return "\n\n".join(
            filter(None, [text.paragraphs(*answer), str(shown), f"Report: {self.report}"])
        )

    def _repr_html_(self) -> str:
        answer, shown = self._shown()
        return display.html(("The answer", answer)) + shown._repr_html_()

    def _shown(self) -> tuple[list[str], Analysis]:
        tables = {title: rows for title, rows in self._tables().items() if len(rows)}
        shown = Analysis(tables, {title: title for title in tables}, self.summary["notes"])
        return answers.of(self._record.summary), shown

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {}

    def _table(self, name: str) -> pd.DataFrame:
        return pd.DataFrame(self._record.summary[name])

    @cached_property
    def _record(self) -> Record:
        _ = self.summary  # It checks the kind of run.
        return Record.read(self.folder)


class WithAnalysis(Finished[Summary]):
    @property
    def analysis(self) -> Analysis:
        found = analyze(self.folder)
        return replace(found, notes=[*self.summary["notes"], *found.notes])


class WithDirections(Finished[Summary]):
    @property
    def directions(self) -> "dict[str, Direction]":
        """Each behaviour's direction at one layer."""
        return self._loaded(bailscope.directions.load, runs.direction_path)

    @property
    def layers(self) -> "dict[str, list[Direction]]":
        """Each behaviour's directions at every layer, for `steering.Interchange`."""
        return self._loaded(bailscope.directions.load_layers, runs.layers_path)

    def _loaded(self, load: Callable[[Path], Any], path: Callable[..., Path]) -> dict[str, Any]:
        names = (each["name"] for each in cast(Any, self.summary)["directions"])
        return {name: load(path(self.folder, name)) for name in names}
