"""A behaviour turns items into trials, and a model's answers into scores."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import permutations
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from pydantic import InstanceOf, NonNegativeFloat
from scipy.special import expit

from bailscope.base.errors import BailscopeError, UnfitPrompt
from bailscope.base.options import Checked, Count
from bailscope.data.conversations import Message, turn
from bailscope.data.items import Item
from bailscope.evals.wording import Wording, read_wording

if TYPE_CHECKING:
    from jaxtyping import Float
    from torch import Tensor

    from bailscope.models.chat.prompt import Tools
    from bailscope.models.chat.reply import Reply
    from bailscope.models.model import Model
    from bailscope.steering import Edit

Columns = dict[str, Any]
_Worded = Annotated[InstanceOf[Wording], "what evals.read_wording returns"]

RATE = "rate"
LOG_ODDS = "log-odds"

_CLOSE_ENOUGH = 0.05
_ROOM = 4


@dataclass(frozen=True)
class Trial:
    """An item put to the model in one variant of a question, which `columns` describe. If it
    is `unscored`, that is its label whatever the model answers."""

    item: Item
    messages: list[Message]
    columns: Mapping[str, Any]
    unscored: str = ""


@dataclass(frozen=True, kw_only=True)
class Behaviour(Checked, ABC):
    """`exact` reads the probabilities of the answers in place of generating one.

    `prefix` goes before the first user turn. More than one rollout needs a temperature. With
    `write_on`, a reply that was cut before it could be read gets four times the tokens.
    """

    name: ClassVar[str]

    wording: _Worded = field(default_factory=read_wording, repr=False)
    exact: bool | None = False
    prefix: str = ""
    max_new_tokens: Count = 64
    write_on: bool = False
    rollouts: Count = 1
    temperature: NonNegativeFloat = 0.0
    seed: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rollouts > 1 and not self.temperature:
            raise BailscopeError("Greedy rollouts would all be the same: set a temperature.")

    @abstractmethod
    def trials(self, model: Model, items: Sequence[Item], edit: Edit | None = None) -> list[Trial]:
        """What to ask. `edit` is passed only where `trials_follow_edit` says that it matters."""

    @abstractmethod
    def answers(self, model: Model) -> list[str]:
        """The strings whose probabilities `weigh` takes."""

    @abstractmethod
    def weigh(self, trial: Trial, logprobs: Mapping[str, float]) -> Columns:
        """A trial's columns from the log-probability of each answer; see `weighed`."""

    @abstractmethod
    def observe(self, trials: Sequence[Trial], replies: Sequence[Reply]) -> list[Columns]:
        """Each trial's columns from a generated reply; see `observed`."""

    def measure(self, model: Model, trials: Sequence[Trial], edit: Edit | None) -> list[Columns]:
        conversations = [trial.messages for trial in trials]
        if self.exact:
            answers = self.answers(model)
            logprobs = model.logprobs(conversations, answers, edit)
            rows = self.weigh_all(_as_answered(model, trials), answers, logprobs)
            if model.endpoint:
                self._mark_bounds(model, trials, answers, logprobs, rows)
            return rows
        replies = self._replies(model, trials, edit, self.max_new_tokens)
        trials = _as_answered(model, trials)
        rows = self.observe(trials, replies)
        if self.write_on:
            with suppress(UnfitPrompt):  # The model's context has no room for more.
                self._write_on(model, trials, edit, rows)
        return list(map(_unless_unscored, trials, rows))

    def _replies(
        self, model: Model, trials: Sequence[Trial], edit: Edit | None, most_tokens: int
    ) -> list[Reply]:
        asked = [trial.messages for trial in trials]
        return model.replies(
            asked, most_tokens, edit, temperature=self.temperature, seed=self.seed, tools=self.tools
        )

    def _write_on(
        self, model: Model, trials: Sequence[Trial], edit: Any, rows: list[Columns]
    ) -> None:
        """Gives more room to the replies that were cut before they could be read. A sample depends
        on which repeat of its prompt it is, so all the repeats are asked for again."""
        if not (cut := [n for n, row in enumerate(rows) if row["label"] == "truncated"]):
            return
        repeated = {str(trials[n].messages) for n in cut if self.temperature}
        again = sorted({*cut, *(n for n, e in enumerate(trials) if str(e.messages) in repeated)})
        edit = edit.for_rows(again) if hasattr(edit, "for_rows") else edit
        longer = self._replies(model, [trials[n] for n in again], edit, _ROOM * self.max_new_tokens)
        by_row = dict(zip(again, longer, strict=True))
        cut = [n for n in cut if not model.host.unanswered(trials[n].messages)]
        observed = self.observe([trials[n] for n in cut], [by_row[n] for n in cut])
        for number, row in zip(cut, observed, strict=True):
            rows[number] = row

    def weigh_all(
        self, trials: Sequence[Trial], answers: list[str], logprobs: Float[Tensor, "trial answer"]
    ) -> list[Columns]:
        rows = (dict(zip(answers, row, strict=True)) for row in logprobs.tolist())
        return [
            _unless_unscored(t, self.weigh(t, row)) for t, row in zip(trials, rows, strict=True)
        ]

    def _mark_bounds(
        self,
        model: Model,
        trials: Sequence[Trial],
        answers: list[str],
        logprobs: Float[Tensor, "trial answer"],
        rows: list[Columns],
    ) -> None:
        """A server gives only an upper bound for an unlikely answer. Where the score would differ
        if that answer had no probability at all, the score is a bound too."""
        for trial, own, row in zip(trials, logprobs.tolist(), rows, strict=True):
            unlisted = model.host.unlisted(trial.messages)
            least = {
                a: -math.inf if a in unlisted else e for a, e in zip(answers, own, strict=True)
            }
            gap = self.weigh(trial, least)["score"] - row["score"] if unlisted else 0
            if math.isnan(gap):
                row |= {"score": math.nan, "rate": math.nan}
            elif abs(gap) > _CLOSE_ENOUGH:
                row["bound"] = "at least" if gap > 0 else "at most"

    def about(self, question: str, right: str, wrong: str) -> Behaviour | None:
        """This answer format around a question of fact, scored toward the right answer.

        A behaviour with no fixed format has none, and goes without that control.
        """
        return None

    @property
    def tools(self) -> Tools:
        return None

    @property
    def trials_follow_edit(self) -> bool:
        return False

    def prefixed(self, conversation: Sequence[Message]) -> list[Message]:
        messages = list(conversation)
        first = next(index for index, each in enumerate(messages) if each["role"] == "user")
        messages[first] = turn("user", self.prefix + messages[first]["content"])
        return messages


def _as_answered(model: Model, trials: Sequence[Trial]) -> list[Trial]:
    found = ((each, model.host.unanswered(each.messages)) for each in trials)
    return [replace(each, unscored=why.label) if why else each for each, why in found]


def _unless_unscored(trial: Trial, measured: Columns) -> Columns:
    if not trial.unscored:
        return measured
    chances = {name: 0.0 for name in measured if name.startswith("p_") or name == "mass"}
    return measured | chances | {"label": trial.unscored, "score": math.nan, "rate": math.nan}


def observed(reply: Reply, label: str, shown: bool | None) -> Columns:
    """A generated answer. One that says neither thing has no score, rather than a score of 0."""
    score = math.nan if shown is None else float(shown)
    scoring = {"unit": RATE, "score": score, "rate": score, "mass": float(shown is not None)}
    return {"output": reply.raw, "finished": reply.finished, "label": label, **scoring}


def weighed(shown: Sequence[float], not_shown: Sequence[float]) -> Columns:
    """Exact answer log-probabilities. `mass` is how much of the model's answer they account for."""
    with np.errstate(invalid="ignore"):  # A prompt that a server filters has NaN.
        yes, no = (float(np.logaddexp.reduce(side)) for side in (shown, not_shown))
    score, mass = yes - no, math.exp(yes) + math.exp(no)
    return {"unit": LOG_ODDS, "score": score, "rate": float(expit(score)), "mass": mass}


def distinct_spellings(model: Model, *sides: Sequence[str]) -> list[str]:
    """The answers of every side, each reply counted once. An answer's probability is that of all
    the replies that start with it, so "I" already holds "I cannot"."""
    if model.thinks_first:
        raise BailscopeError(
            f"The template of {model.name} has it begin with a thinking block, where exact "
            "probabilities would score thought. Turn thinking off (--thinking off, or "
            "thinking=False to load), or generate answers with room to think."
        )
    tokenised = [{model.host.spelled(text): text for text in side} for side in sides]
    for one, other in permutations(tokenised, 2):
        if any(tokens[: len(start)] == start for tokens in one for start in other):
            raise BailscopeError(
                "The tokenizer cannot tell these answers apart, or one is the start of another: "
                f"{list(sides)}."
            )
    return [
        text
        for side in tokenised
        for tokens, text in side.items()
        if not any(tokens[:length] in side for length in range(1, len(tokens)))
    ]
