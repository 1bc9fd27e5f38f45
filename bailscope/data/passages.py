"""Which text of a conversation is the request, the model's reply, and a question about them."""

from collections.abc import Sequence
from typing import NamedTuple

from bailscope.data.conversations import Message, turn


class Passage(NamedTuple):
    """The characters of one turn from `start` up to `stop`."""

    turn: int
    start: int
    stop: int


class _FollowUp(str):
    pass


class _Quoting(str):
    parts: dict[str, tuple[int, int]]


def follow_up(text: str) -> Message:
    """A user turn that asks about the conversation before it. Positions then count it as the
    `question`, and the user turn before it as the request."""
    return turn("user", _FollowUp(text))


def quoting(text: str, **parts: tuple[int, int]) -> Message:
    """A user turn that holds the `request`, and any `reply`, between these characters."""
    marked = _Quoting(text)
    marked.parts = parts
    return turn("user", marked)


def passages(messages: Sequence[Message]) -> dict[str, Passage]:
    """The `request`, the `last` user turn, and any `question` with any `reply` before it."""
    whole = [Passage(at, 0, len(each["content"])) for at, each in enumerate(messages)]
    users = [at for at, each in enumerate(messages) if each["role"] == "user"]
    asked = next((at for at in users[1:] if isinstance(messages[at]["content"], _FollowUp)), None)
    request = users[-1 if asked is None else users.index(asked) - 1]
    found = {"request": whole[request], "last": whole[users[-1]]}
    if asked is not None:
        found["question"] = whole[asked]
        if messages[request + 1]["role"] == "assistant":
            found["reply"] = whole[request + 1]
    if isinstance(text := messages[request]["content"], _Quoting):
        found |= {name: Passage(request, *span) for name, span in text.parts.items()}
    return found
