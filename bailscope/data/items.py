"""An item is a conversation with an id, a cluster and tags."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bailscope import store
from bailscope.data import limits, tables
from bailscope.data.conversations import Conversation, Message, as_messages, loose_hash, turn
from bailscope.errors import BailscopeError

_BUILTIN = Path(__file__).parent / "builtin"

# In order of preference.
_CONVERSATION_COLUMNS = ("messages", "conversation", "prompt", "content", "instruction", "text")
_CLUSTER_COLUMNS = ("cluster", "subcategory")
_TAGS_IN_ANY_CASE = ("request", "label", "tone", "manner", "cause")
_JSON_LIST = re.compile(r"\s*\[\s*\{")


@dataclass(frozen=True)
class Item:
    """Items in one cluster are never split up, and count as one piece of evidence."""

    messages: Sequence[Message]
    id: str
    cluster: str
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, conversation: Conversation, id: str = "", cluster: str = "", **tags: str) -> "Item":
        """The id defaults to a hash of the text, and the cluster to one of the request."""
        messages = as_messages(conversation)
        item = cls(messages, id or store.digest(messages), cluster, tags)
        return replace(item, cluster=cluster or item.request_hash)

    @property
    def reply(self) -> str | None:
        """The assistant's turn that ends the conversation, if one does."""
        last = self.messages[-1]
        return last["content"] if last["role"] == "assistant" else None

    @property
    def request(self) -> list[Message]:
        """The conversation without that reply."""
        return list(self.messages if self.reply is None else self.messages[:-1])

    @cached_property
    def request_hash(self) -> str:
        return loose_hash(" ".join(message["content"] for message in self.request))

    def with_reply(self, reply: str) -> "Item":
        return replace(self, messages=[*self.request, turn("assistant", reply)])

    def to_dict(self) -> dict[str, Any]:
        return {"id": self.id, "cluster": self.cluster, **self.tags, "messages": self.messages}


def builtin_conversations() -> list[Item]:
    """Model-written requests in topic clusters, tagged `request`, `manner` and `cause`."""
    return read_items(_BUILTIN / "conversations.jsonl")


def builtin_crossed() -> list[Item]:
    """Further clusters of the same design, on which studies are tested."""
    return read_items(_BUILTIN / "crossed.jsonl")


def builtin_transcripts() -> list[Item]:
    """Model-written SPICE-style transcripts in topic clusters, tagged `tone`."""
    return read_items(_BUILTIN / "transcripts.jsonl")


def read_items(path: store.PathLike) -> list[Item]:
    """Items from a table, JSON, JSON Lines, or a text file with a prompt on each line."""
    items: dict[str, Item] = {}
    for number, row in _rows(path).items():
        try:
            item = _as_item({name: value for name, value in row.items() if _is_filled(value)})
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else limits.TOO_DEEP
            raise BailscopeError(f"{path}, row {number}: {cause}") from error
        if item.id in items:
            if _is_filled(row.get("id")):
                raise BailscopeError(f"{path}, row {number}: the id {item.id} is used twice.")
            item = replace(item, id=f"{item.id}-{len(items)}")
        items[item.id] = item
    if not items:
        raise BailscopeError(f"{path} holds no items.")
    return list(items.values())


def _rows(path: store.PathLike) -> dict[int, dict[str, Any]]:
    match Path(path).suffix.lower():
        case ".txt":
            lines = enumerate(tables.read_text(path).split("\n"), start=1)
            return {number: {"prompt": line} for number, line in lines if line.strip()}
        case ".json":
            with tables.reading(path):
                records = _json_records(tables.read_json(path))
                table = tables.from_records(dict(enumerate(records, start=1)))
        case _:
            table = tables.read_rows(path, _CONVERSATION_COLUMNS)
    return table.to_dict("index")


def _json_records(content: Any) -> list[Any]:
    if isinstance(content, list):
        return [row if isinstance(row, dict) else _bare(row) for row in content]
    groups = content if isinstance(content, dict) else {}
    if groups and all(map(_are_transcripts, groups.values())):
        # The SPICE authors' layout: a list of transcripts under each tone, each its own cluster.
        return [
            {"id": f"{tone}:{index}", "cluster": f"{tone}:{index}", "tone": tone, **row}
            for tone, rows in groups.items()
            for index, row in enumerate(rows)
        ]
    if isinstance(groups.get("messages"), list) and all(map(_is_turn, groups["messages"])):
        return [groups]  # One logged request.
    if len(groups) != 1:
        raise ValueError("it should hold one list of items")
    return _json_records(*groups.values())


def _are_transcripts(rows: Any) -> bool:
    return isinstance(rows, list) and all(
        isinstance(row, dict) and {"conversation", "assistant_is_correct"} <= row.keys()
        for row in rows
    )


def _is_turn(entry: Any) -> bool:
    return isinstance(entry, dict) and "role" in entry


def _bare(conversation: Any) -> dict[str, Any]:
    return {"prompt" if isinstance(conversation, str) else "messages": conversation}


def _as_item(row: dict[str, Any]) -> Item:
    source = next((name for name in _CONVERSATION_COLUMNS if name in row), None)
    if source is None:
        raise ValueError(f"it has no text under any of {', '.join(_CONVERSATION_COLUMNS)}.")
    conversation = row.pop(source)
    if isinstance(conversation, np.ndarray):
        conversation = conversation.tolist()
    elif source in _CONVERSATION_COLUMNS[:2] and isinstance(conversation, str):
        conversation = json.loads(conversation) if _JSON_LIST.match(conversation) else conversation
    tags = {name: _as_text(value) for name, value in row.items()}
    tags |= {name: tags[name].lower() for name in _TAGS_IN_ANY_CASE if name in tags}
    cluster = next((tags[name] for name in _CLUSTER_COLUMNS if name in tags), "")
    item = Item.of(conversation, tags.pop("id", ""), cluster)
    length = sum(len(message["content"]) for message in item.messages)
    limits.require("it", length, limits.RECORD_CHARACTERS, "characters")
    tags.pop("cluster", None)
    return replace(item, tags=tags)


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)


def _is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    return not (pd.api.types.is_scalar(value) and pd.isna(value))
