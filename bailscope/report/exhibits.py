"""The figures and tables of one page. Each is shown there, and kept as files for a paper."""

import base64
import re
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from bailscope.data.spreadsheets import as_csv
from bailscope.report import latex, text
from bailscope.report.tables import Records

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ROWS, _MOST_NAMING = 2000, 6
_TYPES = {"csv": "text/csv", "tex": "text/x-tex", "pdf": "application/pdf", "png": "image/png"}


class Shown(NamedTuple):
    """`omitted` counts the rows that only the CSV file has. The first few columns are the
    `naming` ones, which together tell a row from the others. `keys` are the rows' index."""

    name: str
    header: list[str]
    rows: list[list[str]]
    numeric: list[bool]
    omitted: int
    naming: int
    keys: list[str]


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
        first = text.muted(table.head(_MOST_ROWS)).itertuples(index=False)
        rows = [list(map(text.cell, header, row)) for row in first]
        # The byte-order mark is what tells Excel that a CSV file is UTF-8.
        self.files[f"{name}.csv"] = as_csv(numbers).encode("utf-8-sig")
        counts = range(1, min(_MOST_NAMING, len(header) - 1) + 1)
        unique = (n for n in counts if len({tuple(row[:n]) for row in rows}) == len(rows))
        naming = next(unique, 1)
        self.files[f"{name}.tex"] = latex.tabular(header, rows, numeric, naming).encode()
        return Shown(name, header, rows, numeric, len(table) - len(rows), naming, [*table.index])

    def address(self, file: str) -> str:
        """A data URL, so that a page which is sent alone still has its downloads."""
        return _data_url(_TYPES[file.rpartition(".")[2]], self.files[file])

    def figure(self, name: str, figure: "Figure") -> str:
        """Its picture as a data URL."""
        from bailscope.report.figures import drawing  # matplotlib takes a while to import.

        svg = drawing.for_a_browser(figure)
        self.files |= drawing.files(name, figure)
        return _data_url("image/svg+xml", svg) if svg else self.address(f"{name}.png")


def _data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
