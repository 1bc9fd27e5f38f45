"""A finished run as its folder holds it. No model is loaded."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

import pandas as pd

import bailscope
from bailscope.base import runs, store, summaries
from bailscope.base.errors import BailscopeError
from bailscope.evals.tabulation import text
from bailscope.report.analysis import Analysis, analyze

if TYPE_CHECKING:
    from bailscope.directions import Direction

Summary = TypeVar("Summary", bound=summaries.Summary)


@dataclass(frozen=True)
class Finished(Generic[Summary]):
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

    def _analysed(self) -> Analysis:
        found = analyze(self.folder)
        return replace(found, notes=[*self.summary["notes"], *found.notes])

    def _as_text(self, *parts: str) -> str:
        return "\n\n".join(filter(None, [*parts, f"Report: {self.report}"]))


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


def listed(title: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{title}:", *(text.hanging("- ", each) for each in lines)]) if lines else ""
