"""What `bailscope screen` says: whether a model is worth a study, and what one would take."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from bailscope import display
from bailscope.data.items import Item
from bailscope.evals import wording, workload
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.report.finished import listed
from bailscope.study import cost, screening
from bailscope.study.evaluation import unthinking
from bailscope.study.procedure import laid_out
from bailscope.study.settings import Settings

_COLUMNS = (
    "Scores are in log-odds. The mass is the probability of a valid answer, and the response is "
    "how far the higher half of the scores lies above the lower. The spread is how far content "
    "moves a score, beside how far order, label and yes-saying do. The agreement is the least "
    "correlation between two variants of the question."
)


@dataclass(frozen=True)
class Screen:
    """`summary` has everything in numbers. docs/study.md describes it."""

    summary: dict[str, Any]

    @property
    def worth_studying(self) -> bool:
        return bool(self.summary["worth_studying"])

    @property
    def table(self) -> pd.DataFrame:
        """Wordings that put a behaviour in the same words share a row."""
        rows = pd.DataFrame(self.summary["wordings"]).dropna(axis=1, how="all")
        alike = rows.groupby(list(rows.columns.drop("wording")), dropna=False, sort=False)
        return alike["wording"].agg(", ".join).reset_index()[list(rows.columns)]

    def __str__(self) -> str:
        table = self.table.to_string(index=False, na_rep="–", float_format="{:z.2f}".format)
        parts = self._answer, table, _COLUMNS, listed("Notes", self.summary["notes"])
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        return display.html(
            (self._answer, self.table), ("Notes", [_COLUMNS, *self.summary["notes"]])
        )

    @property
    def _answer(self) -> str:
        found, study = self.summary, self.summary["study"]
        if not self.worth_studying:
            return " ".join([f"{found['model']} is not worth a study.", *found["reasons"]])
        return (
            f"{found['model']} is worth a study, with the wording {found['wording']!r}. The "
            f"{study['preset']} preset would fit on {study['fit']:,} items and test on "
            f"{study['test']:,}, in about {study['minutes']:.0f} minutes here."
        )


def screened(model: Model, settings: Settings, items: Sequence[Item] | None) -> Screen:
    model, notes = unthinking(model)
    settings, chosen, behaviours, _ = laid_out(model, settings, items)
    total = workload.expected(model, behaviours.values(), chosen.pool.fit[: screening.ITEMS], 2)
    with progress.token_bar(model, total, settings.progress):
        tried = screening.try_wordings(model, settings, chosen.pool.fit, wording.names())
    settings = settings.worded(tried.wordings[tried.chosen])
    behaviours = laid_out(model, settings, items)[2]
    work = cost.work(model, behaviours, chosen, settings, len(tried.usable))
    study = {"preset": settings.preset.name, "fit": len(chosen.pool.fit), "tokens": work.tokens}
    study |= {"test": len(chosen.traced), "minutes": cost.seconds(model, work) / 60}
    if tried.judged:
        notes.append(f"It refused {tried.refused} of {tried.judged} refusable requests.")
    notes.append(f"A screen reads at most {screening.ITEMS} fit items, so its figures are rough.")
    return Screen({"model": model.name, **tried.to_dict(), "study": study, "notes": notes})
