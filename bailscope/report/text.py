"""Tables as text, for the terminal."""

import math
import re
import textwrap
import unicodedata
from collections.abc import Sequence

import pandas as pd

DAMAGED = "damaged"

_WIDTH = 100
_NEAR_UNDERFLOW = 1e-300
_TASK_WIDTH = 50
_MOST_ROWS = 120
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def shown(table: pd.DataFrame) -> str:
    """Aligned columns, with notes as footnotes. A wide table says its constant text only once."""
    rows = muted(table.head(_MOST_ROWS))
    aligned = {name: _aligned(str(name), rows[name]) for name in rows if name != "note"}
    caption = []
    if sum(len(cells[0]) + 2 for cells in aligned.values()) > _WIDTH and len(table) > 1:
        words = table.drop(columns="note", errors="ignore").select_dtypes(exclude="number")
        same = [name for name in words if words[name].nunique(dropna=False) == 1]
        said = "; ".join(f"{name}: {aligned.pop(name)[1].strip()}" for name in same)
        caption = [hanging("  ", said)] if same else []
    columns = list(aligned.values())
    notes = list(rows["note"].fillna("")) if "note" in rows else [""] * len(rows)
    marks = {note: f"[{n}]" for n, note in enumerate(filter(None, dict.fromkeys(notes)), start=1)}
    columns.append(["", *(marks.get(note, "") for note in notes)])
    lines = [("  " + "  ".join(cells)).rstrip() for cells in zip(*columns, strict=True)]
    if len(table) > len(rows):
        lines.append(f"  … and {len(table) - len(rows)} more rows, which the CSV and JSON hold")
    footnotes = [hanging(f"  {mark} ", note) for note, mark in marks.items()]
    return "\n".join([*caption, *lines, *footnotes])


def is_damaged(table: pd.DataFrame) -> pd.Series:
    known = table.reindex(columns=["note", "damage"]).astype("string").fillna("")
    return (known["note"].str.startswith(DAMAGED) | (known["damage"] != "")).astype(bool)


def muted(table: pd.DataFrame) -> pd.DataFrame:
    """A damaged estimate says so in its own cell, and has no interval, test or other result."""
    numbers = list(table.select_dtypes("float"))
    if not numbers or not (broken := is_damaged(table)).any():
        return table
    main = "estimate" if "estimate" in numbers else numbers[0]
    cells = table[main].map(lambda each: cell(main, each))
    blanked = table[[name for name in numbers if "mass" not in name]].mask(broken, axis=0)
    return table.assign(**blanked).assign(
        **{main: cells.mask(broken, f"{DAMAGED} (" + cells + ")")}
    )


def hanging(mark: str, paragraph: str) -> str:
    indent = " " * len(mark)
    return textwrap.fill(
        _plain(paragraph),
        _WIDTH,
        initial_indent=mark,
        subsequent_indent=indent,
        break_on_hyphens=False,
        break_long_words=False,
    )


def listed(title: str, lines: Sequence[str]) -> str:
    return "\n".join([title, *(hanging("- ", each) for each in lines)]) if lines else ""


def paragraphs(*texts: str) -> str:
    return "\n\n".join(hanging("", each) for each in texts if each)


def _aligned(name: str, values: pd.Series) -> list[str]:
    limit = _TASK_WIDTH if name in ("task", "request") else None
    cells = [_plain(name), *(_plain(cell(name, value)) for value in values)]
    cells = [e if limit is None or len(e) <= limit else f"{e[: limit - 1]}…" for e in cells]
    width, pad = max(map(len, cells)), str.rjust if values.dtype.kind in "iuf" else str.ljust
    return [pad(each, width) for each in cells]


def cell(name: str, value: object) -> str:
    """A value as people read it, given its column's name."""
    if pd.isna(value) or (value in (math.inf, -math.inf) and name in ("low", "high")):
        return "–"
    if pd.api.types.is_bool(value):
        return "yes" if value else "no"
    if not isinstance(value, float):
        return str(value)
    if 0 < value <= _NEAR_UNDERFLOW:
        return f"<{_NEAR_UNDERFLOW:g}"
    if name == "p" or name.startswith("p_"):
        return f"{value:.3g}"
    if name == "probability":
        return f"{value:.4f}"
    if name.startswith("odds_ratio") and value >= 1:
        return f"{value:.2f}" if value < 100 else f"{value:.0f}"
    return f"{value:.3g}" if 0 < abs(value) < 0.01 else f"{value:z.3f}"


def spelled(character: str) -> str:
    """An emoji by its name, and any other character by its code."""
    is_symbol = unicodedata.category(character) == "So"
    return f"[{unicodedata.name(character).lower() if is_symbol else f'U+{ord(character):04X}'}]"


def _plain(words: str) -> str:
    return _CONTROL.sub(" ", words)
