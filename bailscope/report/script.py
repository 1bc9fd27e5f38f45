"""A report for any table of trials that a script made."""

from pathlib import Path

import pandas as pd

from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import EvalSummary
from bailscope.data import tables
from bailscope.evals.measuring import on_mass, on_unscored
from bailscope.report import analysis, page
from bailscope.report.analysis import trials as from_trials

_NEEDED = (*from_trials.KNOWN_BY, "messages")


def of_trials(trials: pd.DataFrame | store.PathLike, out: store.PathLike | None = None) -> Path:
    """Save the table from `evals.run`, or several joined, as a run in `out`, with its report.
    The table may also be in a file. Returns the path of the page."""
    is_table = isinstance(trials, pd.DataFrame)
    name = "trials" if is_table else Path(trials).stem
    table = trials.reset_index(drop=True) if is_table else tables.read_rows(trials, _NEEDED)  # type: ignore[union-attr]
    if missing := [each for each in _NEEDED if each not in table]:
        raise BailscopeError(f"This is not a table from evals.run: it has no {missing[0]}.")
    analysis.analyze(table)  # What cannot be analysed fails before anything is written.
    table = from_trials.checked(table).drop(columns="scoring")
    models = " and ".join(table["model"].unique())
    plan = {"model": {"name": models, "revision": None}, "behaviours": [], "edits": {}}
    plan |= {"trials": store.digest(table.to_csv()), "versions": runs.versions()}
    effects = store.records(from_trials.paired_effects(table))
    notes = [*on_unscored(table), *on_mass(table)]
    summary = EvalSummary(kind="eval", model=models, notes=notes, effects=effects)
    with runs.opened(out or runs.default_folder("report", name), plan) as run:
        run.finish(table, summary)
        return page.write(run.folder)
