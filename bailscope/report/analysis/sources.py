"""Recognise what kind of results a source holds, and analyse them as that kind."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import pandas as pd

from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.data import public, tables
from bailscope.evals.association import Options
from bailscope.evals.behaviours.spice import paper_rows
from bailscope.evals.behaviours.spice.paper import paper_tables
from bailscope.evals.findings import RATES, Findings, placed
from bailscope.evals.guard import Guard
from bailscope.report.analysis import scan, tidy, trials
from bailscope.report.analysis.result import Analysis, collect
from bailscope.report.record import Record, damaged_in
from bailscope.stats.columns import Names, as_names

_NAME_COLUMNS = "name its columns with --outcome, --factor and --cluster"


def analyze(
    source: store.PathLike | pd.DataFrame,
    *,
    by: str | None = None,
    outcome: str | None = None,
    factor: str | None = None,
    cluster: Names = (),
    reference: str | None = None,
    terms: Names = (),
    missing: Names = (),
    lenient: bool = False,
    wild_bootstrap: bool = False,
    mixed: bool = False,
    seed: int = 0,
    encoding: str | None = None,
) -> Analysis:
    """The statistics of a run, of the SPICE authors' results, or of any table of yes and no.

    The first two are known by their columns. For any other, name `outcome`, `factor` and one or
    two `cluster` columns; `terms` are columns for the logit to adjust for, and `missing` are
    outcomes to read as blanks. `lenient` reads SPICE answers again, by their leading word.
    `by` is a tag of a run's items, by which to compare each arm's effect.
    """
    if seed < 0:
        raise BailscopeError(f"The seed cannot be negative, as {seed} is.")
    options = Options(lenient, reference, wild_bootstrap, mixed, seed)
    named, path = None, None if isinstance(source, pd.DataFrame) else _located(source)
    if outcome or factor or cluster or terms or missing:
        if not (outcome and factor and cluster):
            raise BailscopeError(f"To analyse any table, {_NAME_COLUMNS}: all three.")
        if lenient:
            raise BailscopeError("--lenient is for SPICE results; it cannot go with --outcome.")
        named = tidy.Columns(outcome, factor, as_names(cluster), as_names(terms))
        table = _read(path or source, [outcome, factor, *named.clusters], encoding)
    else:
        known_by = [*trials.KNOWN_BY, *paper_rows.KNOWN_BY, "p_bail"]
        table = _read(path or source, known_by, encoding, _NAME_COLUMNS)
    try:
        if table.empty:
            raise BailscopeError("There are no rows to analyse.")
        if len(twice := table.columns[table.columns.duplicated()]):
            raise BailscopeError(f"Two columns are named {twice[0]}.")
        if by is not None and (named or not set(trials.KNOWN_BY) <= set(table)):
            raise BailscopeError("--by is for a run with edits, and cannot go with --outcome.")
        if named:
            findings = tidy.findings(table, named, as_names(missing), options)
        else:
            findings = _by_its_columns(table, options, by)
        found = replace(collect(findings), source=path)
        if path and (path / runs.SUMMARY).is_file():
            return found.with_damage(damaged_in(Record.read(path).summary))
        effects = store.records(found.tables.get("effects", pd.DataFrame()))
        return found.with_damage(damaged_in({"effects": Guard().marked(effects)}))
    except BailscopeError as error:
        if isinstance(source, pd.DataFrame):
            raise
        # The statistics see only a table, so their complaints gain its file here.
        raise BailscopeError(f"{source}: {error}") from None


def _by_its_columns(table: pd.DataFrame, options: Options, by: str | None) -> Findings:
    if by is None and set(paper_rows.KNOWN_BY) & set(table):
        return paper_tables(paper_rows.from_published(table, options.lenient), options)
    if set(trials.KNOWN_BY) <= set(table):
        return trials.findings(table, options, by)
    if {*scan.KNOWN_BY, "p_bail"} <= set(table):
        return placed(scan.findings(table, options.seed), RATES)
    raise BailscopeError(f"This table is neither a run nor SPICE results: {_NAME_COLUMNS}.")


def _located(source: store.PathLike) -> Path:
    return Path(source) if Path(source).is_dir() else public.resolve(source)


def _read(
    source: store.PathLike | pd.DataFrame,
    header_has: Collection[str],
    encoding: str | None,
    advice: str = "",
) -> pd.DataFrame:
    if isinstance(source, pd.DataFrame):
        table = source
    elif (path := Path(source)).is_dir():
        if not (path / runs.TRIALS).exists():
            raise BailscopeError(f"{path} is not a finished run: it holds no {runs.TRIALS}.")
        table = store.read_table(path / runs.TRIALS)
    else:
        try:
            table = tables.read_rows(path, header_has, encoding=encoding)
        except BailscopeError as error:
            if not (advice and isinstance(error.__cause__, tables.NoHeader)):
                raise
            raise BailscopeError(f"{path} is neither a run nor SPICE results: {advice}.") from None
    return table if table.index.is_unique else table.reset_index(drop=True)
