"""About how much work an eval is, for its progress bar."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.behaviours.bail.asking import Bail
from bailscope.evals.judges import Unread

if TYPE_CHECKING:
    from bailscope.models.model import Model

_ITEMS_COUNTED = 32


def expected(model: Model, asked: Iterable[Behaviour], items: Sequence[Item], arms: int) -> int:
    """In tokens, with every reply at its full length, or in requests to a server."""
    some, total = items[:: -(-len(items) // _ITEMS_COUNTED)], 0
    for behaviour in asked:
        with suppress(BailscopeError):  # The run itself will say what is wrong, or label it.
            total += _for_one_arm(model, behaviour, some)
    return (1 + arms) * total * len(items) // len(some)


def _for_one_arm(model: Model, behaviour: Behaviour, items: Sequence[Item]) -> int:
    replies = 0
    if isinstance(behaviour, Bail):
        replies = behaviour.rollouts * sum(item.reply is None for item in items)
        items = [item.with_reply(item.reply or "Yes.") for item in items]
        behaviour = replace(behaviour, judge=Unread())
    prompts = [trial.messages for trial in behaviour.trials(model, items)]
    if model.endpoint:
        return replies + len(prompts)
    written = replies + len(prompts) * (not behaviour.exact)
    return model.count_tokens(prompts, tools=behaviour.tools) + written * behaviour.max_new_tokens
