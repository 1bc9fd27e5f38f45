"""A study's shares, probes and cosines."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bailscope.evals.tabulation import drawing
from bailscope.evals.tabulation.drawing import (
    BLUE,
    GREY,
    ORANGE,
    cosine_by_layer,
    grid,
    with_legend,
)
from bailscope.report.tables import RESTORED, SHARE, Records, spoken, way, with_shares

# A wide interval would otherwise squeeze all the others.
_WIDEST = -0.6, 1.6


def shares(records: Records, by: str = "through") -> Figure:
    """A panel for each behaviour and cause, and a line for each value of `by`."""
    table = pd.DataFrame(with_shares(records))
    table["label"] = table["through"].map(way) if by == "through" else table[by]
    labels, groups = (
        pd.Index(table["label"].unique()),
        table.groupby(["behaviour", "cause"], sort=False),
    )
    figure, panels = drawing.panels(
        len(groups), 3, 1.1 + 0.33 * len(labels), sharex=True, sharey=True
    )
    marks: Any = (
        (SHARE, "placebo", -0.14, {"color": BLUE, "marker": "o", "label": "goes when taken out"}),
        (
            RESTORED,
            "placebo_restored",
            0.14,
            {"color": ORANGE, "marker": "s", "label": "appears when put in"},
        ),
    )
    for panel, ((name, cause), rows) in zip(panels, groups, strict=True):
        for keys, placebo, offset, style in marks:
            places = labels.get_indexer(rows["label"]) + offset
            value, low, high, beside = (rows[k].astype(float) for k in (*keys, placebo))
            panel.hlines(places, low, high, color=style["color"])
            panel.plot(value, places, linestyle="", **style)
            panel.plot(beside, places, "x", color=GREY, label="placebo")
        for level in 0, 1:
            panel.axvline(level, color=GREY, linewidth=0.6, zorder=0)
        panel.set(title=f"{spoken(name)}, by {cause}", xlabel="share of the response")
        panel.tick_params(labelbottom=True)
    values = table[["share", "restored"]].astype(float)
    least, most = min(_WIDEST[0], values.min(axis=None)), max(_WIDEST[1], values.max(axis=None))
    panels[0].set_xlim(*np.clip(panels[0].get_xlim(), least - 0.05, most + 0.05))
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.5, -0.5)
    return with_legend(figure)


def probes(records: Records) -> Figure:
    table = pd.DataFrame({"behaviour": "Probes", "site": "", **each} for each in records)
    groups = table.astype({"shuffled_auc": float}).groupby("behaviour", sort=False)
    figure, (panels,) = grid(1, len(groups), height=3.0, sharey=True)
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        for (site, kind), curve in rows.groupby(["site", "kind"]):
            colour, moment = (BLUE, "after") if site == "question" else (ORANGE, "before")
            line = ("." if site == "question" else "") + ("-" if kind == "logistic" else "--")
            label = kind.replace("_", "-") + f", {moment} the question" * bool(site)
            panel.plot(curve["layer"], curve["auc"], line, color=colour, label=label)
        shuffled = rows.groupby("layer")["shuffled_auc"].mean()
        panel.plot(shuffled, color=GREY, linewidth=0.8, label="shuffled labels")
        for baseline, line in (("words", "-."), ("length", ":")):
            for level in rows.get(f"{baseline}_auc", ())[:1]:
                label = f"{baseline} alone"
                panel.axhline(level, color="black", linewidth=0.8, linestyle=line, label=label)
        title = f"{behaviour} ({rows['pairs'].iloc[0]:,} pairs)"
        panel.set(title=title, xlabel="layer", ylim=(-0.02, 1.02))
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("held-out AUC")
    return with_legend(figure, columns=3)


def transfer(records: Records) -> Figure:
    groups = pd.DataFrame(records).groupby("source", sort=False)
    figure, (panels,) = grid(1, len(groups), height=3.0, sharey=True)
    styles = dict(zip(groups.groups, cycle([(BLUE, "-"), (ORANGE, "--"), (GREY, "-.")])))
    for panel, (source, rows) in zip(panels, groups, strict=True):
        for target, curve in rows.groupby("target"):
            colour, line = styles.get(target, (GREY, ":"))
            panel.plot(curve["layer"], curve["auc"], line, color=colour, label=f"at {target}")
        panel.set(title=f"{source}'s probe", xlabel="layer", ylim=(-0.02, 1.02))
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("held-out AUC")
    return with_legend(figure)


def cosines(records: Records) -> Figure:
    groups = pd.DataFrame(records).groupby("site", sort=False)
    figure, (panels,) = grid(1, len(groups), height=2.7, sharey=True)
    for panel, (site, rows) in zip(panels, groups, strict=True):
        title = "After the question" if site == "question" else "Before the question"
        cosine_by_layer(panel, rows, title)
    return with_legend(figure)
