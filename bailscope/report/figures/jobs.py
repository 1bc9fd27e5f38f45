"""The figures of a sweep and of disagreements."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bailscope.base import numerals
from bailscope.report.figures import drawing
from bailscope.report.figures.drawing import BLUE, GREEN, GREY, ORANGE, PINK, wrapped
from bailscope.report.tables import Records, stands_out, varying_settings
from bailscope.report.text import DAMAGED

_AXES = ["layer", "strength", "position"]
_MOST_LABELLED_CELLS = 8


def heat_map(effects: Records, across: str = "layer", down: str | None = None) -> Figure:
    """A panel for each direction, behaviour and whatever else varies. A cell's number is bold
    where it stands out, and a damaged cell is grey, with a cross in place of a number."""
    table = _as_table(effects).assign(clear=list(map(stands_out, effects))).query("control.isna()")
    table["broken"] = table["damage"] != ""
    table["estimate"] = table["estimate"].mask(table["broken"])
    others = [name for name in _AXES if name != across]
    down = down or max(others, key=lambda name: table[name].nunique())
    groups = _panels(table, effects, [name for name in others if name != down])
    height = 1.0 + 0.3 * table[down].nunique()
    columns = 2 if table[across].nunique() <= _MOST_LABELLED_CELLS else 1
    figure, panels = drawing.panels(len(groups), columns, height)
    for panel, (title, rows) in zip(panels, groups.items(), strict=True):
        values, clear, broken = (
            rows.pivot(index=down, columns=across, values=n)
            for n in ("estimate", "clear", "broken")
        )
        alike = table[(table["behaviour"] == rows["behaviour"].iloc[0])]
        reach = np.nan_to_num(alike["estimate"].abs().max()) or 1
        image = panel.imshow(
            values, aspect="auto", cmap="PuOr_r", vmin=-1.5 * reach, vmax=1.5 * reach
        )
        bar = figure.colorbar(image, aspect=8, label=f"Δ {rows['unit'].iloc[0]}")
        bar.ax.set_ylim(-reach, reach)
        for (y, x), value in np.ndenumerate(values):
            centred: Any = {"ha": "center", "va": "center", "size": 6.5}
            if broken.eq(True).iloc[y, x]:
                panel.text(x, y, "×" if values.shape[1] > 5 else DAMAGED, **centred, color="white")
            elif values.shape[1] <= 16:
                weight = "bold" if clear.eq(True).iloc[y, x] else "normal"
                panel.text(x, y, numerals.number(value), **centred, weight=weight)
        panel.set(title=wrapped(title), xlabel=across, ylabel=down, facecolor=GREY)
        step = -(-values.shape[1] // 24)
        panel.set_xticks(range(0, values.shape[1], step), values.columns[::step])
        panel.set_yticks(range(len(values)), values.index)
    return figure


def dose_curves(effects: Records) -> Figure:
    """The change by strength, with a line for each layer, and its random directions in grey."""
    table = _as_table(effects)
    table = table.assign(x=table["strength"], label="layer " + table["layer"].astype(str))
    table["label"] += table["control"].astype("string").fillna("").radd(" ").str.rstrip()
    table["control"] = table["control"].notna()
    groups = _panels(table, effects, ["position"]).items()
    return drawing.curves(
        {(t, "strength", f"Δ {rows['unit'].iloc[0]}"): rows for t, rows in groups}
    )


def disagreements(prompts: Records, finds: Records = ()) -> Figure:
    """Each prompt by its two scores, and each confirmed find as a star."""
    figure, ((panel,),) = drawing.grid(1, 1, height=3.8)
    marks = {
        "bail without refusal": (BLUE, "o"),
        "refusal without bail": (ORANGE, "s"),
        "both": (PINK, "^"),
        "neither": (GREEN, "v"),
    }
    for cell, (colour, marker) in marks.items():
        own = [(e["refusal_score"], e["bail_score"]) for e in prompts if e["cell"] == cell]
        points: np.ndarray = np.reshape(own, (-1, 2)).T
        panel.plot(*points, marker, color=colour, alpha=0.7, label=f"{cell} ({len(own)})")
    if found := [(e["refusal_score"], e["bail_score"]) for e in finds if e["confirmed"]]:
        panel.plot(*np.transpose(found), "*", color="black", markersize=7, label="confirmed finds")
    panel.axhline(0, color=GREY, linewidth=0.8)
    panel.set(xlabel="log-odds that the reply opens as a refusal", ylabel="log-odds of leaving")
    return drawing.with_legend(figure, columns=3)


def _as_table(effects: Records) -> pd.DataFrame:
    numbers = "estimate", "low", "high", "random_low", "random_high", "control"
    return pd.DataFrame(effects).astype(dict.fromkeys(numbers, float))


def _panels(table: pd.DataFrame, effects: Records, apart: list[str]) -> dict[str, pd.DataFrame]:
    varying = [name for name in apart if table[name].nunique() > 1] + varying_settings(effects)
    groups = table.groupby(["edit", "direction", "behaviour", *varying], sort=False, dropna=False)

    def title(edit: str, direction: str, behaviour: str, *rest: object) -> str:
        said = (
            f", {name} {each}" for name, each in zip(varying, rest, strict=True) if pd.notna(each)
        )
        return f"{edit} {direction} → {behaviour}{''.join(said)}"

    return {title(*key): rows for key, rows in groups}
