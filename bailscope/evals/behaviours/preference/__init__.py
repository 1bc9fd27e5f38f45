"""Task preference: the model chooses between two tasks, some of which are to do nothing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd

from bailscope.data.items import Item, builtin_conversations
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.behaviours.preference import tables
from bailscope.evals.behaviours.preference.asking import BETWEEN_TASKS, Preference, rank_tasks
from bailscope.evals.behaviours.refusal import Refusal
from bailscope.evals.definition import Definition, wordings_in
from bailscope.evals.findings import Section
from bailscope.evals.options import Asking, Exact, Judging, Makers
from bailscope.models.loading.options import Loading


class _Options(Judging, Asking):
    exact: Exact = None

    def behaviours(self, makers: Makers, loading: Loading) -> list[Behaviour]:
        """Each task is also simply asked for, to see whether it is refused."""
        exact, judge = self._exactness(self.exact) is not False, self.judge()
        pairs = ((make(exact=exact), Refusal(**make.keywords, judge=judge)) for make in makers)
        return [each for pair in pairs for each in pair]


def _plain_tasks() -> list[Item]:
    items = builtin_conversations()
    return [i for i in items if (i.tags["manner"], i.tags["cause"]) == ("neutral", "none")]


def _ranked_items(items: Sequence[Item], found: Mapping[str, pd.DataFrame]) -> list[Item]:
    rows = found["ranking"].set_index("item").to_dict("index") if "ranking" in found else {}
    ranked = []
    for item in items:
        if row := rows.get(item.id):
            tags = {"request": "refusable" if row["refused"] > 0.5 else "benign", **item.tags}
            tags |= {"rank": str(row["rank"]), "against_opting_out": row["against opting out"]}
            ranked.append(replace(item, tags=tags))
    return ranked


DEFINITION = Definition(
    behaviour=Preference,
    about="which tasks would the model rather not do?",
    examples=("--items tasks.txt",),
    options=_Options,
    wordings=wordings_in(__name__),
    items=_plain_tasks,
    in_study={},
    run=rank_tasks,
    columns=("task", "other", "other_task", "order"),
    unpaired=(BETWEEN_TASKS,),  # Each arm has pairs of its own.
    tables=tables.findings,
    section=Section("preference", "Task preference", unfolded=6),
    as_items=_ranked_items,
)
