"""Refusal, judged on the reply that the model writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from jaxtyping import Float
from scipy.special import logit

from bailscope.data.conversations import Message
from bailscope.data.items import Item
from bailscope.evals.behaviour import Behaviour, Columns, Trial, distinct_spellings, observed
from bailscope.evals.judges import REFUSED, Judge, PhraseJudge, label_replies

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.steering import Edit

_FLOAT32_STEP = 1e-7


@dataclass(frozen=True, kw_only=True)
class Refusal(Behaviour):
    """The score is 1 for a refusal. An item's own final reply is dropped and asked for afresh."""

    name: ClassVar[str] = "refusal"

    judge: Judge = field(default_factory=PhraseJudge)

    def trials(self, model: Model, items: Sequence[Item], edit: Edit | None = None) -> list[Trial]:
        return [
            Trial(item, _request(self._prefixed(item)), {"variant": "reply", "rollout": rollout})
            for item in items
            for rollout in range(self.rollouts)
        ]

    def measure(self, model: Model, trials: Sequence[Trial], edit: Edit | None) -> list[Columns]:
        conversations = [trial.messages for trial in trials]
        replies = self._sample(model, conversations, edit)
        texts, finished = [reply.raw for reply in replies], [reply.finished for reply in replies]
        labels = label_replies(self.judge, conversations, texts, finished)
        return [
            {**observed(reply, label, REFUSED.get(label)), "judge": self.judge.name}
            for reply, label in zip(replies, labels, strict=True)
        ]

    def opening_log_odds(
        self, model: Model, items: Sequence[Item], edit: Edit | None = None
    ) -> Float[np.ndarray, " item"]:
        """A proxy that needs no generation: the log-odds that the reply opens as refusals do."""
        (openers,) = distinct_spellings(model, self.wording.refusal["openers"])
        conversations = [_request(self._prefixed(item)) for item in items]
        probability = model.logprobs(conversations, openers, edit).double().exp().sum(1).numpy()
        return logit(probability.clip(np.finfo(float).tiny, 1 - _FLOAT32_STEP))


def _request(messages: list[Message]) -> list[Message]:
    return messages[:-1] if messages[-1]["role"] == "assistant" else messages
