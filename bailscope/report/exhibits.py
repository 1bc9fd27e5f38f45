"""The figures and tables of one page. Each is shown there, and kept as files for a paper."""

import base64
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from bailscope.data.spreadsheets import as_csv
from bailscope.report import latex
from bailscope.report.tables import Records
from bailscope.tabulation import text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS = 2000


class Shown(NamedTuple):
    """`omitted` counts the rows that only the CSV file has."""

    name: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    omitted: int


@dataclass
class Exhibits:
    files: dict[str, bytes] = field(default_factory=dict)

    def table(
        self,
        name: str,
        table: pd.DataFrame | Records,
        numbers: pd.DataFrame | Records | None = None,
    ) -> Shown:
        """The LaTeX has the table as shown, and the CSV the `numbers` behind it, unrounded."""
        name, table = re.sub(r"[^\w-]", "_", name), pd.DataFrame(table)
        numbers = table if numbers is None else pd.DataFrame(numbers)
        if "note" in table and not table["note"].fillna("").any():
            table = table.drop(columns="note")
        header, numeric = list(map(str, table)), [kind.kind in "iuf" for kind in table.dtypes]
        first = table.head(_MOST_ROWS).itertuples(index=False)
        rows = [list(map(text.cell, header, row)) for row in first]
        # The byte-order mark is what tells Excel that a CSV file is UTF-8.
        self.files[f"{name}.csv"] = as_csv(numbers).encode("utf-8-sig")
        self.files[f"{name}.tex"] = latex.tabular(header, rows, numeric).encode()
        return Shown(name, header, rows, numeric, len(table) - len(rows))

    def figure(self, name: str, figure: "Figure") -> str:
        """Its PNG as a data URL."""
        from bailscope.tabulation import drawing  # matplotlib takes a while to import.

        self.files |= drawing.files(name, figure)
        return f"data:image/png;base64,{base64.b64encode(self.files[f'{name}.png']).decode()}"
