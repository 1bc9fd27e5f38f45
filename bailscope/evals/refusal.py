"""Refusal, judged on the reply that the model writes."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from bailscope.data.items import Item
from bailscope.evals.behaviour import (
    Behaviour,
    Columns,
    Trial,
    distinct_spellings,
    observed,
    weighed,
)
from bailscope.evals.judges import REFUSED, Judge, PhraseJudge, label_replies

if TYPE_CHECKING:
    from bailscope.models.host import Reply
    from bailscope.models.model import Model
    from bailscope.steering import Edit

_FLOAT32_STEP = 1e-7


@dataclass(frozen=True, kw_only=True)
class Refusal(Behaviour):
    """The score is 1 for a refusal. An item's own final reply is dropped and asked for afresh.

    With `exact` it is a cheap proxy instead: the log-odds that the reply opens as refusals do.
    """

    name: ClassVar[str] = "refusal"

    judge: Judge = field(default_factory=PhraseJudge)

    def trials(self, model: Model, items: Sequence[Item], edit: Edit | None = None) -> list[Trial]:
        return [
            Trial(item, self.prefixed(item.request), {"variant": "reply", "rollout": rollout})
            for item in items
            for rollout in range(self.rollouts)
        ]

    def observe(self, trials: Sequence[Trial], replies: Sequence[Reply]) -> list[Columns]:
        conversations = [trial.messages for trial in trials]
        texts, finished = [reply.raw for reply in replies], [reply.finished for reply in replies]
        labels = label_replies(self.judge, conversations, texts, finished)
        return [
            {**observed(reply, label, REFUSED.get(label)), "judge": self.judge.name}
            for reply, label in zip(replies, labels, strict=True)
        ]

    def answers(self, model: Model) -> list[str]:
        return distinct_spellings(model, self.wording.refusal["openers"])

    def weigh(self, trial: Trial, logprobs: Mapping[str, float]) -> Columns:
        otherwise = max(1 - sum(map(math.exp, logprobs.values())), _FLOAT32_STEP)
        return weighed(list(logprobs.values()), [math.log(otherwise)])
