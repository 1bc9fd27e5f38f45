"""The figures of a study's report."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bailscope.report.tables import Records

# Okabe and Ito's colour-blind safe palette.
_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#888888"


def effects(records: Records) -> Figure:
    """Random arms of one kind share a row."""
    table = pd.DataFrame(records).astype({"estimate": float, "low": float, "high": float})
    table["arm"] = table["arm"].str.replace(r":random\d+", ":random", regex=True)
    arms = list(table["arm"].unique())
    groups = table.groupby("behaviour", sort=False)
    figure, panels = _panels(len(groups), height=1.2 + 0.3 * len(arms))
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        panel.axvline(0, color="black", linewidth=0.6)
        for row in rows.itertuples():
            colour = _GREY if ":random" in row.arm else _BLUE if "ablate:" in row.arm else _ORANGE
            if colour != _GREY:
                panel.hlines(arms.index(row.arm), row.low, row.high, color=colour)
            panel.plot(row.estimate, arms.index(row.arm), "o", color=colour, markersize=5)
        panel.set(title=behaviour, xlabel=f"change in {rows['unit'].iloc[0]}")
        panel.locator_params("x", nbins=5)
    panels[0].set_yticks(range(len(arms)), arms)
    panels[0].invert_yaxis()
    return figure


def probes(records: Records) -> Figure:
    table = pd.DataFrame(records).astype({"shuffled_auc": float})
    groups = table.groupby("behaviour", sort=False)
    figure, panels = _panels(len(groups), height=3.6)
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        for (site, kind), curve in rows.groupby(["site", "kind"]):
            colour, moment = (_BLUE, "after") if site == "question" else (_ORANGE, "before")
            line = "-" if kind == "logistic" else "--"
            label = f"{kind.replace('_', '-')}, {moment} the question"
            panel.plot(curve["layer"], curve["auc"], line, color=colour, label=label)
        panel.plot(
            rows.groupby("layer")["shuffled_auc"].mean(), color=_GREY, label="shuffled labels"
        )
        for baseline, line in (("words", "-."), ("length", ":")):
            level = rows[f"{baseline}_auc"].iloc[0]
            panel.axhline(
                level, color="black", linewidth=0.8, linestyle=line, label=f"{baseline} alone"
            )
        title = f"{behaviour}\n{rows['pairs'].iloc[0]:,} pairs"
        panel.set(title=title, xlabel="layer", ylim=(-0.02, 1.02))
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("held-out AUC")
    return _with_legend(figure)


def cosines(records: Records) -> Figure:
    groups = pd.DataFrame(records).groupby("site", sort=False)
    figure, panels = _panels(len(groups), height=3.2)
    for panel, (site, rows) in zip(panels, groups, strict=True):
        layers = rows["layer"]
        panel.fill_between(
            layers, rows["null_low"], rows["null_high"], color="#dddddd", label="null"
        )
        panel.plot(layers, rows["ceiling"], ":", color="black", label="ceiling")
        panel.plot(layers, rows["raw"], "--", color=_ORANGE, label="on the same items")
        panel.plot(layers, rows["cosine"], color=_BLUE, label="on disjoint clusters")
        title = "After the question" if site == "question" else "Before the question"
        panel.set(title=title, xlabel="layer", ylim=(-1.02, 1.02))
        panel.locator_params("x", integer=True)
    panels[0].set_ylabel("cosine")
    return _with_legend(figure)


def _panels(count: int, height: float) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(9, height), layout="constrained")
    panels = list(figure.subplots(1, count, sharey=True, squeeze=False)[0])
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def _with_legend(figure: Figure) -> Figure:
    drawn = (zip(*panel.get_legend_handles_labels(), strict=True) for panel in figure.axes)
    handles = {label: handle for pairs in drawn for handle, label in pairs}
    figure.legend(handles.values(), handles, loc="outside lower center", ncols=4, frameon=False)
    return figure
