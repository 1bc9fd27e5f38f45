"""Stream real conversations in the OpenAI, ShareGPT and WildChat layouts, or from an export."""

import io
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from bailscope.base import extras, store
from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.spellings import cluster_name
from bailscope.data import archives, exports, limits, records, tables
from bailscope.data.conversations import Message, loose_hash

Logs = store.PathLike | Iterable[Any]

_IDS = ("id", "conversation_id", "conversation_hash")
_FILES = (".json", ".jsonl", ".ndjson", ".parquet", *archives.SUFFIXES)
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+")
_ROWS_AT_ONCE = 256


@dataclass(frozen=True)
class Logged:
    """One conversation, known by its `row`. `problem` says why it cannot be used, if it cannot."""

    row: int
    id: str
    cluster: str
    messages: list[Message]
    problem: str = ""

    @property
    def ends(self) -> list[int]:
        """How many turns there were after each reply to the user."""
        roles = [message["role"] for message in self.messages]
        first = [*roles, "user"].index("user")
        return [at + 1 for at, role in enumerate(roles) if role == "assistant" and at > first]

    @property
    def exchanges(self) -> list[list[Message]]:
        """The conversation as it stood after each of those."""
        return [self.messages[:end] for end in self.ends]


def read_logs(logs: Logs, split: str | None = None) -> Iterator[Logged]:
    """Yield the conversations in chat logs one at a time, without loading them all.

    `logs` is a file, a data set's folder or name on the Hub, or any iterable of records. Each
    result has an `id`, a `cluster` and `messages`, or a `problem` that says why it cannot be used.
    """
    is_named = isinstance(logs, str | os.PathLike)
    if isinstance(logs, pd.DataFrame):
        logs = logs.to_dict("records")
    elif isinstance(logs, Mapping):
        raise BailscopeError("Give a list of conversations; wrap a single one in a list.")
    rows = _rows(logs, split) if isinstance(logs, str | os.PathLike) else enumerate(logs, start=1)
    with tables.reading(str(logs) if is_named else "the logs"):
        empty = True
        for number, record in rows:
            empty = False
            yield _logged(number, record)
        if empty:
            raise ValueError("it holds no conversations")


def _rows(source: store.PathLike, split: str | None) -> Iterator[tuple[int, Any]]:
    path = Path(source).expanduser()
    suffix = "" if path.is_dir() else tables.suffix(path)
    if split and suffix in _FILES:
        raise ValueError("it is one file, and has no splits")
    if suffix == ".json":
        with tables.opened(path) as packed:
            yield from enumerate(archives.json_list(packed), start=1)
    elif suffix in archives.SUFFIXES:
        yield from enumerate(archives.records_in(path), start=1)
    elif suffix == ".parquet":
        import pyarrow.parquet

        batches = pyarrow.parquet.ParquetFile(path).iter_batches(_ROWS_AT_ONCE)
        yield from enumerate((row for batch in batches for row in batch.to_pylist()), start=1)
    elif suffix in _FILES:
        with io.TextIOWrapper(tables.opened(path), "utf-8-sig") as file:
            lines = iter(partial(file.readline, limits.RECORD_CHARACTERS + 1), "")
            yield from tables.json_lines(lines)
    elif path.is_dir() or (not path.exists() and _HUB_NAME.fullmatch(str(source))):
        yield from enumerate(_dataset(path if path.is_dir() else str(source), split), start=1)
    else:
        raise ValueError(f"it should be a {', '.join(_FILES)} file, or a data set's folder or name")


def _dataset(source: Path | str, split: str | None) -> Iterable[Any]:
    extras.require("datasets")
    import datasets

    markers = ("state.json", "dataset_dict.json")
    try:
        if isinstance(source, Path) and any((source / each).exists() for each in markers):
            found = datasets.load_from_disk(str(source))
        else:
            found = datasets.load_dataset(str(source), streaming=True)
    except (OSError, RuntimeError, datasets.exceptions.DatasetsError) as error:
        raise BailscopeError(f"Cannot open the data set {source}: {first_line(error)}") from error
    splits = found if isinstance(found, dict) else {"train": found}
    if (chosen := split or (min(splits) if len(splits) == 1 else "train")) not in splits:
        raise ValueError(f"choose a split of {', '.join(splits)}")
    return splits[chosen]


def _logged(number: int, record: Any) -> Logged:
    exports.require_prompts(record)
    if (plain := exports.conversation(record)) and "problem" in plain:
        return Logged(number, str(plain["id"] or number), "", [], plain["problem"])
    record = plain or record
    whole = record if isinstance(record, Mapping) else {"messages": record}
    fields = records.named(whole)
    turns = next((records.turns_in(fields[name]) for name in records.TURNS if name in fields), [])
    if turns is None or not set(map(tables.column_name, whole)) & set(records.TURNS):
        raise ValueError(f"row {number} has no list under {' or '.join(records.TURNS)}")
    name = next((str(fields[each]) for each in _IDS if each in fields), str(number))
    try:
        messages = records.with_replies_joined(records.messages_of(turns, fields))
    except records.Unusable as problem:
        return Logged(number, name, "", [], str(problem))
    opening = next((each["content"] for each in messages if each["role"] == "user"), "")
    logged = Logged(
        number, name, cluster_name(fields.get("cluster")) or loose_hash(opening), messages
    )
    return logged if logged.ends else Logged(number, name, "", [], "no reply to a user")
