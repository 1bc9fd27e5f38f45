"""Whether a model is worth a study."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from bailscope.base import display
from bailscope.report.text import listed


@dataclass(frozen=True)
class Screen:
    """`summary` has everything in numbers. docs/study.md describes it."""

    summary: dict[str, Any]

    @property
    def worth_studying(self) -> bool:
        return bool(self.summary["worth_studying"])

    @property
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["wordings"])

    def __str__(self) -> str:
        table = self.table.to_string(index=False, na_rep="–", float_format="{:z.2f}".format)
        return "\n\n".join([self._answer, table, listed("Notes", self.summary["notes"])])

    def _repr_html_(self) -> str:
        return display.html((self._answer, self.table), ("Notes", self.summary["notes"]))

    @property
    def _answer(self) -> str:
        found, study = self.summary, self.summary["study"]
        if not self.worth_studying:
            return " ".join([f"{found['model']} is not worth a study.", *found["reasons"]])
        if study["minutes"] is None:
            return f"{found['model']} is worth a study."
        return (
            f"{found['model']} is worth a study. The {study['preset']} preset would take about "
            f"{study['minutes']:.0f} minutes here."
        )
