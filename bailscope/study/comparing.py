"""Finished studies side by side."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.models.loading.options import Loading
from bailscope.report.results.studies import Study, as_column
from bailscope.study.settings import Settings

# The rest of a plan follows from these, or is not a setting.
_TERMS = (
    "items",
    "wordings",
    *(n for n, o in Settings.declared().items() if o.planned and n not in Loading.model_fields),
)


def compare(folders: Sequence[store.PathLike]) -> pd.DataFrame:
    """A column for each study. The last row names the terms that differ from the first's, and
    the table's `attrs["studies"]` has each one's evidence in numbers."""
    studies = [Study(folder) for folder in dict.fromkeys(map(str, folders))]
    if not studies:
        raise BailscopeError("Give the folders of one or more studies.")
    columns = {str(each.folder): as_column(each) for each in studies}
    plans = [store.read_json(Path(each.folder, runs.PLAN)) for each in studies]
    terms = [{**plan, "compare": sorted(plan["compare"])} for plan in plans]
    table = pd.DataFrame(columns).reindex(dict.fromkeys(row for c in columns.values() for row in c))
    differing = [
        [term for term in _TERMS if each.get(term) != terms[0].get(term)] for each in terms
    ]
    table.loc["differs from the first in"] = list(map(", ".join, differing))
    table.attrs["studies"] = [
        {"run": str(each.folder), "model": each.summary["model_name"], "verdict": each.verdict}
        | {"differs": differs, **{key: each.summary[key] for key in ("evidence", "paths")}}
        for each, differs in zip(studies, differing, strict=True)
    ]
    return table.fillna("")
