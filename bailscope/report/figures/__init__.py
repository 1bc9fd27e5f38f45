"""The report's figures, for your own tables. Each function returns a matplotlib `Figure`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.evals.guard import Guard
from bailscope.report import tables
from bailscope.report.figures import drawing as drawing
from bailscope.report.figures import jobs, studies
from bailscope.report.figures import maps as maps
from bailscope.report.figures import runs as runs

__all__ = [
    "cosines",
    "depth",
    "disagreements",
    "dose_curves",
    "effects",
    "heat_map",
    "paths",
    "probes",
]


def effects(table: pd.DataFrame) -> Figure:
    """Each arm's change with its interval, from `stats.effects` or a study's `effects`."""
    return _drawn(runs.effects, table, ["arm", "behaviour", "unit", "estimate"])


def paths(table: pd.DataFrame) -> Figure:
    """The shares in a study's `paths`, beside their placebos."""
    return _drawn(studies.shares, _with_shares(table), ["through", "share", "restored"])


def depth(table: pd.DataFrame) -> Figure:
    """The shares by depth, from the `depth` of a study's summary or of the tables of `Paths`."""
    draw = partial(studies.shares, by="depth")
    return _drawn(draw, _with_shares(table), ["depth", "share", "restored"])


def probes(table: pd.DataFrame) -> Figure:
    """Held-out AUC by layer, from `probes.by_layer` or `comparison.probe`."""
    return _drawn(studies.probes, table, ["layer", "kind", "auc", "shuffled_auc", "pairs"])


def cosines(table: pd.DataFrame) -> Figure:
    """Cosines by layer, from `comparison.cosines` or from a comparison of checkpoints."""
    return _drawn(studies.cosines, table, ["layer", "cosine", "ceiling"])


def heat_map(table: pd.DataFrame, across: str = "layer", down: str | None = None) -> Figure:
    """A sweep's `table`, with two of `layer`, `strength` and `position` as the axes."""
    axes = {"layer", "strength", "position"}
    if across not in axes or down not in {None, *axes} - {across}:
        raise BailscopeError("A heat map's axes are two of layer, strength and position.")
    return _drawn(lambda each: jobs.heat_map(each, across, down), table, sorted(axes))


def dose_curves(table: pd.DataFrame) -> Figure:
    """A sweep's `table` by strength, with a line for each layer."""
    return _drawn(jobs.dose_curves, table, ["layer", "strength", "position"])


def disagreements(table: pd.DataFrame) -> Figure:
    """The `prompts` of a search for disagreements, by their two scores."""
    return _drawn(jobs.disagreements, table, ["cell", "bail_score", "refusal_score"])


def _with_shares(table: Any) -> pd.DataFrame:
    if "restored" in (rows := pd.DataFrame(table)) and not tables.with_shares(store.records(rows)):
        raise BailscopeError("There is no share to draw, as every response could be zero.")
    return rows


def _drawn(draw: Callable[[Any], Figure], table: Any, needed: Sequence[str]) -> Figure:
    if (rows := pd.DataFrame(table)).empty or not set(needed) <= set(rows):
        raise BailscopeError(f"This figure needs rows with the columns {', '.join(needed)}.")
    with drawing.styled():
        return draw(Guard().marked(store.records(rows)))
