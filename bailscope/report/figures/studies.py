"""A study's shares, probes and cosines."""

import textwrap
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from bailscope.report.figures import drawing
from bailscope.report.figures.drawing import BAND, BLUE, GREY, ORANGE, grid, with_legend, wrapped
from bailscope.report.lead import Lead
from bailscope.report.tables import RESTORED, SHARE, Records, spoken, way, with_shares

# A wide interval would otherwise squeeze all the others.
_WIDEST = -0.6, 1.6


def routes(lead: Lead) -> Figure:
    """Narrow enough for a phone, or for one column of a paper. An arrow's width is its share."""
    found, row = lead.routes, lead.headline
    back = "← " * bool(lead.back) + lead.back.replace(": ", ":\n")
    figure, ((panel,),) = grid(1, 1, 0.1 + 0.46 * (height := len(found) + 0.8 * bool(back)), 4.1)
    panel.set(xlim=(0, 1), ylim=(height, 0))
    panel.text(0.5, height, back.replace("`", ""), ha="center", va="bottom")
    panel.set_axis_off()
    ends = {0.0: lead.cause.replace("`", ""), 0.85: spoken(row["behaviour"])}
    for left, name in ends.items():
        panel.add_patch(Rectangle((left, 0), 0.15, len(found), color="#eaf4fb"))
        lines = textwrap.fill(name, 8, max_lines=6)
        panel.text(left + 0.075, len(found) / 2, lines, ha="center", va="center")
    for number, (name, share, size) in enumerate(found):
        is_main, level = name.startswith(lead.way(row["through"])), number + 0.5
        thick: Any = {"width": 0.3 + 6 * min(abs(size), 1), "headlength": 7, "linewidth": 0}
        thick |= {"headwidth": thick["width"] + 5, "color": BLUE if is_main else GREY}
        panel.annotate("", (0.85, level), (0.15, level), arrowprops=thick)
        for words, lift in (name, 8), (share, -9):
            style: Any = {"ha": "center", "va": "center", "weight": "bold" if is_main else "normal"}
            panel.annotate(words, (0.5, level), (0, lift), textcoords="offset points", **style)
    return figure


def shares(records: Records, by: str = "through") -> Figure:
    """A panel for each behaviour and cause, and a line for each value of `by`."""
    table = pd.DataFrame(with_shares(records))
    table["label"] = table["through"].map(way) if by == "through" else table[by]
    labels = pd.Index(table["label"].unique())
    groups = table.groupby(["behaviour", "cause"], sort=False)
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
            sound = rows[[*keys, placebo]].astype(float).mask(rows["damage"] != "", axis=0)
            value, low, high, beside = (sound[name] for name in sound)
            panel.hlines(places, low, high, color=style["color"])
            panel.plot(value, places, linestyle="", **style)
            panel.plot(beside, places, "x", color=GREY, label="placebo")
        for label in rows.loc[rows["damage"] != "", "label"]:
            panel.text(0.5, labels.get_loc(label), "damaged", color=GREY, ha="center", va="center")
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
        title = f"{behaviour} ({rows['pairs'].iloc[0]:,} comparisons)"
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
    table = pd.DataFrame(records)
    if "checkpoint" in table:
        titles = table["behaviour"] + ", in " + table["checkpoint"]
    else:
        titles = (
            table["site"].eq("question").map({True: "After", False: "Before"}) + " the question"
        )
        titles += ": " + table["pair"] if "pair" in table else ""
    groups = table.groupby(titles, sort=False)
    figure, panels = drawing.panels(len(groups), 2, 2.6, sharey=True)
    for panel, (title, rows) in zip(panels, groups, strict=True):
        layers = rows["layer"]
        panel.fill_between(layers, rows["null_low"], rows["null_high"], color=BAND, label="null")
        panel.plot(layers, rows["ceiling"], ":", color="black", label="ceiling")
        panel.plot(layers, rows["raw"], "--", color=ORANGE, label="on the same items")
        panel.plot(layers, rows["cosine"], ".-", color=BLUE, label="on disjoint clusters")
        panel.set(title=wrapped(title), xlabel="layer", ylabel="cosine", ylim=(-1.02, 1.02))
        panel.locator_params("x", integer=True)
    return with_legend(figure)
