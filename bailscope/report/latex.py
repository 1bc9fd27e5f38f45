"""A table as LaTeX, in which a user's text stays text."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

from pylatexenc.latexencode import UnicodeToLatexEncoder

from bailscope.base import store
from bailscope.report.text import spelled

# In points, for Computer Modern at 8 points. The page is 6.5 inches, less room for an indent.
_PAGE, _GAP, _WIDEST_UNBROKEN = 448.0, 6.0, 125.0
# Of 10 points each. They leave room for a caption on a page of 9 inches.
_MOST_LINES = 52
_WIDTHS = {
    **dict.fromkeys(" .,:;'il()[]-jtf", 3.4),
    **dict.fromkeys("0123456789", 4.3),
    **dict.fromkeys("mw%+=<>&@#", 7.2),
    **dict.fromkeys("MW", 8.8),
}
_BREAKS = re.compile(r"(?<=[_/@ ])")


def _named_if_a_symbol(character: str) -> str:
    """pdfLaTeX stops at an emoji, and the default wording's labels are emoji."""
    is_symbol = unicodedata.category(character) == "So"
    return f"{{{spelled(character)}}}" if is_symbol else character


_ENCODER = UnicodeToLatexEncoder(
    replacement_latex_protection="braces-all",
    unknown_char_policy=_named_if_a_symbol,
    unknown_char_warning=False,
)


def tabular(
    header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Sequence[bool], naming: int = 1
) -> str:
    """It needs the booktabs package, and fits 6.5 inches. Cells wrap where they must. If that is
    not enough, the columns go into several parts, which each repeat the first `naming` ones.
    A part that is too long is divided too, and a page can break between any two."""
    columns = [
        _Column(each, is_number)
        for each, is_number in zip(zip(header, *rows, strict=True), numeric, strict=True)
    ]
    while naming > 1 and sum(each.least for each in columns[:naming]) > _PAGE * 2 / 3:
        naming -= 1
    parts = [columns[:naming]]
    for column in columns[naming:]:
        if sum(each.least for each in (*parts[-1], column)) > _PAGE:
            parts.append(columns[:naming])
        parts[-1].append(column)
    lines = [
        f"% bailscope, format version {store.FORMAT_VERSION}. It needs \\usepackage{{booktabs}}.",
        rf"{{\fontsize{{8}}{{10}}\selectfont\setlength{{\tabcolsep}}{{{_GAP / 2:g}pt}}%",
        "\\par\\medskip\n".join(page for each in parts for page in _pages(each)) + r"\par}",
    ]
    return "\n".join(lines) + "\n"


@dataclass(frozen=True)
class _Column:
    """Widths are in points, with the gap to the next column, and are on the safe side."""

    cells: Sequence[str]
    is_number: bool

    @cached_property
    def natural(self) -> float:
        return _GAP + max(_width(line) for cell in self.cells for line in cell.split("\n"))

    @cached_property
    def least(self) -> float:
        """A heading may wrap at any word, but a short cell, such as an interval, stays whole."""
        heading, *body = self.cells
        lines = [line for cell in body for line in cell.split("\n")]
        widest = max(map(_width, [*_BREAKS.split(heading), *lines, "0"]))
        return _GAP + min(widest, _WIDEST_UNBROKEN)


def _pages(columns: Sequence[_Column]) -> list[str]:
    spare, wanted = _PAGE - sum(e.least for e in columns), sum(e.natural - e.least for e in columns)
    given = min(1.0, spare / wanted) if wanted > 0 else 0.0
    widths = [each.least + given * (each.natural - each.least) - _GAP for each in columns]
    sides = [r"\raggedleft " if each.is_number else r"\raggedright " for each in columns]
    header, *rows = (
        " & ".join(side + _cell(cell) for side, cell in zip(sides, row, strict=True))
        + r" \tabularnewline"
        for row in zip(*(each.cells for each in columns), strict=True)
    )
    layout = "".join(f"p{{{width:.1f}pt}}" for width in widths)
    opening = rf"\noindent\begin{{tabular}}{{{layout}}}", r"\toprule", header, r"\midrule"
    cells = zip(*(each.cells[1:] for each in columns), strict=True)
    heights = [max(map(_lines_in, row, widths)) for row in cells]
    pages, filled = [list[str]()], 0
    for row, height in zip(rows, heights, strict=True):
        if (filled := filled + height) > _MOST_LINES and pages[-1]:
            pages, filled = [*pages, []], height
        pages[-1].append(row)
    return ["\n".join([*opening, *page, r"\bottomrule", r"\end{tabular}"]) for page in pages]


def _lines_in(cell: str, width: float) -> int:
    """On the safe side, as a line that wraps is seldom full."""
    return sum(
        1 + int(_width(e) > width + 1) * int(1.3 * _width(e) / width) for e in cell.split("\n")
    )


def _width(text: str) -> float:
    plain = "".join(map(_named_if_a_symbol, text))
    return sum(
        _WIDTHS.get(each, 6.8 if each.isupper() else 4.8 if each.isascii() else 8.6)
        for each in plain
    )


@lru_cache(maxsize=4096)
def _cell(text: str) -> str:
    lines = ("".join(e if e.isprintable() else " " for e in line) for line in text.split("\n"))
    return r"\newline ".join("{}" + " ".join(map(_word, line.split())) for line in lines)


def _word(word: str) -> str:
    """A line may break after an underscore and the like, and anywhere in a very long word."""
    pieces = word if _width(word) > _WIDEST_UNBROKEN else _BREAKS.split(word)
    return r"\allowbreak{}".join(map(_ENCODER.unicode_to_latex, filter(None, pieces)))
