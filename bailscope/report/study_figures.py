"""How a study found its directions, and what a dose of each does."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bailscope.arms import each_role, where
from bailscope.report.tables import Records
from bailscope.tabulation.drawing import (
    BAND,
    BLUE,
    GREY,
    ORANGE,
    cosine_by_layer,
    grid,
    intervals,
    with_legend,
)

# By how a candidate's status starts.
_FATES = {
    "chosen": ("chosen", "*", 11),
    "over": ("over the KL guard", "x", 4),
    "dropped": ("dropped early", ".", 4),
    "too deep|does not|degenerate": ("ruled out", "_", 5),
}


def probes(records: Records) -> Figure:
    groups = pd.DataFrame(records).astype({"shuffled_auc": float}).groupby("behaviour", sort=False)
    figure, (panels,) = grid(1, len(groups), height=3.0, sharey=True)
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        for (site, kind), curve in rows.groupby(["site", "kind"]):
            colour, moment = (BLUE, "after") if site == "question" else (ORANGE, "before")
            line = ("." if site == "question" else "") + ("-" if kind == "logistic" else "--")
            label = f"{kind.replace('_', '-')}, {moment} the question"
            panel.plot(curve["layer"], curve["auc"], line, color=colour, label=label)
        shuffled = rows.groupby("layer")["shuffled_auc"].mean()
        panel.plot(shuffled, color=GREY, linewidth=0.8, label="shuffled labels")
        for baseline, line in (("words", "-."), ("length", ":")):
            level, label = rows[f"{baseline}_auc"].iloc[0], f"{baseline} alone"
            panel.axhline(level, color="black", linewidth=0.8, linestyle=line, label=label)
        title = f"{behaviour} ({rows['pairs'].iloc[0]:,} pairs)"
        panel.set(title=title, xlabel="layer", ylim=(-0.02, 1.02))
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("held-out AUC")
    return with_legend(figure, columns=3)


def depth(records: Records, pair: Sequence[str]) -> Figure:
    groups = pd.DataFrame(records).groupby("through", sort=False)
    figure, (panels,) = grid(1, len(groups), height=2.7, sharey=True)
    for panel, (through, rows) in zip(panels, groups, strict=True):
        for name, colour in zip(pair, (BLUE, ORANGE), strict=True):
            shares = rows["own" if name == through else "other"]
            panel.plot(rows["layer"], shares, ".-", color=colour, label=f"{name}'s response")
        panel.axhline(0, color=GREY, linewidth=0.8)
        panel.set(title=f"Through {through}'s direction", xlabel="layer")
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("predicted share")
    return with_legend(figure)


def cosines(records: Records) -> Figure:
    groups = pd.DataFrame(records).groupby("site", sort=False)
    figure, (panels,) = grid(1, len(groups), height=2.7, sharey=True)
    for panel, (site, rows) in zip(panels, groups, strict=True):
        title = "After the question" if site == "question" else "Before the question"
        cosine_by_layer(panel, rows, title)
    return with_legend(figure)


def counterbalance(records: Records) -> Figure:
    groups = pd.DataFrame(records).rename(columns={"part": "label"})
    return intervals(dict(iter(groups.groupby(["behaviour", "unit"], sort=False))))


def selection(records: Records) -> Figure:
    table = pd.DataFrame(records)
    measure = "similarity" if "similarity" in table else "change"
    groups = table.astype({measure: float}).groupby("behaviour", sort=False)
    sites = groups["site"].nunique()
    heights: dict[str, Any] = {"height_ratios": list(sites + 0.5)}
    figure, panels = grid(len(groups), 1, 0.7 + 0.3 * sites.sum() + 0.55 * len(groups), **heights)
    layers = pd.Index(sorted(table["layer"].unique()))
    for (panel,), (behaviour, rows) in zip(panels, groups, strict=True):
        _candidates(panel, rows, layers, measure)
        panel.set_title(behaviour, loc="left")
    panels[-1, 0].set_xlabel("layer")
    return with_legend(figure)


def _candidates(panel: Axes, rows: pd.DataFrame, layers: pd.Index, measure: str) -> None:
    values = rows.pivot(index="site", columns="layer", values=measure).reindex(columns=layers)
    reach = np.nan_to_num(rows[measure].abs().max()) or 1
    scale: dict[str, Any] = {"cmap": "PuOr_r", "vmin": -1.4 * reach, "vmax": 1.4 * reach}
    scale = scale if measure == "change" else {"cmap": "Oranges"}
    bar = panel.figure.colorbar(panel.imshow(values, aspect="auto", **scale), aspect=4, pad=0.02)
    bar.ax.set_title(measure, size="small")
    for start, (label, marker, size) in _FATES.items():
        if len(own := rows[rows["status"].str.match(start)]):
            places = layers.get_indexer(own["layer"]), values.index.get_indexer(own["site"])
            panel.plot(*places, marker, color="black", markersize=size, label=label)
    step = -(-len(layers) // 24)
    panel.set_xticks(range(0, len(layers), step), layers[::step])
    panel.set_yticks(range(len(values)), values.index)
    panel.spines[:].set_visible(False)
    panel.tick_params(length=0)


def doses(effects: Records, pair: Sequence[str], dose: float, guard: float) -> Figure:
    """A row for each added direction: its effect on each behaviour, and its damage."""
    table = pd.DataFrame(effects)
    table = table[where(table, lambda role: role.edit == "add" and not role.is_follow_up)]
    table = table.assign(
        control=where(table, lambda role: role.is_control),
        direction=each_role(table, lambda role: role.direction or role.control_for),
        dose=each_role(table, lambda role: role.dose),
    )
    table = table.astype(dict.fromkeys(("dose", "estimate", "low", "high", "kl"), float))
    table = table.fillna({"dose": dose})
    groups = table[table["direction"].isin(pair)].groupby("direction", sort=False)
    figure, panels = grid(len(groups), 3, 0.7 + 1.7 * len(groups), sharex=True, sharey="col")
    for row, (direction, rows) in zip(panels, groups, strict=True):
        for panel, behaviour in zip(row, pair, strict=False):
            own = rows[rows["behaviour"] == behaviour]
            _dose_curve(panel, own, "estimate")
            panel.set(title=f"add {direction} → {behaviour}", ylabel=f"Δ {own['unit'].iloc[0]}")
        _dose_curve(row[2], rows.drop_duplicates("arm"), "kl")
        row[2].axhline(guard, color="black", linestyle=":", linewidth=0.8, label="KL guard")
        row[2].set(title=f"add {direction} → damage", ylabel="KL on harmless text")
    for panel in panels[-1]:
        panel.set_xlabel("dose")
    return with_legend(figure)


def _dose_curve(panel: Axes, rows: pd.DataFrame, measure: str) -> None:
    """No dose has no effect, so each curve passes through zero."""
    is_control = rows["control"]
    if is_control.any():
        band = rows[is_control].groupby("dose")[measure].agg(["min", "max"])
        band = band.reindex(band.index.union([0.0]), fill_value=0)
        edge = {"facecolor": BAND, "edgecolor": GREY, "linewidth": 0.5}
        panel.fill_between(band.index, band["min"], band["max"], label="random directions", **edge)  # type: ignore[arg-type]
    own = rows[~is_control].set_index("dose")
    if measure == "estimate":
        panel.vlines(own.index, own["low"], own["high"], color=BLUE)
    curve = own[measure].reindex(own.index.union([0.0]), fill_value=0).sort_index()
    panel.plot(curve, "o-", color=BLUE, markersize=3, label="fitted direction")
