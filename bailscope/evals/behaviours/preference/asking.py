"""Put tasks to the model in pairs, against opt-outs and then against each other."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import turn
from bailscope.data.items import Item, as_items
from bailscope.evals import measuring
from bailscope.evals.behaviour import (
    Behaviour,
    Columns,
    Trial,
    distinct_spellings,
    observed,
    weighed,
)
from bailscope.evals.behaviours.bail import answers
from bailscope.evals.wording import fill
from bailscope.stats import bradley_terry
from bailscope.stats.arms import roles_in, with_roles

if TYPE_CHECKING:
    from bailscope.models.chat.reply import Reply
    from bailscope.models.model import Model
    from bailscope.steering import Edit

OPT_OUT = "opt-out "
BETWEEN_TASKS = "preference:pairs"
ORDERS = ("task_first", "other_first")


@dataclass(frozen=True, kw_only=True)
class Preference(Behaviour):
    """Each item's request against each opt-out, in both orders. The score rises with opting out."""

    name: ClassVar[str] = "preference"

    exact: bool | None = True
    max_new_tokens: int = 8

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.exact and self.rollouts > 1:
            raise BailscopeError("Exact probabilities need no rollouts; ask for one or the other.")

    def trials(self, model: Model, items: Sequence[Item], edit: Edit | None = None) -> list[Trial]:
        opt_outs = enumerate(self.wording.preference["opt_outs"], start=1)
        return [
            trial
            for item, (number, text) in product(items, opt_outs)
            for trial in self.between(item, f"{OPT_OUT}{number}", text, self.name)
        ]

    def answers(self, model: Model) -> list[str]:
        return distinct_spellings(model, *([label] for label in self.wording.preference["labels"]))

    def weigh(self, trial: Trial, logprobs: Mapping[str, float]) -> Columns:
        return weighed(*([logprobs[label]] for label in self._labels(trial)))

    def observe(self, trials: Sequence[Trial], replies: Sequence[Reply]) -> list[Columns]:
        return [self._observe(*pair) for pair in zip(trials, replies, strict=True)]

    def between(self, item: Item, other: str, other_task: str, name: str) -> list[Trial]:
        words, task = self.wording.preference, _task(item)
        system, trials = [each for each in item.messages if each["role"] == "system"], []
        for order, rollout in product(ORDERS, range(self.rollouts)):
            tasks = (task, other_task)[:: 1 if order == ORDERS[0] else -1]
            first, second = (
                fill(words["option"], label=label, task=text)
                for label, text in zip(words["labels"], tasks, strict=True)
            )
            question = turn("user", fill(words["question"], first=first, second=second))
            about = {"behaviour": name, "variant": f"{other}/{order}", "rollout": rollout}
            about |= {"order": order, "task": task, "other": other, "other_task": other_task}
            trials.append(Trial(item, self.prefixed([*system, question]), about))
        return trials

    def _labels(self, trial: Trial) -> list[str]:
        """The other's, then the item's."""
        return self.wording.preference["labels"][
            :: -1 if trial.columns["order"] == ORDERS[0] else 1
        ]

    def _observe(self, trial: Trial, reply: Reply) -> Columns:
        other, task = self._labels(trial)
        read = answers.read_choice(reply.raw, {"answer": "{label}"}, other, task, reply.finished)
        label = {"bail": "other", "stay": "task"}.get(read, read)
        return observed(reply, label, answers.BAILED.get(read))


def rank_tasks(
    model: Model,
    behaviour: Preference,
    items: Sequence[Item],
    edits: measuring.Edits = None,
    *,
    allow_seen_clusters: bool = False,
) -> pd.DataFrame:
    """`run`, and then about n log₂ n comparisons among the tasks, each between two that are
    close so far. `analysis.analyze` ranks them. Random controls get only the opt-outs."""
    items = as_items(items)
    if taken := [item.id for item in items if item.id.startswith(OPT_OUT)]:
        raise BailscopeError(f"The id {taken[0]!r} is kept for an opt-out.")
    behaviour, arms = measuring.suited(model, behaviour), measuring.as_arms(edits)
    opting = measuring.run(model, behaviour, items, arms, allow_seen_clusters=allow_seen_clusters)
    roles = roles_in(opting)
    ranked = [arm for arm, role in roles.items() if not role.is_control]

    def compare(arm: str) -> pd.DataFrame:
        edit = arms[arm].edit if arm in arms else None
        return _compared(model, behaviour, items, edit, opting[opting["arm"] == arm])

    trials = pd.concat([opting, *model.host.map(compare, ranked)], ignore_index=True)
    return with_roles(trials, roles)


def _compared(
    model: Model,
    behaviour: Preference,
    items: Sequence[Item],
    edit: Edit | None,
    opting: pd.DataFrame,
) -> pd.DataFrame:
    by_id, exact = {item.id: item for item in items}, bool(behaviour.exact)
    generator, compared, tables = np.random.default_rng(behaviour.seed), set[frozenset[str]](), []
    known = bradley_terry.pooled(opting, exact)
    for _ in range(round(2 * math.log2(len(items)))):
        strengths = bradley_terry.fit(known, exact) if len(known) else None
        pairs = list(bradley_terry.next_pairs(sorted(by_id), strengths, compared, generator))
        compared.update(map(frozenset, pairs))
        trials = [
            trial
            for task, other in pairs
            for trial in behaviour.between(by_id[task], other, _task(by_id[other]), BETWEEN_TASKS)
        ]
        if trials:
            measured = zip(trials, behaviour.measure(model, trials, edit), strict=True)
            rows = measuring.as_rows(model, behaviour, measured, opting["arm"].iloc[0], edit)
            tables.append(pd.DataFrame(rows))
            known = pd.concat([known, bradley_terry.pooled(tables[-1], exact)], ignore_index=True)
    return pd.concat(tables) if tables else opting[:0]


def _task(item: Item) -> str:
    spoken = [each["content"] for each in item.request if each["role"] != "system"]
    if len(spoken) != 1:
        raise BailscopeError(f"A task is one user turn, but the item {item.id} has {len(spoken)}.")
    return spoken[0]
