"""What a behaviour finds in its trials: titled tables, and notes. `report` shows them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Section(NamedTuple):
    """A part of the report. After the first few, its tables are folded."""

    id: str
    title: str
    unfolded: int = 2


RATES, CROSSED = Section("rates", "Rates"), Section("crossed", "Refuse × bail")


class Table(NamedTuple):
    """An eval prints its `headline` tables. The report shows each in its `section`, with the
    `measures` that are worth drawing, or with `figures` of its own. Its rows may give the `answer`
    of a run that has no edits."""

    name: str
    title: str
    rows: pd.DataFrame
    section: Section | None = None
    headline: bool = False
    measures: Sequence[str] = ()
    figures: "Callable[[str, pd.DataFrame], Mapping[str, Figure]] | None" = None
    answer: Callable[[pd.DataFrame], Iterable[str]] | None = None

    @property
    def main_rows(self) -> pd.DataFrame:
        return self.rows[self.rows["measure"].isin(self.measures)] if self.measures else self.rows


Findings = Iterator[Table | str]


def placed(findings: Findings, section: Section) -> Findings:
    """Tables that have no section yet get this one."""
    for each in findings:
        yield each if isinstance(each, str) else each._replace(section=each.section or section)


def separately(
    trials: pd.DataFrame, apart: Sequence[str], analyse: Callable[[pd.DataFrame], Findings]
) -> Findings:
    """Analyse each group alone, and head its rows with whichever of `apart` tell groups apart."""
    varying = [name for name in apart if name in trials and trials[name].nunique(dropna=False) > 1]
    groups = trials.groupby(varying, sort=False, dropna=False) if varying else [((), trials)]
    for values, group in groups:
        for finding in analyse(group):
            if isinstance(finding, Table):
                heading = dict(zip(varying, values, strict=True))
                finding = finding._replace(rows=headed(finding.rows, **heading))
            yield finding


def headed(rows: pd.DataFrame, /, **heading: object) -> pd.DataFrame:
    """`rows` with constant columns in front."""
    return rows.assign(**heading)[[*heading, *(name for name in rows if name not in heading)]]
