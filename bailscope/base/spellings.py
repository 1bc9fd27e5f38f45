"""Values that people and programs write in several ways."""

import re
from typing import Any
from unicodedata import normalize

import pandas as pd

_TRUE, _FALSE = r"true|t|yes|y|1(?:[.,]0+)?", r"false|f|no|n|0(?:[.,]0+)?"
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))\.0")
# What pandas, NumPy and a spreadsheet write for no value. `NA` and `null` can be real names.
_NO_VALUE = ("", "nan", "<na>", "#n/a")


def truth(value: Any) -> bool | None:
    """None for anything that is neither."""
    text = str(value).strip().lower()
    return True if re.fullmatch(_TRUE, text) else False if re.fullmatch(_FALSE, text) else None


def plain_number(text: str) -> str:
    """A column of whole numbers is written as 1.0 as soon as one of them is missing."""
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def cluster_name(value: Any) -> str:
    """Empty if it is missing."""
    if pd.api.types.is_scalar(value) and pd.isna(value):
        return ""
    text = normalize("NFC", str(value).strip())
    return "" if text.lower() in _NO_VALUE else plain_number(text)
