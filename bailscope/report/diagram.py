"""The paths from the causes, through each direction and the reply, to each behaviour."""

import textwrap
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bailscope import numerals
from bailscope.report.lead import possible, spoken, way
from bailscope.report.tables import Records
from bailscope.tabulation.drawing import BLUE, GREY, ORANGE, grid

_CAUSES, _WAYS, _BEHAVIOURS = 0.93, 0.64, 0.07
_MOST_CAUSES = 4

Point = tuple[float, float]


def paths(records: Records) -> Figure:
    """An arrow is solid where its share's interval excludes zero, and as wide as the share."""
    numbers = "share", "low", "high", "response"
    table = pd.DataFrame(possible(records)).astype(dict.fromkeys(numbers, float))
    overall, tagged = table[table["cause"] == "any"], table[table["cause"] != "any"]
    tagged = tagged[tagged["low"] > 0]
    strongest = tagged.groupby("cause")["response"].max().nlargest(_MOST_CAUSES).index
    tagged = tagged[tagged["cause"].isin(strongest)] if len(tagged) else overall
    pair = list(overall["behaviour"].unique())
    colours = dict(zip(pair, (BLUE, ORANGE), strict=False))
    figure, ((panel,),) = grid(1, 1, height=4.2, width=5.4)
    panel.set(xlim=(0, 1), ylim=(0, 1))
    panel.set_axis_off()
    order = sorted(overall["through"].unique(), key=lambda each: each != "reply")
    causes = _row(tagged["cause"].unique(), _CAUSES)
    ways, ends = _row(order, _WAYS), _row(pair, _BEHAVIOURS, margin=0.27)
    for cause, place in causes.items():
        _box(panel, place, "the prompts" if cause == "any" else f"tag “{cause}”", GREY)
    for through, place in ways.items():
        _box(panel, place, way(through), colours.get(through, GREY))
    for name, place in ends.items():
        _box(panel, place, spoken(name), colours[name], weight="bold")
    for (cause, through), _ in tagged[tagged["low"] > 0].groupby(["cause", "through"]):
        _arrow(panel, causes[cause], ways[through], color=GREY)
    for each in overall.dropna(subset="share").itertuples():
        start, end, colour = ways[each.through], ends[each.behaviour], colours[each.behaviour]
        width = 0.8 + 4 * float(np.clip(each.share, 0, 1))
        style = "-" if each.low > 0 or each.high < 0 else ":"
        _arrow(panel, start, end, color=colour, linewidth=width, linestyle=style)
        along = 0.22 if abs(start[0] - end[0]) > 0.3 else 0.45
        label = numerals.estimate(each.share, each.low, each.high).replace(" (", "\n(")
        backing = {"facecolor": "white", "edgecolor": "none", "pad": 1.5}
        x, y = np.add(start, along * np.subtract(end, start))
        panel.text(x, y, label, color=colour, ha="center", va="center", size=8, bbox=backing)
    return figure


def _row(names: Iterable[str], height: float, margin: float = 0.14) -> dict[str, Point]:
    listed = list(names)
    across = np.linspace(margin, 1 - margin, len(listed)) if len(listed) > 1 else [0.5]
    return {name: (float(x), height) for name, x in zip(listed, across, strict=False)}


def _box(panel: Axes, place: Point, words: str, colour: str, **font: Any) -> None:
    frame = {"boxstyle": "round,pad=0.4", "facecolor": "white", "edgecolor": colour}
    words = textwrap.fill(words, 16, max_lines=2)
    panel.text(*place, words, ha="center", va="center", size=9.5, bbox=frame, **font)


def _arrow(panel: Axes, start: Point, end: Point, **style: Any) -> None:
    shape = {"arrowstyle": "-|>", "shrinkA": 0, "shrinkB": 0, **style}
    arrow = panel.annotate(
        "",
        (end[0] + (start[0] - end[0]) / 12, end[1] + 0.055),
        (start[0], start[1] - 0.045),
        arrowprops=shape,
    )
    arrow.set_zorder(1)
