"""What all figures share: a colour-blind safe style at a page's width, and their files."""

import io
import textwrap
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import font_manager, rc_context, style
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.text import Text

from bailscope.report.text import DAMAGED, is_damaged, spelled

# Okabe and Ito's palette. Every figure also tells its series apart by marker, line or place.
BLUE, ORANGE, GREEN, PINK, YELLOW, SKY = (
    *("#0072B2", "#D55E00", "#009E73"),
    *("#CC79A7", "#E69F00", "#56B4E9"),
)
GREY, BAND = "#777777", "#d9d9d9"

_WIDTH_INCHES, _DPI = 7.0, 200
_LONGEST_LINE = 38
_STYLE = {
    "font.size": 8.5,
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "lines.markersize": 4,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # Publishers refuse the default, Type 3.
    "text.parse_math": False,  # A user's dollar signs stay text.
}


@contextmanager
def styled() -> Iterator[None]:
    """Draw and save within this, whatever a user's own settings are."""
    with style.context(["default", _STYLE]):
        yield


def files(name: str, figure: Figure) -> dict[str, bytes]:
    _find_fonts(figure)
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI)
    figure.set_layout_engine("none")  # It is laid out now, and that takes longer than drawing.
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {f"{name}.png": png.getvalue(), f"{name}.pdf": pdf.getvalue()}


def for_a_browser(figure: Figure) -> bytes | None:
    """As SVG, if it has characters that the usual font lacks. A browser has fonts for more scripts
    than this machine may, and sets the text itself."""
    if not _unusual(figure):
        return None
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(svg := io.BytesIO(), format="svg", metadata={"Date": None})
    return svg.getvalue()


def grid(
    rows: int, columns: int, height: float, width: float = _WIDTH_INCHES, **sharing: Any
) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(width, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def panels(
    count: int, most_across: int, height: float, **sharing: Any
) -> tuple[Figure, list[Axes]]:
    """`height` is that of each."""
    across = min(count, most_across)
    figure, axes = grid(down := -(-count // across), across, down * height, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def with_legend(figure: Figure, columns: int = 4) -> Figure:
    drawn = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in figure.axes)
    handles = {label: handle for pairs in drawn for handle, label in pairs}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return figure


def intervals(tables: Mapping[tuple[str, str], pd.DataFrame]) -> Figure:
    """A panel for each title and axis label, with a line for each `label` of its rows.

    Rows have an `estimate`, `low` and `high`. Those that are a `control` are bare grey marks.
    """
    labels = list(dict.fromkeys(label for rows in tables.values() for label in rows["label"]))
    shown = list(map(wrapped, labels))
    lines = np.array([each.count("\n") + 1.4 for each in shown])
    places = dict(zip(labels, lines.cumsum() - lines / 2, strict=True))
    figure, axes = panels(len(tables), 3, 0.9 + lines.sum() / 7, sharey=True)
    for panel, ((title, measure), rows) in zip(axes, tables.items(), strict=True):
        _intervals(panel, rows.assign(place=rows["label"].map(places)))
        panel.set(title=wrapped(title), xlabel=measure)
    axes[0].set_yticks(list(places.values()), shown)
    axes[0].set_ylim(lines.sum(), 0)
    return figure


def curves(tables: Mapping[tuple[str, str, str], pd.DataFrame]) -> Figure:
    """A panel for each title and pair of axis labels, with a curve over `x` for each `label`.
    The rows are otherwise as for `intervals`."""
    figure, axes = panels(len(tables), 2, 2.5)
    fitted = (label for rows in tables.values() for label in rows.loc[~rows["control"], "label"])
    marks = zip(cycle((BLUE, ORANGE, GREEN, PINK, YELLOW, SKY, "black")), cycle("os^Dv"))
    styles = dict(zip(dict.fromkeys(fitted), marks, strict=False))
    for panel, ((title, across, up), table) in zip(axes, tables.items(), strict=True):
        table = table.astype(dict.fromkeys(("estimate", "low", "high"), float)).sort_values("x")
        for label, rows in table.groupby("label", sort=False):
            line = rows["x"], rows["estimate"]
            if label not in styles:
                panel.plot(*line, ".-", color=GREY, linewidth=0.6, label="random directions")
                continue
            if len(broken := rows[is_damaged(rows)]):
                panel.plot(broken["x"], broken["estimate"], "x", color=GREY, label=DAMAGED)
            colour, marker = styles[label]
            rows = rows.assign(**rows[["estimate", "low", "high"]].mask(is_damaged(rows), axis=0))
            line = rows["x"], rows["estimate"]
            panel.vlines(rows["x"], rows["low"], rows["high"], color=colour, linewidth=0.8)
            panel.plot(*line, f"{marker}-", color=colour, label=wrapped(label), zorder=3)
        panel.set(title=wrapped(title), xlabel=across, ylabel=up)
        panel.locator_params("x", integer=across == "turn")
    return with_legend(figure)


def wrapped(text: object) -> str:
    """Chinese, Japanese and Korean characters are about twice as wide."""
    words = " ".join(str(text).split())
    is_wide = any(unicodedata.east_asian_width(each) in "WF" for each in words)
    return textwrap.fill(words, _LONGEST_LINE // (1 + is_wide), max_lines=8, placeholder="…")


def _unusual(figure: Figure) -> dict[Text, set[int]]:
    """The texts with characters that the usual font lacks, and those characters."""
    usual = _characters(font_manager.findfont("DejaVu Sans")) | {ord("\n")}
    lacking = {each: set(map(ord, each.get_text())) - usual for each in figure.findobj(Text)}
    return {each: own for each, own in lacking.items() if own}


def _find_fonts(figure: Figure) -> None:
    """A character that no font here has is spelled out, as it would be drawn as a box."""
    installed = [e for e in font_manager.fontManager.ttflist if "Last Resort" not in e.name]
    names: dict[int, str] = {}
    for each, lacking in _unusual(figure).items():
        able = {font.name: font.fname for font in installed if lacking & _characters(font.fname)}
        each.set_fontfamily(["DejaVu Sans", *sorted(able)])
        missing = lacking.difference(*map(_characters, able.values()))
        names |= {code: spelled(chr(code)) for code in missing}
    for axis in figure.findobj(Axis) if names else ():
        labels = [each.get_text() for each in axis.get_ticklabels()]
        if labels != (written := [each.translate(names) for each in labels]):
            axis.set_ticks(axis.get_ticklocs(), list(map(wrapped, written)))
    for each in _unusual(figure):
        each.set_text(each.get_text().translate(names))


@cache
def _characters(font_file: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(font_file).get_charmap())


def _intervals(panel: Axes, rows: pd.DataFrame) -> None:
    rows = rows.astype(dict.fromkeys(("estimate", "low", "high"), float))
    is_control = rows.get("control", pd.Series(False, rows.index))
    broken = is_damaged(rows) & ~is_control
    controls, fitted = rows[is_control], rows[~is_control & ~broken]
    for place in rows.loc[broken, "place"]:
        across = panel.get_yaxis_transform()
        panel.text(0.01, place, DAMAGED, color=GREY, va="center", transform=across)
    panel.axvline(0, color="black", linewidth=0.6)
    panel.plot(controls["estimate"], controls["place"], "|", color=GREY, markersize=8)
    panel.hlines(fitted["place"], fitted["low"], fitted["high"], color=BLUE)
    panel.plot(fitted["estimate"], fitted["place"], "o", color=BLUE)
    panel.locator_params("x", nbins=4)
    panel.grid(axis="y", color="#eeeeee")
