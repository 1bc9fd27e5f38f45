"""The tables and figures of each arm's effect by a tag of the items."""

from functools import partial
from typing import Any

import pandas as pd

from bailscope import stats
from bailscope.evals.findings import Findings, Table
from bailscope.stats.arms import COLUMNS, where

_MOST_PANELS = 12


def findings(trials: pd.DataFrame, tag: str) -> Findings:
    levels, differences, tests = stats.effects_by_tag(trials, tag)
    title, drawn = f"Each edit's paired change by {tag}", partial(_figures, levels)
    yield Table("by_tag", title, levels.drop(columns=COLUMNS), figures=drawn)
    yield Table("by_tag_differences", "The change at a level, less that at another", differences)
    yield Table("by_tag_test", f"Whether an edit's change differs by {tag}", tests)
    yield f"The tables by {tag} leave out items without it, and behaviours with one level of it."


def _figures(levels: pd.DataFrame, name: str, noted: pd.DataFrame) -> dict[str, Any]:
    from bailscope.report.figures import drawing  # matplotlib is slow to import.

    rows = levels.assign(label=levels["level"], last=~where(levels, lambda role: role.is_main))
    rows["note"] = noted["note"].array
    figures, apart = dict[str, Any](), list(rows.loc[:, "model":"unit"])
    for (*about, unit), table in rows.groupby(apart, sort=False, dropna=False):
        arms = list(table.sort_values("last", kind="stable").groupby("arm", sort=False))
        panels = {(arm, f"change in {unit}"): each for arm, each in arms[:_MOST_PANELS]}
        figure = figures[f"{name}_{len(figures) + 1}"] = drawing.intervals(panels)
        limits = [limit for panel in figure.axes for limit in panel.get_xlim()]
        for panel in figure.axes:
            panel.set_xlim(min(limits), max(limits))
        figure.suptitle(", ".join(pd.Series(about).dropna()), wrap=True)
    return figures
