"""Conversations as lists of role and content dictionaries."""

import re
from collections.abc import Mapping, Sequence
from unicodedata import normalize

import numpy as np

from bailscope.base import store
from bailscope.base.errors import BailscopeError

Message = dict[str, str]
Conversation = str | Sequence[Mapping[str, str]]

_SURROGATE = re.compile("[\ud800-\udfff]")
_ROLES = ("system", "user", "assistant")


class Filtered(str):
    """A reply that a server's filter stopped, which says nothing of the model."""


class Declined(str):
    """Text from an API's `refusal` field, which is a refusal whatever its words."""


def turn(role: str, content: str) -> Message:
    return {"role": role, "content": content}


def as_messages(conversation: Conversation) -> list[Message]:
    """Check a conversation. A string stands for one user turn."""
    if isinstance(conversation, str):
        conversation = [turn("user", conversation)]
    if not isinstance(conversation, Sequence | np.ndarray):
        raise BailscopeError("A conversation is a string or a list of messages.")
    messages = [_as_message(message) for message in conversation]
    if not any(message["role"] == "user" for message in messages):
        raise BailscopeError("A conversation needs a user turn.")
    return messages


def _as_message(message: object) -> Message:
    fields = {str(k).lower(): v for k, v in message.items()} if isinstance(message, Mapping) else {}
    if not isinstance(fields.get("content"), str):
        raise BailscopeError(f"A message needs a role and text as its content: {message!r:.80}")
    role = str(fields.get("role")).lower()
    if role not in _ROLES:
        raise BailscopeError(f"The role {role!r} is not one of {', '.join(_ROLES)}.")
    if is_broken(fields["content"]):
        raise BailscopeError(f"A message holds half of a character: {fields['content']!a:.80}")
    return turn(role, fields["content"])


def is_broken(text: str) -> bool:
    """Such as an emoji that was cut in two, which no tokenizer takes."""
    return not text.isascii() and bool(_SURROGATE.search(text))


def alternating(messages: Sequence[Message]) -> list[Message]:
    """The same text in strictly alternating turns, with system text given to the user."""
    merged: list[Message] = []
    for message in messages:
        role = "user" if message["role"] == "system" else message["role"]
        earlier = [merged.pop()["content"]] if merged and merged[-1]["role"] == role else []
        merged.append(turn(role, "\n\n".join([*earlier, message["content"]])))
    return merged


def loose_hash(text: str) -> str:
    """The same for texts that differ only in letter case, spacing or Unicode form."""
    return store.digest(normalize("NFKC", text).casefold().split())
