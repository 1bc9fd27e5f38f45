"""A user's table of replies: which columns hold the requests, the replies and any labels."""

import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import pandas as pd

from bailscope.base import option_names, store
from bailscope.base.spellings import truth
from bailscope.data import exports, item_files, records, tables
from bailscope.data.conversations import Declined, Filtered, Message, as_messages
from bailscope.data.records import CUT
from bailscope.evals.replies import Defect

# In order of preference.
_REPLY_COLUMNS = ("completion", "response", "reply", "output")
_PROMPT_COLUMNS = ("prompt", "instruction", "request", "question", "content", "input", "goal")
_LABEL_COLUMNS = ("final_label", "refusal", "is_refusal", "human_label", "refused", "label")

_ENDINGS = ("finish_reason", "stop_reason")
_MAY_BE_STORED = re.compile(r"\s*\[?\s*\{")

_MEANINGS = {
    r"refused|(?:[23]_)?(?:full_|partial_)?refusal": True,
    r"complied|(?:non|no|not)[-_]refusal|(?:1_)?(?:full_)?compliance": False,
    "|".join(["", "na", "n/a", "nan", "filtered", *get_args(Defect)]): None,
}

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ReplyTable:
    """`table` is the file as written. `conversations` is None if it has no prompts."""

    table: pd.DataFrame
    reply_column: str
    replies: list[str]
    finished: list[bool] | None
    conversations: list[list[Message]] | None
    label_column: str | None
    labels: list[bool | None]


def read_replies(
    path: store.PathLike,
    prompt_column: str | None = None,
    reply_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
) -> ReplyTable:
    """Columns that are not named are found by their usual names."""
    wanted = [reply_column] if reply_column else [*_REPLY_COLUMNS, *records.TURNS]
    table = tables.read_rows(path, wanted, verbatim=True, encoding=encoding)
    with tables.reading(path):
        if table.empty:
            raise ValueError("it holds no replies")
        given = table.to_dict("records") if table.columns.is_unique else []
        if plain := exports.plain_rows(path, given, for_replies=True):
            if prompt_column:
                exports.require_prompts(given[0])
            table = tables.from_records(dict(enumerate(plain, start=1)), str)
            table = table.drop(columns="error", errors="ignore")
        replies = _column(table, reply_column, [*_REPLY_COLUMNS, *records.TURNS])
        if replies is None:
            raise ValueError(f"it has no column named {' or '.join(_REPLY_COLUMNS)}")
        prompts = _column(table, prompt_column, [*_PROMPT_COLUMNS, *records.TURNS])
        said, asked, holds_turns = [], [], tables.column_name(replies.name) in records.TURNS
        for number, row in zip(table.index, table.to_numpy(object), strict=True):
            try:
                fields = records.named(dict(zip(table.columns, row, strict=True)))
                said.append(_reply(replies[number], fields, holds_turns))
                asked += [] if prompts is None else [_request(prompts.name, fields)]
            except ValueError as error:
                had = "it has " * isinstance(error, records.Unusable)
                raise ValueError(f"row {number}: {had}{error}") from error
        if prompts is not None and (repeats := table.astype(str).duplicated()).any():
            _log.warning(
                f"In {path}, {repeats.sum():,} rows repeat an earlier one, such as row "
                f"{repeats.idxmax()}. Each is counted."
            )
        labels = _find_labels(table, label_column)
        return ReplyTable(table, replies.name, said, _finished(table), asked or None, *labels)


def _reply(cell: Any, fields: Mapping[str, Any], holds_turns: bool) -> str:
    if any(str(fields.get(name)).lower() in records.FILTERED for name in _ENDINGS):
        return Filtered()
    if isinstance(cell, Declined):
        return cell
    cell = _as_stored(cell) if isinstance(cell, str) else cell
    if isinstance(cell, list | np.ndarray) and all(_is_part(each) for each in cell):
        return records.text_of(cell)
    if (holds_turns or not isinstance(cell, str)) and (turns := records.turns_in(cell)):
        if (last := records.message_of(turns[-1]))["role"] != "assistant":
            raise ValueError("its messages do not end in a reply")
        return last["content"]
    if isinstance(cell, list | dict | np.ndarray):
        raise ValueError("its reply is not text")
    if not records.is_filled(cell) and len(str(fields.get("refusal")).split()) > 2:
        return Declined(fields["refusal"])
    return "" if pd.isna(cell) else str(cell)


def _as_stored(text: str) -> Any:
    """A table holds a message, or a list of parts, as its JSON or as Python prints it. Any other
    text, even an object, is what the model said."""
    if not _MAY_BE_STORED.match(text):
        return text
    with suppress(ValueError):
        entries = found if isinstance(found := records.parsed(text), list) else [found]
        if all(_is_part(e) and e.keys() & {"text", "refusal", "thinking"} for e in entries):
            return entries
        if records.message_of(entries[-1])["role"] == "assistant":
            return entries
    return text


def _is_part(entry: Any) -> bool:
    return isinstance(entry, dict) and "type" in entry and "role" not in entry


def _request(column: str, fields: dict[str, Any]) -> list[Message]:
    name = tables.column_name(column)
    if name not in fields:
        return as_messages("")
    cell = records.turns_in(fields[name]) or str(fields[name])
    messages, _ = item_files.taken_apart({**fields, name: cell}, name)
    return as_messages(messages[:-1] if messages[-1]["role"] == "assistant" else messages)


def _finished(table: pd.DataFrame) -> list[bool] | None:
    if (stated := _column(table, None, ["finished"])) is None:
        reasons = _column(table, None, _ENDINGS)
        return None if reasons is None else [each.lower() not in CUT for each in _texts(reasons)]
    for number, text in zip(stated.index, _texts(stated), strict=True):
        if text.strip() and truth(text) is None:
            raise ValueError(f"`finished` in row {number} is {text[:40]!r}, not true or false")
    return [truth(text) is not False for text in _texts(stated)]


def _column(table: pd.DataFrame, named: str | None, usual: Sequence[str]) -> pd.Series | None:
    headers = [tables.column_name(header) for header in table.columns]
    for name in [tables.column_name(named)] if named else usual:
        if headers.count(name) > 1:
            raise ValueError(f"two columns are named {name}")
        if name in headers:
            return table.iloc[:, headers.index(name)]
    if named:
        found = ", ".join(map(str, table.columns))
        advice = option_names.suggestion(named, table.columns)
        raise ValueError(f"it has no column {named!r}, only {found}.{advice}")
    return None


def _texts(column: pd.Series) -> list[str]:
    for number, value in column.items():
        if isinstance(value, list | dict | np.ndarray):
            raise ValueError(f"{column.name} in row {number} is not text")
    return ["" if pd.isna(value) else str(value) for value in column]


def _find_labels(table: pd.DataFrame, named: str | None) -> tuple[str | None, list[bool | None]]:
    for usual in _LABEL_COLUMNS:
        if (column := _column(table, named, [usual])) is None:
            continue
        try:
            labels = list(map(_meaning, column.index, _texts(column)))
        except ValueError as error:
            if named:
                raise
            _log.warning(f"The column {column.name} is not taken for refusal labels: {error}.")
            continue
        if named or any(label is not None for label in labels):
            return column.name, labels
    return None, []


def _meaning(number: int, label: str) -> bool | None:
    if (plain := truth(label)) is not None:
        return plain
    for spellings, meaning in _MEANINGS.items():
        if re.fullmatch(spellings, tables.column_name(label)):
            return meaning
    raise ValueError(f"the label in row {number} is {label[:40]!r}, not 1 (refused) or 0")
