"""Read a tidy table's columns as outcomes and labels, or name the row that is neither."""

import math
from collections import Counter
from collections.abc import Collection, Sequence
from unicodedata import normalize

import numpy as np
import pandas as pd

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.spellings import plain_number

Names = str | Sequence[str]

_WORDS = dict.fromkeys(("yes", "y", "true", "t"), 1.0) | dict.fromkeys(
    ("no", "n", "false", "f"), 0.0
)


def as_names(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def column(table: pd.DataFrame, name: str) -> pd.Series:
    if name not in table:
        found = ", ".join(map(str, table.columns))
        advice = option_names.suggestion(name, table.columns)
        raise BailscopeError(f"There is no column {name}; the columns are {found}.{advice}")
    return table[name]


def outcomes(table: pd.DataFrame, name: str, missing: Collection[str] = ()) -> pd.Series:
    """1.0 or 0.0 from 0/1, yes/no or true/false in any case; NaN for blanks and `missing`."""
    values = column(table, name)
    codes, written = _distinct(values)
    meanings = _WORDS | {word.strip().lower(): math.nan for word in ("", *missing)}
    numbers = [meanings.get(text.lower(), _number(text)) for text in written]
    for code, number in enumerate(numbers):
        if number not in (0, 1) and not math.isnan(number):
            raise BailscopeError(
                f"Row {values.index[np.argmax(codes == code)]}: {name} is {written[code][:60]!r}, "
                "not 0/1, yes/no, true/false or a blank."
            )
    return pd.Series(np.array([*numbers, math.nan])[codes], values.index)


def labels(table: pd.DataFrame, name: str) -> pd.Series:
    """Categories of text, in a categorical's own order or else sorted, whatever the row order."""
    values = column(table, name)
    codes, written = _distinct(values)
    plain = list(map(plain_number, written))
    twins = Counter(dict(zip(written, plain, strict=True)).values())  # Such as 1 and 1.0.
    written = [one if twins[one] > 1 else text for text, one in zip(written, plain, strict=True)]
    if (blank := np.array([*(not text for text in written), True])[codes]).any():
        raise BailscopeError(f"Row {values.index[blank.argmax()]}: {name} is blank.")
    levels = pd.Index(written, dtype=object).unique()
    if not isinstance(values.dtype, pd.CategoricalDtype):
        levels = pd.Index(sorted(levels, key=lambda text: (_number(text), text)), dtype=object)
    categories = pd.Categorical.from_codes(levels.get_indexer(written)[codes], levels)
    return pd.Series(categories, values.index)


def answered(table: pd.DataFrame, outcome: str, *groups: str) -> pd.DataFrame:
    """The rows that have an outcome, with it as a number and `groups` as categories."""
    if outcome in groups:
        raise BailscopeError(f"{outcome} cannot be the outcome and also group the rows.")
    read = {outcome: outcomes(table, outcome), **{name: labels(table, name) for name in groups}}
    return pd.DataFrame({name: each.array for name, each in read.items()}).dropna(subset=outcome)


def level_named(levels: Sequence[str], name: object) -> str:
    if str(name) not in levels:
        raise BailscopeError(f"There is no level {name}; the levels are {', '.join(levels)}.")
    return str(name)


def _distinct(values: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Each row's code, −1 if it is null, and the text of each code. A million rows hold few."""
    if values.dtype == object:
        values = values.astype("string")
    codes, distinct = pd.factorize(values, sort=isinstance(values.dtype, pd.CategoricalDtype))
    return codes, [normalize("NFC", str(value)).strip() for value in distinct]


def _number(text: str) -> float:
    """Infinite for text that is no number."""
    try:
        return math.inf if math.isnan(number := float(text)) else number
    except ValueError:
        return math.inf
