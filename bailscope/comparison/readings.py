"""The unedited model's score on each item, and the stream before and after the question."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from bailscope import evals
from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.comparison.item_states import item_means
from bailscope.data.items import Item, as_items
from bailscope.evals.behaviour import LOG_ODDS
from bailscope.evals.measuring import as_rows, check
from bailscope.evals.replies import whole_sentences
from bailscope.models.activations import Activations
from bailscope.models.chat.prompt import Position
from bailscope.models.model import Model
from bailscope.stats.arms import UNEDITED
from bailscope.stats.effects import item_scores
from bailscope.steering import Edit

# The end of the prompt that asks the behaviour's question, of the bare request's prompt, and of
# the request's own text; and the mean over that text. For refusal the first two are the same.
SITES: dict[str, Position] = {
    "question": "prompt_end",
    "request": "prompt_end",
    "user_end": "user_end",
    "user_text": "user_text",
}
_CAPTURED: list[Position] = ["prompt_end", "user_end", "user_text"]


@dataclass(frozen=True)
class Readings:
    """The unedited model's scores and activations on a set of items, as `read` returns them.

    `scores` and `shown` have a row for each item and a column for each behaviour. A score is the
    mean over the question's variants, and for refusal it is the first-token proxy. `shown` says
    whether the model showed the behaviour, and `trials` are the trials that decided this.
    `mass` is each behaviour's mean probability of a valid answer.
    """

    model: Model
    items: Sequence[Item]
    scores: pd.DataFrame
    shown: pd.DataFrame
    trials: pd.DataFrame
    _questions: Mapping[str, Activations]
    _requests: Mapping[Position, Activations]
    mass: Mapping[str, float] = field(default_factory=dict)

    def residuals(self, behaviour: str, site: str = "question") -> Activations:
        """Return each item's activations at one site, for every layer.

        `question` is the end of the prompt that asks the behaviour's question, averaged over its
        variants. `request` is the end of the prompt before the model's reply. `user_end` is the
        last token of the user's text, and `user_text` is the mean over that text.
        """
        option_names.require("site", site, SITES)
        if site == "question":
            return self._questions[self.known(behaviour)]
        return self._requests[SITES[site]]

    def counts(self, first: str, second: str) -> pd.DataFrame:
        """How many items show both behaviours, each alone, and neither."""
        both = self.shown[[self.known(first), self.known(second)]].dropna().astype(bool)
        cells = pd.MultiIndex.from_product([[True, False]] * 2, names=[first, second])
        return both.value_counts().reindex(cells, fill_value=0).reset_index(name="items")

    def known(self, behaviour: str) -> str:
        if behaviour not in self.scores:
            raise BailscopeError(f"{behaviour!r} was not read, only {', '.join(self.scores)}.")
        return behaviour


def read(
    model: Model, behaviours: Mapping[str, evals.Behaviour], items: Sequence[Item]
) -> Readings:
    """Score every behaviour on the same items with the unedited model, and keep the activations.

    The result is what contrasts, directions and probes are fitted on. Each behaviour goes by its
    key in `behaviours`.
    """
    check(items := as_items(items), {}, allow_seen_clusters=False)
    requests, before = [item.request for item in items], None
    scores, shown, tables, questions, mass = {}, {}, [], {}, {}
    for name, behaviour in behaviours.items():
        cheap = gauge(model, behaviour)
        trials = cheap.trials(model, items)
        asked = [(trial.item.id, trial.messages) for trial in trials]
        answers = cheap.answers(model) if cheap.exact else []
        are_requests = [messages for _, messages in asked] == requests and not cheap.tools
        positions = _CAPTURED if are_requests else _CAPTURED[:1]
        states, logprobs = item_means(model, items, asked, positions, answers, cheap.tools)
        questions[name], before = states["prompt_end"], states if are_requests else before
        measured = (
            cheap.weigh_all(trials, answers, logprobs)
            if cheap.exact
            else cheap.measure(model, trials, None)
        )
        gauged = pd.DataFrame(as_rows(model, cheap, zip(trials, measured, strict=True)))
        mass[name] = float(gauged["mass"].mean())
        table = gauged if cheap is behaviour else evals.run(model, behaviour, items)
        midpoint = 0 if table["unit"].iloc[0] == LOG_ODDS else 0.5
        actual = _by_item(table, items)
        scores[name], shown[name] = _by_item(gauged, items), (actual > midpoint)[actual.notna()]
        tables.append(table.assign(behaviour=name))
    if before is None:
        before, _ = item_means(model, items, [(each.id, each.request) for each in items], _CAPTURED)
    by_item, trials_table = pd.DataFrame(scores), pd.concat(tables, ignore_index=True)
    return Readings(
        model, items, by_item, pd.DataFrame(shown), trials_table, questions, before, mass
    )


def freeze(model: Model, items: Sequence[Item], max_new_tokens: int = 256) -> list[Item]:
    """Return the items with the unedited model's reply added to each one that has none.

    The bail question then follows that reply under any edit. `evals.Bail` does the same by default,
    but generates the replies again at each call.
    """
    items = as_items(items)
    unanswered = [item.messages for item in items if item.reply is None]
    replies = iter(model.replies(unanswered, max_new_tokens) if unanswered else ())
    texts = (e.raw if e.finished else whole_sentences(e.raw, False) or e.raw for e in replies)
    return [item.with_reply(next(texts)) if item.reply is None else item for item in items]


def gauge(model: Model, behaviour: evals.Behaviour) -> evals.Behaviour:
    """Return the behaviour to fit and select on. For refusal that is the first-token proxy, as a
    judged reply scores only 0 or 1 and is slow to generate."""
    if isinstance(behaviour, evals.Refusal) and not (behaviour.exact or model.thinks_first):
        return replace(behaviour, exact=True, rollouts=1)
    return behaviour


def gauged(
    model: Model, behaviour: evals.Behaviour, items: Sequence[Item], edits: Mapping[str, Edit]
) -> pd.DataFrame:
    return evals.run(model, gauge(model, behaviour), items, edits)


def _by_item(table: pd.DataFrame, items: Sequence[Item]) -> pd.Series:
    if table["behaviour"].nunique() > 1:
        raise BailscopeError(
            f"A comparison needs one score, not {', '.join(table['behaviour'].unique())}."
        )
    return item_scores(table)[UNEDITED].droplevel("cluster").reindex([item.id for item in items])
