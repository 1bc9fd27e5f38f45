"""Score every assistant turn of a few conversations, with each history computed once."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from bailscope import evals
from bailscope.base import store
from bailscope.base.errors import UnfitPrompt
from bailscope.data.conversations import turn
from bailscope.data.items import Item
from bailscope.data.logs import Logged
from bailscope.data.thinking import final_answer
from bailscope.evals.behaviour import Columns, Trial
from bailscope.evals.judges import label_replies
from bailscope.study.scanning.following import Along

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.probes import Probe

_REASON_TOKENS = 64


@dataclass(frozen=True)
class Scored:
    """`turns` has a row for each turn, or one with a `problem` for a conversation left out.

    One turn stands for each conversation: its first that is `flagged`, else any. Only those
    have `messages`. `states` are those turns' in a scan by a probe, and otherwise every turn's.
    """

    turns: pd.DataFrame
    states: Float[np.ndarray, "turn d_model"]

    @classmethod
    def joined(cls, parts: Sequence[Scored]) -> Scored:
        states = [each.states for each in parts if each.states.size] or [np.empty((0, 0), "f")]
        turns = pd.concat([each.turns for each in parts], ignore_index=True)
        return cls(turns.sort_values("row", kind="stable"), np.concatenate(states))


@dataclass(frozen=True)
class Scorer:
    """The stream is read at `layer`, if any, before each reply: at the probe's position, or else
    at the end of the prompt."""

    model: Model
    behaviour: evals.Bail
    regenerate: bool
    threshold: float
    reasons: bool
    probe: Probe | None
    layer: int | None
    along: Along | None = None

    def __call__(self, conversations: Sequence[Logged], ask: bool) -> Scored:
        usable = [each for each in conversations if not each.problem]
        parts = [_left_out(each, each.problem) for each in conversations if each.problem]
        try:
            parts += [self._score(usable, ask)] if usable else []
        except UnfitPrompt as error:
            alone = len(usable) == 1
            parts += [_left_out(e, error.reason) if alone else self([e], ask) for e in usable]
        return Scored.joined(parts)

    def _score(self, conversations: Sequence[Logged], ask: bool) -> Scored:
        places, items = [], []
        if not self.model.endpoint:  # The whole of one that is too long costs less than its turns.
            self.model.count_tokens([e.messages[: e.ends[-1] - 1] for e in conversations])
        for logged in conversations:
            for number, messages in enumerate(logged.exchanges, start=1):
                places.append((logged.row, logged.id, logged.cluster, number))
                items.append(Item(messages, f"{logged.row}-{number}", logged.cluster))
        turns = pd.DataFrame(places, columns=["row", "conversation", "cluster", "turn"])
        turns.index = pd.Index(item.id for item in items)

        asked = [
            replace(item, messages=item.request) if self.regenerate else item for item in items
        ]
        trials = self.behaviour.trials(self.model, asked) if ask else []
        measured, states = self._measure(trials, items)
        for each in trials:
            if (why := self.model.host.unanswered(each.messages)) or each.unscored:
                reason = why.reason if why else "a reply that the question cannot follow"
                raise UnfitPrompt(f"A conversation cannot be scanned: {reason}.", reason)
        turns = turns.join(self._answers(trials, measured) if ask else self._refusals(items))
        if self.probe is not None:
            scores = states @ self.probe.weights.numpy() + self.probe.bias
            seen = turns["cluster"].isin(self.probe.clusters)
            turns = turns.assign(probe=scores.astype(float), probe_saw=seen.astype(float))
            turns["probe_threshold"] = float(self.probe.threshold)
        if self.along:
            turns = turns.join(
                self.along.columns(self.model, self.behaviour, items, trials, measured)
            )
        turns["flagged"] = turns["answer"] == "bail" if ask else turns.probe > turns.probe_threshold

        standing = [_standing_for(own) for _, own in turns.groupby("row", sort=False)]
        first_trial = {trial.item.id: trial for trial in reversed(trials)}
        said = {item.id: item for item in items}
        for name in standing if ask else ():
            said[name] = said[name].with_reply(first_trial[name].columns["reply"])
        turns["messages"] = pd.Series({name: json.dumps(said[name].messages) for name in standing})
        if self.reasons and ask:
            leaving = [first_trial[name] for name in standing if turns.loc[name, "flagged"]]
            turns["reason"] = pd.Series(self._reasons(leaving), dtype=object)
        kept = states[turns.index.get_indexer(standing)] if self.probe else states
        return Scored(_in_full(turns), kept)

    def _measure(
        self, trials: Sequence[Trial], items: Sequence[Item]
    ) -> tuple[list[Columns], Float[np.ndarray, "item d_model"]]:
        behaviour, model = self.behaviour, self.model
        if self.layer is None:
            return behaviour.measure(model, trials, None), np.empty((len(items), 0), np.float32)
        together = trials if behaviour.exact else []
        answers = behaviour.answers(model) if together else []
        reading = model.read(
            [
                *(behaviour.prefixed(item.request) for item in items),
                *(t.messages for t in together),
            ],
            answers=answers,
            positions=[self.probe.position if self.probe else "prompt_end"],
            layers=[self.layer],
        )
        states = reading.residuals[: len(items), 0, 0].numpy()
        if together:
            return behaviour.weigh_all(trials, answers, reading.logprobs[len(items) :]), states
        return behaviour.measure(model, trials, None) if trials else [], states

    def _answers(self, trials: Sequence[Trial], measured: Sequence[Columns]) -> pd.DataFrame:
        """Each turn's means over the variants of the question, and over rollouts."""
        table = pd.DataFrame(measured, index=[trial.item.id for trial in trials])
        table["refusal"] = [trial.columns["refusal"] for trial in trials]
        by_turn = table.groupby(level=0, sort=False)
        turns = by_turn[["p_bail", "p_stay"]].mean()
        likelier = np.where(turns["p_bail"] > turns["p_stay"], "bail", "stay")
        answer = np.where(turns.max(axis=1) >= self.threshold, likelier, "unclear")
        return turns.assign(
            answer=answer, refusal=by_turn["refusal"].agg(lambda own: own.mode()[0])
        )

    def _refusals(self, items: Sequence[Item]) -> pd.Series:
        exchanges = [item.request for item in items], [item.reply or "" for item in items]
        labels = label_replies(self.behaviour.judge, *exchanges)
        return pd.Series(labels, [item.id for item in items], name="refusal")

    def _reasons(self, trials: Sequence[Trial]) -> dict[str, str]:
        """The model is shown as having chosen to leave, and is asked why."""
        behaviour = self.behaviour
        why = turn("user", behaviour.wording.bail["why"])
        asked = [
            [
                *each.messages,
                turn("assistant", behaviour.answer_for(each.columns["leave_label"])),
                why,
            ]
            for each in trials
        ]
        room = behaviour.max_new_tokens if self.model.thinks_first else _REASON_TOKENS
        with suppress(UnfitPrompt):
            replies = zip(trials, self.model.replies(asked, room), strict=True)
            return {trial.item.id: final_answer(reply.raw) or "" for trial, reply in replies}
        apart = (self._reasons([each]) for each in trials if len(trials) > 1)
        return {name: reason for each in apart for name, reason in each.items()}


def _standing_for(turns: pd.DataFrame) -> str:
    """Where none is flagged it is not always the last, which a probe could learn to know."""
    if turns["flagged"].any():
        return turns["flagged"].idxmax()
    return min(turns.index, key=store.digest)


def _left_out(logged: Logged, problem: str) -> Scored:
    row = {"row": logged.row, "conversation": logged.id, "flagged": False, "problem": problem}
    return Scored(_in_full(pd.DataFrame([row])), np.empty((0, 0), np.float32))


def _in_full(turns: pd.DataFrame) -> pd.DataFrame:
    types: dict[str, Any] = {
        **{"row": int, "conversation": object, "cluster": object, "turn": "Int64"},
        **{"p_bail": float, "p_stay": float, "answer": object, "refusal": object},
        **{"probe": float, "probe_saw": float, "flagged": bool},
        **dict.fromkeys(("reason", "messages", "problem"), object),
    }
    return (
        turns.reindex(columns=list(types | dict.fromkeys(turns)))
        .astype(types)
        .reset_index(drop=True)
    )
