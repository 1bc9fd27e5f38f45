"""Other ways to put a request, for a server that rejects the usual one."""

import re
from collections.abc import Iterator
from typing import Any

from bailscope.data.conversations import alternating
from bailscope.models.served.answers import Json

# Beyond OpenAI's parameters. Many servers otherwise draw from only the likeliest few tokens, and
# apply the checkpoint's penalty even to a greedy reply.
NO_PENALTY = {"repetition_penalty": 1.0}
WHOLE_DISTRIBUTION = {"top_k": 0, "min_p": 0.0, **NO_PENALTY}
ROLES = re.compile(r"system (?:role|message|prompt)|roles? must alternate|developer instr", re.I)

_OPTIONAL = ("top_p", "seed", "temperature", *WHOLE_DISTRIBUTION)


def changes(sent: Json, complaint: str, is_greeting: bool) -> Iterator[Json]:
    """What to try next, the likeliest first. None stands for leaving a parameter out."""
    named = [name for name in _OPTIONAL if name in sent and re.search(rf"\b{name}\b", complaint)]
    if "max_completion_tokens" in complaint and "max_tokens" in sent:
        yield {"max_tokens": "max_completion_tokens"}
    if named == ["top_k"] and not sent["top_k"]:
        yield {"top_k": -1}
    # A complaint of several may only list those that it does take.
    for names in (set(named) & set(WHOLE_DISTRIBUTION), named[:1]):
        if names:
            yield dict.fromkeys(names)
    if ROLES.search(complaint) and alternating(sent["messages"]) != sent["messages"]:
        yield {"messages": "alternating"}
    # Some do not say what they object to. If it is not the prompt, it is likeliest to be these.
    if is_greeting and (unusual := sent.keys() & WHOLE_DISTRIBUTION):
        yield dict.fromkeys(unusual)


def applied(request: Json, learned: Json) -> Json:
    sent: dict[str, Any] = {}
    for name, value in request.items():
        if name not in learned:
            sent[name] = value
        elif name == "messages":
            sent[name] = alternating(value)
        elif name == "max_tokens":
            sent[learned[name]] = value
        elif learned[name] is not None:
            sent[name] = learned[name]
    return sent
