"""A finished run as its folder holds it. No model is loaded."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import ClassVar, Generic, TypeVar, cast

import pandas as pd

from bailscope.base import runs, store, summaries
from bailscope.base.errors import BailscopeError
from bailscope.evals.tabulation import text
from bailscope.report.analysis import Analysis, analyze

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


def listed(title: str, lines: Sequence[str]) -> str:
    return "\n".join([f"{title}:", *(text.hanging("- ", each) for each in lines)]) if lines else ""
