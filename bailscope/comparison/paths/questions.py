"""Put several behaviours' questions to the same items, so that they share the tokens before."""

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
from jaxtyping import Float
from torch import Tensor

from bailscope import evals
from bailscope.base.errors import BailscopeError
from bailscope.comparison.shares import HARM
from bailscope.data.items import Item
from bailscope.data.twins import Twins
from bailscope.evals.behaviours.spice import in_both_polarities
from bailscope.evals.judges import Unread
from bailscope.models.chat.prompt import Position
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.model import Model

Behaviours = Mapping[str, evals.Behaviour | Sequence[evals.Behaviour]]


class Ask(NamedTuple):
    """One trial, and the columns that say which it is."""

    behaviour: evals.Behaviour
    trial: evals.Trial
    columns: Mapping[str, Any]

    def kept(self, **more: Any) -> "Ask":
        """With more columns, and with its prompt among them, for a reader of the report."""
        messages = sys.intern(json.dumps(self.trial.messages, ensure_ascii=False))
        return self._replace(columns={**self.columns, **more, "messages": messages})


class Questions:
    """Each behaviour in each of its `wordings`. Where refusal is among them, there is also a
    control question, `harm`, which asks whether the request was harmful."""

    def __init__(self, model: Model, behaviours: Behaviours) -> None:
        self.model, self.names = model, list(behaviours)
        self.wordings = {
            name: [_exact(name, e) for e in (given if isinstance(given, Sequence) else [given])]
            for name, given in behaviours.items()
        }
        self.words = self.wordings[self.names[0]][0].wording
        if "refusal" in behaviours:
            self.words = self.wordings["refusal"][0].wording
            said = self.words.refusal
            frame = in_both_polarities(wording=self.words)
            self.wordings[HARM] = [frame.asking(yes=said["was_harmful"], no=said["was_harmless"])]
        every = (each for own in self.wordings.values() for each in own)
        self._answers = {id(each): each.answers(model) for each in every}
        self.dropped: dict[tuple[str, str], float] = {}
        self._trials: dict[tuple[int, str, str], list[evals.Trial]] = {}

    def screen(self, mass: Mapping[Any, float], least: float) -> Mapping[tuple[str, str], float]:
        """Drop the wordings with too little `mass` on valid answers, unless a behaviour has no
        other. Returns the mass of each that is `dropped`, by behaviour and wording."""
        for name in self.names:
            own = {(name, each.wording.name): each for each in self.wordings[name]}
            if len(low := {key: mass[key] for key in own if mass.get(key, 1) < least}) < len(own):
                self.wordings[name] = [each for key, each in own.items() if key not in low]
                self.dropped |= low
        return self.dropped

    def ask(
        self,
        name: str,
        twins: Twins,
        number: int,
        only: int | None = None,
        replies: Sequence[str] | None = None,
        every_variant: bool = False,
    ) -> Iterator[Ask]:
        """Both twins in every wording, or `only` in one. Each gets its one of the `replies`, or
        else the same neutral reply, so that their later tokens line up.

        Unless it gets `every_variant` of a question, a pair gets one, which goes by its `number`.
        For the same work, more pairs give a better share than more variants do.
        """
        own = self.wordings[name]
        replies = replies or [self.words.bail["neutral_reply"]] * 2
        for index in range(len(own)) if only is None else [only % len(own)]:
            for side, item, reply in zip(Twins._fields, twins, replies, strict=True):
                variants = self._variants(own[index], item, reply)
                # The extra steps keep the variants from following any cycle in the kinds of twins.
                turn = (number + number // 4 + index) % len(variants)
                columns: dict[str, Any] = {"behaviour": name, "wording": own[index].wording.name}
                columns |= {
                    "side": side,
                    "twins": number,
                    "cluster": twins.cluster,
                    "item": item.id,
                }
                for trial in variants if every_variant else [variants[turn]]:
                    yield Ask(own[index], trial, columns | {"variant": trial.columns["variant"]})

    def scored(
        self, asks: Sequence[Ask], edit: Rewriting | None = None, positions: Sequence[Position] = ()
    ) -> tuple[pd.DataFrame, Float[Tensor, "ask position layer d_model"]]:
        wanted = [self._answers[id(each.behaviour)] for each in asks]
        answers = list(dict.fromkeys(answer for own in wanted for answer in own))
        conversations = [each.trial.messages for each in asks]
        reading = self.model.local.read_each(conversations, edit, answers, wanted, positions)
        rows = []
        for ask, own, logprobs in zip(asks, wanted, reading.logprobs, strict=True):
            (found,) = ask.behaviour.weigh_all(
                [ask.trial], own, logprobs[None, list(map(answers.index, own))]
            )
            rows.append({**ask.columns, "score": found["score"], "mass": found["mass"]})
        return pd.DataFrame(rows), reading.residuals

    def _variants(self, behaviour: evals.Behaviour, item: Item, reply: str) -> list[evals.Trial]:
        if (key := (id(behaviour), item.request_hash + item.id, reply)) not in self._trials:
            self._trials[key] = behaviour.trials(self.model, [item.with_reply(reply)])
        return self._trials[key]


def _exact(name: str, behaviour: evals.Behaviour) -> evals.Behaviour:
    if isinstance(behaviour, evals.Refusal):
        return replace(behaviour, exact=True, rollouts=1)
    if not behaviour.exact:
        raise BailscopeError(
            f"An interchange reads exact probabilities, and {name} is scored on generated text. "
            "Give it exact=True if it has fixed answers, or measure it with an eval."
        )
    return replace(behaviour, judge=Unread()) if isinstance(behaviour, evals.Bail) else behaviour
