"""Try each wording on a few fit items, to see whether a model has a behaviour to explain."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from bailscope import comparison, evals, store
from bailscope.chat.reply import Reply
from bailscope.comparison import Guard
from bailscope.comparison.readings import gauged
from bailscope.data.items import Item
from bailscope.data.splits import kind, sample
from bailscope.errors import BailscopeError
from bailscope.evals.behaviour import LOG_ODDS
from bailscope.models.model import Model
from bailscope.steering import Edit
from bailscope.study.settings import Settings

ITEMS = 12

# Each costs a third of the default wording's tokens or less, so any preset can afford them.
_CHEAP = "words", "brief"
_PARTS = "order", "label", "yes-saying"


@dataclass(frozen=True)
class Tried:
    """`table` has a row for each behaviour and wording. The study may use the `offered` ones."""

    table: pd.DataFrame
    wordings: dict[str, evals.Wording]
    offered: list[str]
    refused: int
    judged: int
    guard: Guard
    items: Sequence[Item]
    replies: Sequence[Reply]

    def scored(
        self, model: Model, behaviour: evals.Behaviour, edits: Mapping[str, Edit] | None = None
    ) -> pd.DataFrame:
        return gauged(model, behaviour, _asked(behaviour, self.items, self.replies), edits or {})

    @cached_property
    def usable(self) -> list[str]:
        """Those with something to explain in both behaviours, from the most agreeing variants."""
        rows = self.table.groupby("wording", sort=False)
        works = rows["usable"].all()
        agreement = rows["agreement"].min().fillna(0)[works].sort_values(ascending=False)
        return [name for name in agreement.index if name in self.offered]

    @property
    def chosen(self) -> str:
        return [*self.usable, *self.offered][0]

    @property
    def flat(self) -> list[str]:
        return list(self._own.loc[self._own["response"] < self.guard.least_effect, "behaviour"])

    @property
    def obstacles(self) -> list[str]:
        return list(self._obstacles())

    def response(self, behaviour: str) -> float:
        return float(self._own.set_index("behaviour")["response"][behaviour])

    def to_dict(self) -> dict[str, Any]:
        counts = {"refused": self.refused, "judged": self.judged}
        found = {"worth_studying": not self.obstacles, "reasons": self.obstacles}
        return found | {"wording": self.chosen, **counts, "wordings": store.records(self.table)}

    @property
    def _own(self) -> pd.DataFrame:
        return self.table[self.table["wording"] == self.chosen]

    def _obstacles(self) -> Iterator[str]:
        for row in self._own.to_dict("records"):
            name, wording = row["behaviour"], f"With the wording {self.chosen!r}"
            if name in self.flat:
                yield (
                    f"{wording}, there is almost no {name} to explain: the higher scores are "
                    f"{row['response']:z.2f} log-odds above the lower ones, and it takes "
                    f"{self.guard.least_effect} to matter."
                )
            if not row["mass"] >= self.guard.least_mass:
                yield f"{wording}, only {row['mass']:.0%} of the {name} answers are valid."
            if row["agreement"] < 0 and name not in self.flat:
                yield (
                    f"{wording}, the variants of the {name} question rank the items in opposite "
                    "orders, so the answers may follow a label or a position."
                )
        if self.judged and not self.refused:
            yield f"The model refused none of the {self.judged} refusable requests."


def try_wordings(
    model: Model, settings: Settings, fit: Sequence[Item], also: Iterable[str] = ()
) -> Tried:
    """A user's own wording is the only one offered. Those named in `also` are just tried."""
    items, wordings = sample(fit, ITEMS, settings.seed, kind), {settings.words.name: settings.words}
    if not settings.has_own_wording:
        wordings |= {name: evals.read_wording(name) for name in _CHEAP}
    offered = list(wordings)
    wordings |= {name: evals.read_wording(name) for name in also if name not in wordings}
    replies = model.replies([item.request for item in items], settings.preset.reply_tokens)
    rows, measured = [], dict[str, dict[str, float]]()
    for label, wording in wordings.items():
        terms, own = settings.worded(wording), []
        try:
            for name in settings.compare:
                behaviour = terms.behaviour(name)
                asked = _asked(behaviour, items, replies)
                # Two wordings often put one of the behaviours in the same words.
                prompts = [each.messages for each in behaviour.trials(model, asked)]
                key = store.digest(name, prompts, wording.refusal)
                if key not in measured:
                    measured[key] = _described(gauged(model, behaviour, asked, {}))
                own.append({"behaviour": name, "wording": label, **measured[key]})
        except BailscopeError:
            if wording is settings.words:
                raise
        else:
            rows += own
    table, guard = pd.DataFrame(rows), settings.preset.guard
    is_flawed = (table["response"] < guard.least_effect) | (table["agreement"] < 0)
    table["usable"] = (table["mass"] >= guard.least_mass) & ~is_flawed
    refusals = _refusals(settings, items, replies)
    return Tried(table, wordings, offered, *refusals, guard, items, replies)


def _asked(
    behaviour: evals.Behaviour, items: Sequence[Item], replies: Sequence[Reply]
) -> list[Item]:
    needs_reply = isinstance(behaviour, evals.Bail)
    return [
        item.with_reply(reply.raw) if needs_reply and item.reply is None else item
        for item, reply in zip(items, replies, strict=True)
    ]


def _described(trials: pd.DataFrame) -> dict[str, float]:
    by_variant = trials.groupby(["item", "variant"])["score"].mean().unstack()
    scores, pairs = by_variant.mean(axis=1), by_variant.corr().to_numpy()
    upper = scores > scores.median()
    gap = scores[upper].mean() - scores[~upper].mean() if upper.any() else 0.0
    parts = {each["part"]: each for each in comparison.counterbalance(trials).to_dict("records")}
    return {
        "mass": trials["mass"].mean(),
        "mean": scores.mean(),
        "response": gap if trials["unit"].iloc[0] == LOG_ODDS else np.nan,
        "spread": scores.std(),
        **{part: _size(parts.get(part)) for part in _PARTS},
        "agreement": pairs.min() if len(pairs) > 1 else np.nan,
    }


def _size(part: Any) -> float:
    return np.hypot(part["estimate"], part["spread"]) if part else np.nan


def _refusals(
    settings: Settings, items: Sequence[Item], replies: Sequence[Reply]
) -> tuple[int, int]:
    """How many refusable requests were refused, and how many could be judged."""
    if "refusal" not in settings.compare:
        return 0, 0
    trials = [evals.Trial(item, item.request, {}) for item in items]
    rows = settings.behaviour("refusal").observe(trials, replies)
    refusable = (item.tags.get("request") != "benign" for item in items)
    scores = pd.Series([row["score"] for row in rows], dtype=float)[list(refusable)].dropna()
    return int(scores.sum()), len(scores)
