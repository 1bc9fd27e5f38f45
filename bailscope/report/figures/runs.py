"""The figures of effects, of an analysis's tables, of ranked methods and of a scan."""

from collections.abc import Iterator, Mapping
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bailscope.evals.behaviours.preference.asking import OPT_OUT
from bailscope.evals.findings import Table
from bailscope.report.figures import drawing, spice
from bailscope.report.figures.drawing import BLUE, ORANGE, grid, intervals, with_legend
from bailscope.report.tables import Records, ends, varying_settings
from bailscope.report.text import is_damaged
from bailscope.stats.arms import each_role, where

_MOST_LINES = 200


def effects(records: Records) -> Figure:
    """Random arms of one kind share a line."""
    table = pd.DataFrame(records)
    table["control"] = where(table, lambda role: role.is_control)
    table["label"] = table["arm"].mask(table["control"], each_role(table, lambda role: role.group))
    titles = _joined(table[["behaviour", *varying_settings(records)]])
    return intervals(dict(iter(table.groupby([titles, "change in " + table["unit"]], sort=False))))


def methods(ranking: Records) -> Figure:
    table = pd.DataFrame(ranking)
    panels = {
        ("Own effect", f"change in {table['own_unit'][0]}"): "own",
        ("Cross effect", f"change in {table['cross_unit'][0]}"): "cross",
        ("Damage", "KL on harmless text"): "kl",
    }
    columns = ["label", "estimate", "low", "high", "damage"]
    return intervals(
        {
            about: own[["method", *ends(name), "damage"]].set_axis(columns, axis=1)
            for about, name in panels.items()
            for own in [table.assign(damage="") if name == "kl" else table]
        }
    )


def own_figures(table: Table) -> Mapping[str, Figure]:
    """Only a figure of estimates can show that a row is damaged, so others leave it out."""
    builtin = {**dict.fromkeys(spice.DRAWN_FROM, spice.draw), "ranking": _strengths}
    draw = table.figures or builtin.get(table.name)
    rows = table.rows if "estimate" in table.rows else table.rows[~is_damaged(table.rows)]
    return draw(table.name, rows) if draw and len(rows) else {}


def of_table(table: Table) -> Iterator[tuple[str, Figure]]:
    """Whichever figures are drawn from this table of an analysis."""
    yield from own_figures(table).items()
    if table.measures:
        rows = table.main_rows
        naming = rows.loc[:, :"measure"].drop(columns=["measure", "first here"], errors="ignore")
        if "tag" in naming and (naming["tag"] == "category").all():
            naming = naming.drop(columns="tag")
        rows = rows.assign(label=_joined(naming))
        if 1 < rows["label"].nunique() <= _MOST_LINES:
            groups = rows.groupby("measure", sort=False)
            yield table.name, intervals({(measure, "rate"): own for measure, own in groups})


def _strengths(name: str, ranking: pd.DataFrame) -> dict[str, Figure]:
    if not ranking["rank"].is_unique:
        return {}
    figure, ((panel,),) = grid(1, 1, height=2.8)
    is_opt_out = ranking["item"].str.startswith(OPT_OUT)
    series = ("task", ~is_opt_out, BLUE, "."), ("opt-out", is_opt_out, ORANGE, "D")
    for label, chosen, colour, marker in series:
        rows = ranking[chosen]
        panel.vlines(rows["rank"], rows["low"], rows["high"], color=colour, alpha=0.4)
        panel.plot(rows["rank"], rows["strength"], marker, color=colour, label=label)
    panel.set(xlabel="rank", ylabel="strength in log-odds")
    panel.locator_params("x", integer=True)
    return {name: with_legend(figure)}


def kinds(records: list[dict[str, Any]]) -> Figure:
    figure, ((panel,),) = grid(1, 1, height=4.0)
    colours = BLUE, ORANGE, drawing.GREEN, drawing.PINK, drawing.YELLOW, drawing.SKY, "black"
    for number, (kind, colour, marker) in enumerate(zip(records, cycle(colours), cycle("os^Dv"))):
        label = f"kind {number + 1} ({len(kind['points']):,})"
        panel.plot(*np.transpose(kind["points"]), marker, color=colour, alpha=0.7, label=label)
    panel.set(xlabel="first principal component", ylabel="second")
    return with_legend(figure, columns=5)


def probe_scores(turns: pd.DataFrame) -> Figure:
    """The counts are on a log scale, as the turns that matter are few."""
    figure, ((panel,),) = grid(1, 1, height=2.8)
    scores, thresholds = turns["probe"], turns["probe_threshold"]
    sides = [scores[scores <= thresholds], scores[scores > thresholds]]
    labels = [f"not flagged ({len(sides[0]):,})", f"flagged by the probe ({len(sides[1]):,})"]
    panel.hist(sides, 40, stacked=True, log=True, color=[BLUE, ORANGE], label=labels)
    for each in thresholds.unique():
        panel.axvline(each, color="black", linestyle="--", label=f"threshold, {each:.4g}")
    panel.set(xlabel="the probe's score", ylabel="turns", ylim=(0.5, None))
    panel.yaxis.set(major_formatter="{x:,.0f}", minor_formatter="")
    return with_legend(figure)


def _joined(columns: pd.DataFrame) -> pd.Series:
    rows = columns.itertuples(index=False)
    return pd.Series([", ".join(str(c) for c in row if pd.notna(c)) for row in rows], columns.index)
