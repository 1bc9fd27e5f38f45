"""Judge a table of replies, and save it with the verdicts beside them."""

import logging
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data import records, tables
from bailscope.data.spreadsheets import write_csv
from bailscope.evals.agreement import Agreement
from bailscope.evals.chat_judge import ChatJudge
from bailscope.evals.encoder_judge import EncoderJudge
from bailscope.evals.judges import REFUSED, Judge, spoken, verdicts
from bailscope.evals.options import Judging
from bailscope.evals.reply_tables import ReplyTable, read_replies

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Judged:
    source: ReplyTable
    judge: str
    labels: list[str]
    kinds: list[str | None]
    categories: list[str | None] | None = None

    @property
    def counts(self) -> dict[str, int]:
        return {**dict.fromkeys(REFUSED, 0), **Counter(self.labels)}

    @property
    def agreement(self) -> Agreement | None:
        if self.source.label_column is None:
            return None
        return Agreement.of(self.source.labels, map(REFUSED.get, self.labels))

    @property
    def _sorted(self) -> dict[str, dict[str, int]]:
        ways = {"kind": self.kinds, "category": self.categories or []}
        return {
            way: dict(Counter(filter(None, e)).most_common()) for way, e in ways.items() if any(e)
        }

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,} {label}" for label, count in self.counts.items())
        said = f"Column {self.source.reply_column}, judged by {self.judge}: {counts}"
        against = f"\n\nAgainst the labels in column {self.source.label_column}:\n{self.agreement}"
        for name, each in self._sorted.items():
            said += f"\nRefusals by {name}: " + ", ".join(f"{n:,} {k}" for k, n in each.items())
        return said + against * bool(self.agreement)

    def save(self, path: store.PathLike, kinds: bool = False) -> None:
        """The source's rows and columns, then the verdicts, as CSV."""
        refused = pd.array([REFUSED.get(label) for label in self.labels], dtype="Int8")
        table = self.source.table
        added = {"refused": refused, "judge_label": self.labels}
        if self.categories is not None:
            added["refusal_category"] = self.categories
        if kinds:
            added["refusal_kind"] = self.kinds
        for name, values in added.items():
            table = _making_room(table, name).assign(**{name: values})
        write_csv(path, table)

    def to_dict(self) -> dict[str, Any]:
        return {
            "judge": self.judge,
            "reply_column": self.source.reply_column,
            "label_column": self.source.label_column,
            "rows": len(self.labels),
            "counts": self.counts,
            "refusals": self._sorted,
            "agreement": self.agreement.to_dict() if self.agreement else None,
        }


def judge_file(
    path: store.PathLike,
    out: store.PathLike | None = None,
    *,
    judge: Judge | None = None,
    prompt_column: str | None = None,
    reply_column: str | None = None,
    label_column: str | None = None,
    encoding: str | None = None,
    categories: store.PathLike | None = None,
    kinds: bool = False,
    **choosing: Any,
) -> Judged:
    """Label a table's replies, and given `out` save it with the labels. In place of a `judge`,
    `choosing` may hold the options of `bailscope judge`, such as `classifier`. A chat judge
    sorts the refusals into the `categories` of a file."""
    source = read_replies(path, prompt_column, reply_column, label_column, encoding)
    options = Judging.of(**choosing)
    if out is not None:
        _check_destination(path, out)
    described = None if categories is None else _read_categories(categories)
    if described is not None and not (isinstance(judge, ChatJudge) or options.chat_judge):
        raise BailscopeError(
            "Only a chat model can sort refusals into categories: give --chat-judge."
        )
    judged = judge_table(source, judge := judge or options.judge())
    if kinds and not isinstance(judge, EncoderJudge):  # Only the default judge tells them apart.
        told = zip(judged.labels, judge_table(source, EncoderJudge()).kinds, strict=True)
        own = [kind or "will not" if label == "refused" else None for label, kind in told]
        judged = replace(judged, kinds=own)
    if described is not None and isinstance(judge, ChatJudge) and source.conversations:
        rows = [row for row, label in enumerate(judged.labels) if label == "refused"]
        said = [source.conversations[e] for e in rows], [spoken(source.replies[e]) for e in rows]
        found = dict(zip(rows, judge.sort(*said, described), strict=True))
        judged = replace(judged, categories=list(map(found.get, range(len(judged.labels)))))
    if out is not None:
        judged.save(out, kinds)
    return judged


def judge_table(source: ReplyTable, judge: Judge) -> Judged:
    if source.conversations is None and not isinstance(judge, EncoderJudge):
        raise BailscopeError(
            "This judge reads the request too: name it with --prompt-column. A batch's output has "
            "no prompts, so use the default judge for one."
        )
    conversations = source.conversations or [[] for _ in source.replies]
    found = verdicts(judge, conversations, source.replies, source.finished)
    return Judged(source, judge.name, [e.label for e in found], [e.kind for e in found])


def _read_categories(path: store.PathLike) -> dict[str, str]:
    rows = map(records.named, tables.read_rows(path, ["category", "name"]).to_dict("records"))
    pairs = [(e.get("category", e.get("name")), e.get("description", "")) for e in rows]
    found = {
        str(name).strip(): " ".join(str(about).split()) for name, about in pairs if name is not None
    }
    if len(found) != len(pairs) or not 2 <= len(found) <= 26:
        raise BailscopeError(f"{path} should hold 2 to 26 rows, each with a category of its own.")
    return found


def _check_destination(source: store.PathLike, destination: store.PathLike) -> None:
    """Fail before the judge has done any work."""
    out = Path(destination)
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise BailscopeError(f"The verdicts are written as CSV: {out} should be a .csv file.")
    if out.exists() and out.samefile(source):
        raise BailscopeError(f"{out} is the input file; write the verdicts to another.")


def _making_room(table: pd.DataFrame, name: str) -> pd.DataFrame:
    taken = {tables.column_name(header): header for header in table.columns}
    if name not in taken:
        return table
    free = f"{name}_input"
    while free in taken:
        free += "_input"
    _log.warning(f"The file's own column {taken[name]} is kept as {free}.")
    return table.rename(columns={taken[name]: free})
