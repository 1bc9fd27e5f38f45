"""What all figures share: a colour-blind safe style at a page's width, and their files."""

import io
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

# Okabe and Ito's palette. Every figure also tells its series apart by marker, line or place.
BLUE, ORANGE, GREEN, PINK, YELLOW, SKY = (
    *("#0072B2", "#D55E00", "#009E73"),
    *("#CC79A7", "#E69F00", "#56B4E9"),
)
GREY, BAND = "#777777", "#d9d9d9"

_WIDTH_INCHES, _DPI = 7.0, 200
_LONGEST_LABEL = 44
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
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def files(name: str, figure: Figure) -> dict[str, bytes]:
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI)
    figure.set_layout_engine("none")  # It is laid out now, and that takes longer than drawing.
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    return {f"{name}.png": png.getvalue(), f"{name}.pdf": pdf.getvalue()}


def grid(rows: int, columns: int, height: float, **sharing: Any) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(_WIDTH_INCHES, height), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def with_legend(figure: Figure, columns: int = 4) -> Figure:
    drawn = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in figure.axes)
    handles = {label: handle for pairs in drawn for handle, label in pairs}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=columns)
    return figure


def intervals(panels: Mapping[tuple[str, str], pd.DataFrame]) -> Figure:
    """A panel for each title and axis label, with a line for each `label` of its rows.

    Rows have an `estimate`, `low` and `high`. Those that are a `control` are bare grey marks.
    """
    labels = list(dict.fromkeys(label for rows in panels.values() for label in rows["label"]))
    across = min(len(panels), 3)
    down = -(-len(panels) // across)
    figure, axes = grid(down, across, down * (0.9 + 0.2 * len(labels)), sharey=True)
    for panel, ((title, measure), rows) in zip(axes.flat, panels.items(), strict=False):
        _intervals(panel, rows.assign(place=rows["label"].map(labels.index)))
        panel.set(title=shortened(title), xlabel=measure)
    for spare in axes.flat[len(panels) :]:
        spare.remove()
    axes[0, 0].set_yticks(range(len(labels)), map(shortened, labels))
    axes[0, 0].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def shortened(text: object) -> str:
    words = " ".join(str(text).split())
    return words if len(words) <= _LONGEST_LABEL else f"{words[: _LONGEST_LABEL - 1]}…"


def _intervals(panel: Axes, rows: pd.DataFrame) -> None:
    rows = rows.astype(dict.fromkeys(("estimate", "low", "high"), float))
    is_control = rows.get("control", pd.Series(False, rows.index))
    controls, fitted = rows[is_control], rows[~is_control]
    panel.axvline(0, color="black", linewidth=0.6)
    panel.plot(controls["estimate"], controls["place"], "|", color=GREY, markersize=8)
    panel.hlines(fitted["place"], fitted["low"], fitted["high"], color=BLUE)
    panel.plot(fitted["estimate"], fitted["place"], "o", color=BLUE)
    panel.locator_params("x", nbins=4)
    panel.grid(axis="y", color="#eeeeee")
