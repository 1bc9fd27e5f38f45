"""Write CSV files in which no text can run as a spreadsheet formula."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from bailscope.base import store

_FORMULA = re.compile(r"\s*[=+\-@]")
_NUMBER = re.compile(r"\s*[+-](?:\d+[.,]?\d*|[.,]\d+)(?:[eE][+-]?\d+)?%?\s*")


def write_csv(path: store.PathLike, table: pd.DataFrame) -> None:
    store.write_bytes(path, as_csv(table).encode(errors="backslashreplace"))


def as_csv(table: pd.DataFrame) -> str:
    """Text that starts with = + - or @ gains a leading apostrophe. Signed numbers do not."""
    cells = [[_cell(value) for value in row] for row in table.to_numpy(dtype=object)]
    inert = pd.DataFrame(cells, columns=[_cell(name) for name in table.columns], dtype=object)
    return inert.to_csv(index=False, lineterminator="\r\n")


def _cell(value: Any) -> Any:
    if isinstance(value, list | dict | np.ndarray):
        return json.dumps(value, ensure_ascii=False, default=_plain)
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return f"'{value}"
    return value


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
