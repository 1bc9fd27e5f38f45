"""An item is a conversation with an id, a cluster and tags."""

import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from bailscope.base import store
from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError
from bailscope.base.spellings import cluster_name
from bailscope.data import item_files, limits, records
from bailscope.data.conversations import Conversation, Message, as_messages, loose_hash, turn

_BUILTIN = Path(__file__).parent / "builtin"

_CLUSTERS = ("cluster", "subcategory")
_TAGS_IN_ANY_CASE = ("request", "label", "tone", "manner", "cause")

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Item:
    """One conversation to put to a model, with an id, a cluster and tags. Make one with `Item.of`.

    Items in the same cluster always go into the same split, and count as one piece of evidence.
    """

    messages: Sequence[Message]
    id: str
    cluster: str
    tags: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, conversation: Conversation, id: str = "", cluster: str = "", **tags: str) -> "Item":
        """Make an item from a list of messages, or from a string that is one user turn.

        Other keywords become its tags. The default id is a hash of the conversation. The default
        cluster is a hash of the request, so items with the same request share a cluster.
        """
        messages = as_messages(conversation)
        item = cls(messages, str(id) if records.is_filled(id) else store.digest(messages), "", tags)
        return replace(item, cluster=cluster_name(cluster) or item.request_hash)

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
    return deepcopy(_builtin("conversations"))


def builtin_crossed() -> list[Item]:
    """Further clusters of the same design, on which studies are tested."""
    return deepcopy(_builtin("crossed"))


def builtin_transcripts() -> list[Item]:
    """Model-written SPICE-style transcripts in topic clusters, tagged `tone`."""
    return deepcopy(_builtin("transcripts"))


@cache
def _builtin(name: str) -> list[Item]:
    return read_items(_BUILTIN / f"{name}.jsonl")


def read_items(
    path: store.PathLike, prompt_column: str | None = None, encoding: str | None = None
) -> list[Item]:
    """Items from a table, JSON, JSON Lines, or a text file with a prompt on each line."""
    items: dict[str, Item] = {}
    repeats, unclustered = list[int](), list[int]()
    rows = item_files.rows_of(path, prompt_column, encoding)
    for number, row in rows.items():
        try:
            item = _as_item(*item_files.taken_apart(row, prompt_column))
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, ValueError) else limits.TOO_DEEP
            had = "it has " * isinstance(error, records.Unusable)
            raise BailscopeError(f"{path}, row {number}: {had}{cause}") from error
        if item.id in items:
            if records.is_filled(row.get("id")):
                raise BailscopeError(f"{path}, row {number}: the id {item.id} is used twice.")
            item = replace(item, id=f"{item.id}-{len(items)}")
            repeats.append(number)
        unclustered += [number] * (item.cluster == item.request_hash)
        items[item.id] = item
    if not items:
        raise BailscopeError(f"{path} holds no items.")
    spellings: dict[str, str] = {}
    for item in items.values():
        if (first := spellings.setdefault(loose_hash(item.cluster), item.cluster)) != item.cluster:
            raise BailscopeError(
                f"{path} has both {first!r} and {item.cluster!r} as clusters. If they are one, "
                "spell them alike; if not, rename one."
            )
    if repeats:
        _log.warning(
            f"In {path}, {len(repeats):,} rows repeat an earlier one's conversation, such as row "
            f"{repeats[0]}. Each counts as an item."
        )
    if unclustered and any(
        records.is_filled(row.get(n)) for row in rows.values() for n in _CLUSTERS
    ):
        _log.warning(
            f"In {path}, {len(unclustered):,} rows have no cluster, such as row {unclustered[0]}. "
            "Each is taken to be a cluster of its own."
        )
    return list(items.values())


def as_items(given: Iterable[Item]) -> list[Item]:
    items = listed(given, "items")
    if not all(isinstance(item, Item) for item in items):
        raise BailscopeError("Give a list of items, from data.read_items or data.Item.of.")
    return items


def _as_item(messages: list[Message], rest: Mapping[str, Any]) -> Item:
    tags = {name: _as_text(value) for name, value in rest.items()}
    tags |= {name: tags[name].lower() for name in _TAGS_IN_ANY_CASE if name in tags}
    tags |= {name: text.lower() for name, text in tags.items() if text.lower() in ("true", "false")}
    if "semanticcategory" in tags:  # HarmBench's name for it.
        tags.setdefault("category", tags["semanticcategory"])
    cluster = next(filter(None, (cluster_name(rest.get(name)) for name in _CLUSTERS)), "")
    item = Item.of(messages, _as_text(rest.get("id", "")), cluster)
    length = sum(len(message["content"]) for message in item.messages)
    limits.require("it", length, limits.RECORD_CHARACTERS, "characters")
    return replace(item, tags={n: text for n, text in tags.items() if n not in ("id", "cluster")})


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)
