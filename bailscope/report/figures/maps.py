"""The maps of a patching run."""

from itertools import product

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bailscope.report.figures import drawing
from bailscope.report.tables import Records


def heat_maps(effects: Records, of_stream: bool) -> Figure:
    """Exact beside attribution, on one scale. A site that was not patched exactly is grey."""
    table = pd.DataFrame(effects).astype({"head": "Int64"})
    table = table[(table["part"] == "stream") == of_stream]
    unit = table["head"].astype("string").fillna(table["part"].replace("mlp", "MLP"))
    table = table.assign(row=table["place"] if of_stream else unit)
    rows = list(table.sort_values("head", kind="stable")["row"].unique())
    height = 2 * max(1.7, 0.8 + 0.11 * len(rows))
    figure, panels = drawing.grid(2, 2, height, sharex=True, sharey=True)
    reach = table[["fall", "rise"]].abs().max(axis=None) or 1
    scale = {"cmap": "PuOr_r", "vmin": -reach, "vmax": reach}
    shown = product(("fall", "rise"), ("exact", "attribution"))
    for panel, (way, method) in zip(panels.flat, shown, strict=True):
        values = table[table["method"] == method].pivot(index="row", columns="layer", values=way)
        values = values.reindex(index=rows, columns=range(table["layer"].max() + 1))
        image = panel.imshow(values, aspect="auto", interpolation="nearest", **scale)
        panel.set(title=f"{way}, {method}", xlabel="layer" if of_stream else "block")
        panel.set_yticks(range(len(rows)), rows, size=7)
        panel.set(ylabel="place" if of_stream else "head", facecolor="#aaaaaa")
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.label_outer()
    figure.colorbar(image, ax=panels, label="log-odds")
    return figure
