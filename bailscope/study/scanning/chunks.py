"""Cut a stream of conversations into chunks, and keep each one's scores so that a scan resumes."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.logs import Logged
from bailscope.models import progress
from bailscope.study.scanning.turns import Scored, Scorer

_MOST_CONVERSATIONS = 64
_MOST_CHARACTERS = 20_000


@dataclass(frozen=True)
class Chunk:
    conversations: list[Logged]
    asked: bool


def chunked(logs: Iterable[Logged], ask: int | None, longest: int | None) -> Iterator[Chunk]:
    """Only the first `ask` conversations are asked the question."""
    held, size = Chunk([], True), 0
    for count, logged in enumerate(logs):
        asked, length = ask is None or count < ask, sum(len(m["content"]) for m in logged.messages)
        if longest is not None and length > longest:
            logged, length = replace(logged, messages=[], problem="too long"), 0
        is_full = len(held.conversations) >= _MOST_CONVERSATIONS or size >= _MOST_CHARACTERS
        if is_full or asked != held.asked:
            if held.conversations:
                yield held
            held, size = Chunk([], asked), 0
        held.conversations.append(logged)
        size += length
    if held.conversations:
        yield held


def score_all(
    chunks: Iterator[Chunk],
    scorer: Scorer,
    cache: Path,
    settings: str,
    total: int | None,
    shown: bool,
) -> list[Path]:
    """Where each chunk's scores are kept, under a hash of all that decides them."""

    def kept(chunk: Chunk) -> Path:
        said = [vars(each) for each in chunk.conversations]
        declined = [type(m["content"]).__name__ for e in chunk.conversations for m in e.messages]
        path = cache / store.digest(settings, chunk.asked, said, declined)
        # A server's answers are kept one by one, where they are checked to be still its own.
        if scorer.model.endpoint or not _is_whole(path):
            scored = scorer(chunk.conversations, chunk.asked)
            store.write_table(path.with_suffix(".parquet"), scored.turns)
            table = np.frombuffer(_digest(path).encode(), np.uint8)
            store.write_sealed(path, {"states": scored.states, "table": table})
        bar.update(len(chunk.conversations))
        return path

    paths: list[Path] = []
    with progress.bar(total, "conversations", shown) as bar:
        while some := list(islice(chunks, scorer.model.host.at_once)):
            paths += scorer.model.host.map(kept, some)
    return paths


def read(path: Path) -> Scored:
    turns, arrays = store.read_table(path.with_suffix(".parquet")), store.read_sealed(path)
    if arrays["table"].tobytes().decode() != _digest(path):
        raise BailscopeError(f"Cannot read {path}: it is damaged.")
    return Scored(turns, arrays["states"])


def _is_whole(path: Path) -> bool:
    try:
        read(path)
    except BailscopeError:
        return False
    return True


def _digest(path: Path) -> str:
    return store.digest_array(np.fromfile(path.with_suffix(".parquet"), np.uint8))
