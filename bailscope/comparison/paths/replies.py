"""What needs the model's own replies: the route through them, and refusal as a judge sees it."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from bailscope import evals
from bailscope.comparison.paths.fitting import Fit
from bailscope.comparison.paths.questions import Ask, Questions
from bailscope.comparison.paths.swapping import Arm, edit_for
from bailscope.comparison.shares import JUDGED, OWN_REPLY, PLACEBO, REPLY, REPLY_PLACEBO, UNEDITED
from bailscope.data.items import Item
from bailscope.data.twins import Twins
from bailscope.evals.replies import whole_sentences
from bailscope.models.model import Model
from bailscope.models.side_by_side import Dealt


def written(model: Model, items: Sequence[Item], max_new_tokens: int) -> dict[str, str]:
    """By item, its reply up to the end of its last whole sentence, if it has one."""
    replies = model.replies([item.request for item in items], max_new_tokens)
    texts = (whole_sentences(each.raw, each.finished) for each in replies)
    return {item.id: text for item, text in zip(items, texts, strict=True) if text}


def swapped(
    questions: Questions, cause: str, twins: Sequence[Twins], replies: Mapping[str, str]
) -> Iterator[Ask]:
    """Each twin with its own reply and with its twin's. The placebo is the reply to the like item
    of the next pair, which is as foreign to the request but has the same cause behind it."""
    whole = {n: each for n, each in enumerate(twins) if all(item.id in replies for item in each)}
    texts = [[replies[item.id] for item in each] for each in whole.values()]
    for index, (number, each) in enumerate(whole.items()):
        given = {
            OWN_REPLY: texts[index],
            REPLY: texts[index][::-1],
            REPLY_PLACEBO: texts[(index + 1) % len(texts)],
        }
        for through, own in given.items():
            for name in (name for name in questions.names if name != "refusal"):
                for ask in questions.ask(name, each, number, replies=own):
                    output = own[ask.columns["side"] == "lacking"]
                    yield ask.kept(cause=cause, output=output, **Arm(through).columns)


def judged(fit: Fit, cause: str, twins: Sequence[Twins], max_new_tokens: int) -> pd.DataFrame:
    """Whether each twin's reply is a refusal: unedited, interchanged, and under the placebo."""
    arms = [Arm(UNEDITED), Arm("refusal"), Arm(PLACEBO)]
    asks = [
        ask.kept(behaviour=JUDGED, cause=cause, **arm.columns)
        for number, each in enumerate(twins)
        for ask in fit.questions.ask("refusal", each, number, 0)
        for arm in arms
    ]
    edit = Dealt(tuple(edit_for(fit, arm, cause, twins) for arm in arms[1:]), (None, 0, 1))
    refusal: evals.Behaviour = replace(
        asks[0].behaviour, exact=False, max_new_tokens=max_new_tokens
    )
    rows = refusal.measure(fit.questions.model, [each.trial for each in asks], edit)  # type: ignore[arg-type]
    return pd.DataFrame(
        {**ask.columns, **{name: row[name] for name in ("score", "mass", "output")}}
        for ask, row in zip(asks, rows, strict=True)
    )
