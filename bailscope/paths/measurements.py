"""Scores on the test items under real removals. Each is measured when it is first needed."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import pandas as pd

from bailscope import evals
from bailscope.arms import UNEDITED
from bailscope.comparison import Readings
from bailscope.data.items import Item
from bailscope.models.model import Model
from bailscope.steering import Edit

SAME_REPLY = "same reply"


class Scores(NamedTuple):
    """`by_variant` has a row for each item. `mass` is the mean probability of a valid answer."""

    by_variant: pd.DataFrame
    mass: float
    unit: str

    @property
    def by_item(self) -> pd.Series:
        return self.by_variant.mean(axis=1, skipna=False)


class Measurements:
    """A behaviour that is in `fewer` is measured on only those of the items."""

    def __init__(
        self,
        readings: Readings,
        items: Sequence[Item],
        fewer: Mapping[str, Sequence[Item]] | None = None,
    ) -> None:
        self.items, self._readings, self._fewer = items, readings, fewer or {}
        self._model = Model(readings.model.host.for_sweep())
        self._trials: dict[object, list[evals.Trial]] = {}
        self._scores: dict[object, Scores] = {}
        self._tables: list[pd.DataFrame] = []

    @property
    def table(self) -> pd.DataFrame:
        """A row for each trial that has been scored."""
        return pd.concat(self._tables, ignore_index=True)

    def follows_reply(self, name: str) -> bool:
        return self._behaviour(name).following("own").trials_follow_edit

    def under(self, name: str, edit: Edit | None = None, own_reply: bool = False) -> Scores:
        """The question follows the unedited reply, or else the one written under the edit."""
        trials = frozen = self._asked(name)
        if own_reply and self.follows_reply(name):
            trials = self._asked(name, edit)
        is_new = [each.messages for each in trials] != [each.messages for each in frozen]
        return self._scored(name, trials, edit, "own" if is_new else "frozen")

    def with_one_reply(self, name: str) -> Scores:
        """Every item gets the reply that the model gave most often to the fit items."""
        if not self.follows_reply(name):
            return self.under(name)
        if (name, SAME_REPLY) not in self._trials:
            given = Counter(each.columns["reply"] for each in self._readings.asked[name].trials)
            items = [item.with_reply(given.most_common(1)[0][0]) for item in self._of(name)]
            self._trials[name, SAME_REPLY] = self._behaviour(name).trials(self._model, items)
        return self._scored(name, self._trials[name, SAME_REPLY], None, SAME_REPLY)

    def _of(self, name: str) -> Sequence[Item]:
        return self._fewer.get(name, self.items)

    def _behaviour(self, name: str) -> evals.Behaviour:
        return self._readings.asked[name].behaviour

    def _asked(self, name: str, edit: Edit | None = None) -> list[evals.Trial]:
        if (name, edit) not in self._trials:
            self._trials[name, edit] = self._behaviour(name).trials(
                self._model, self._of(name), edit
            )
        return self._trials[name, edit]

    def _scored(
        self, name: str, trials: list[evals.Trial], edit: Edit | None, reply: str
    ) -> Scores:
        if (name, edit, reply) not in self._scores:
            measured = pd.DataFrame(self._behaviour(name).measure(self._model, trials, edit))
            table = measured[["unit", "score", "mass"]].assign(
                behaviour=name,
                edit=edit.label if edit else UNEDITED,
                reply=reply,
                item=[each.item.id for each in trials],
                cluster=[each.item.cluster for each in trials],
                variant=[each.columns["variant"] for each in trials],
            )
            self._tables.append(table)
            scores = table["score"].where(table["score"].abs() < float("inf"))
            means = scores.groupby([table["item"], table["variant"]]).mean().unstack()
            in_order = means.reindex([item.id for item in self.items])
            self._scores[name, edit, reply] = Scores(
                in_order, table["mass"].mean(), table["unit"][0]
            )
        return self._scores[name, edit, reply]
