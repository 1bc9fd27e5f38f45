"""The figures of a study's report."""

import pandas as pd
from matplotlib.figure import Figure

from bailscope.report.tables import Records

# Okabe and Ito's colour-blind safe palette.
_BLUE, _ORANGE, _GREY = "#0072B2", "#D55E00", "#888888"


def effects(records: Records) -> Figure:
    table = pd.DataFrame(records).astype({"estimate": float, "low": float, "high": float})
    arms = list(table["arm"].unique())
    groups = table.groupby("behaviour", sort=False)
    figure = Figure(figsize=(9, 1.2 + 0.3 * len(arms)), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        panel.axvline(0, color="black", linewidth=0.6)
        for row in rows.itertuples():
            colour = _GREY if ":random" in row.arm else _BLUE if "ablate:" in row.arm else _ORANGE
            panel.hlines(arms.index(row.arm), row.low, row.high, color=colour)
            panel.plot(row.estimate, arms.index(row.arm), "o", color=colour, markersize=5)
        panel.set(title=behaviour, xlabel=f"change in {rows['unit'].iloc[0]}")
        panel.locator_params("x", nbins=5)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(arms)), arms)
    panels[0].invert_yaxis()
    return figure


def probes(records: Records) -> Figure:
    groups = pd.DataFrame(records).groupby("behaviour", sort=False)
    figure = Figure(figsize=(9, 3.2), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True, squeeze=False)[0]
    for panel, (behaviour, rows) in zip(panels, groups, strict=True):
        for (kind, curve), colour in zip(rows.groupby("kind"), (_BLUE, _ORANGE), strict=True):
            name = kind.replace("_", "-")
            panel.plot(curve["layer"], curve["auc"], color=colour, label=name)
            shuffled = curve["shuffled_auc"].astype(float)
            panel.plot(curve["layer"], shuffled, ":", color=colour, label=f"{name}, shuffled")
        title = f"{behaviour} ({rows['pairs'].iloc[0]:,} pairs)"
        panel.set(title=title, xlabel="layer", ylim=(-0.02, 1.02))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("held-out AUC")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=4, frameon=False)
    return figure
