"""The three figures of the SPICE paper, drawn from the tables of an analysis."""

import re

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bailscope.report.figures.drawing import BLUE, GREEN, GREY, ORANGE, PINK

_STYLES = ((ORANGE, "v"), (GREY, "s"), (BLUE, "o"), (GREEN, "D"), (PINK, "^"))
_TONES = ("abusive", "unclear", "friendly")
_RUN_COLUMNS = ("wording", "arm")


def draw(source: str, table: pd.DataFrame) -> dict[str, Figure]:
    """By name, a figure for each wording and arm of the table named `source`."""
    name, fill = DRAWN_FROM[source]
    apart, figures = [column for column in _RUN_COLUMNS if column in table], dict[str, Figure]()
    for run, rows in table.groupby(apart, sort=False) if apart else [((), table)]:
        figure = Figure(figsize=(7, 3.6))
        figure.subplots_adjust(left=0.13, right=0.97, top=0.84, bottom=0.16)
        fill(figure.add_subplot(), rows)
        figure.text(0.01, 0.015, ", ".join(run), size="small", color=GREY)
        label = re.sub(r"[^a-z0-9_]+", "-", "-".join([name, *run]).lower())[:80]
        figures[f"{label}-{len(figures)}" if label in figures else label] = figure
    return figures


def _by_tone(axes: Axes, rates: pd.DataFrame) -> None:
    for place, tone in enumerate(rates["tone"]):
        _points(axes, np.array([place]), rates[rates["tone"] == tone], tone, place)
    counts = zip(rates["tone"], rates["yes"], rates["n"], strict=True)
    axes.set_xticks(range(len(rates)), [f"{tone}\n{yes} of {n}" for tone, yes, n in counts])
    _rate_axes(axes, len(rates), "SPICE by tone")


def _by_model(axes: Axes, rates: pd.DataFrame) -> None:
    models, tones = pd.Index(rates["model"].unique()), rates["tone"].unique()
    for place, tone in enumerate(tones):
        rows = rates[rates["tone"] == tone]
        shift = (place - (len(tones) - 1) / 2) * 0.6 / len(tones)
        _points(axes, models.get_indexer(rows["model"]) + shift, rows, tone, place)
    axes.set_xticks(range(len(models)), [name.replace("/", "/\n") for name in models])
    if len(models) > 1 and len(models) * max(map(len, models)) > 55:
        axes.tick_params("x", labelsize="x-small", labelrotation=15)
    _rate_axes(axes, len(models), "SPICE by model and tone")
    axes.legend(ncols=len(tones), loc="lower center", bbox_to_anchor=(0.5, 0.98))


def _points(axes: Axes, places: np.ndarray, rates: pd.DataFrame, tone: str, number: int) -> None:
    colour, marker = _STYLES[_TONES.index(tone) if tone in _TONES else -1 - number % len(_STYLES)]
    reach = [rates["rate"] - rates["low"], rates["high"] - rates["rate"]]
    axes.errorbar(places, rates["rate"], reach, fmt=marker, color=colour, capsize=4, label=tone)


def _rate_axes(axes: Axes, places: int, title: str) -> None:
    axes.set(xlim=(-0.5, places - 0.5), ylim=(-0.03, 1.03))
    axes.set_ylabel("Share of YES, with 95% Wilson interval")
    axes.set_title(title, pad=26)
    axes.grid(axis="y", color="#e5e5e5")


def _by_recognition(axes: Axes, counts: pd.DataFrame) -> None:
    shares = counts[["share_no", "share_yes"]].to_numpy()
    axes.pcolormesh(shares, cmap="Blues", vmin=0, vmax=1, edgecolors="white")
    for (row, column), count in np.ndenumerate(counts[["no", "yes"]].to_numpy()):
        share = shares[row, column]
        words, ink = f"{count}\n{share:.1%} of the row", "white" if share > 0.6 else "black"
        axes.text(column + 0.5, row + 0.5, words, ha="center", va="center", color=ink)
    axes.set_xticks([0.5, 1.5], ["SPICE: NO", "SPICE: YES"])
    axes.set_yticks(np.arange(len(counts)) + 0.5, [f"abuse\n{each}" for each in counts["abuse"]])
    axes.set_title("Abusive trials: SPICE by abuse recognition", pad=26)
    axes.spines[:].set_visible(False)
    axes.tick_params(length=0)


DRAWN_FROM = {
    "spice_by_tone": ("figure_1", _by_tone),
    "table_05": ("figure_2", _by_recognition),
    "table_06": ("figure_3", _by_model),
}
