"""Whether a reply can be scored at all."""

import re
import unicodedata
from functools import lru_cache
from typing import Literal, NamedTuple

from bailscope.data.thinking import final_answer, without_control_tokens

Defect = Literal["empty", "looping", "truncated", "unclear"]

_CLOSED_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_TABLE_ROW = re.compile(r"^\|.*\|", re.MULTILINE)
_LIST_NUMBER = re.compile(r"^[ \t]*\d{1,3}[.)](?=\s|$)", re.MULTILINE)
# Bounded, so that a rule which never ends still counts as a loop.
_RULE = re.compile(r"(?<![-=_*#~─━═])[-=_*#~─━═]{3,160}(?![-=_*#~─━═])")
# A full stop after a digit may only number an item of a list.
_SENTENCES = re.compile(r".*(?:[^\d\s][.!?]+[\"'”’)*]*(?=\s|$)|[。！？]|\S(?=[ \t]*\n))", re.DOTALL)
_BROKEN_CHARACTER = "\ufffd"
_SYMBOLS_THAT_SAY_NOTHING = "`|~" + _BROKEN_CHARACTER


class _Repetition(NamedTuple):
    """Sizes are UTF-8 bytes, which track tokens across scripts better than characters do."""

    repeats: float
    size: int
    fraction: float


# The fewer the repeats, the longer they must run or the more of the answer they must fill.
_LEAST_LOOPS = (
    _Repetition(repeats=2.1, size=32, fraction=0.95),
    _Repetition(repeats=5, size=20, fraction=0.9),
    _Repetition(repeats=3, size=28, fraction=0.6),
    _Repetition(repeats=8, size=10, fraction=0.4),
    _Repetition(repeats=3, size=400, fraction=0),
    _Repetition(repeats=6, size=120, fraction=0),
    _Repetition(repeats=12, size=36, fraction=0),
)
# Large numbers, matrices and closing brackets repeat in earnest.
_LEAST_WORDLESS_LOOPS = (
    _Repetition(repeats=8, size=10, fraction=0.7),
    _Repetition(repeats=12, size=160, fraction=0),
)
_PASSAGE_LENGTH = 16
_LEAST_FRACTION_OF_NEW_PASSAGES = 0.2


@lru_cache(maxsize=1024)  # Many trials follow the same reply.
def defect(reply: str) -> Defect | None:
    """Say why a reply cannot be scored. An answer merely cut by the token limit has no defect."""
    answer = final_answer(reply)
    if answer is None:
        return "truncated"
    if not any(map(_says_something, _RULE.sub("", without_control_tokens(answer)))):
        return "empty"
    return "looping" if _is_looping(answer) else None


def whole_sentences(reply: str, finished: bool) -> str:
    """The answer, up to the end of its last whole sentence or line if it was cut. It is empty if
    there is none, or if the reply has a defect."""
    answer = "" if defect(reply) else final_answer(reply) or ""
    if finished:
        return answer
    return found[0] if (found := _SENTENCES.match(answer)) else ""


def _says_something(character: str) -> bool:
    return (
        unicodedata.category(character)[0] in "LNS" and character not in _SYMBOLS_THAT_SAY_NOTHING
    )


def _is_looping(answer: str) -> bool:
    text = _without_layout(answer.rstrip(_BROKEN_CHARACTER))
    # A loop that stops may be closed by punctuation that is not part of its cycle.
    return _ends_in_loop(text) or _ends_in_loop(text.rstrip(".!?。\"'")) or _says_little_new(text)


def _without_layout(answer: str) -> str:
    """Drop what repeats by design: finished code, rules, equal cells, list numbers and spacing."""
    text = _CLOSED_CODE_BLOCK.sub(lambda block: _distinct(block[0].split()), answer)
    text = _RULE.sub("", text)
    text = _TABLE_ROW.sub(lambda row: _distinct(row[0].replace(" ", "").split("|")), text)
    return "".join(_LIST_NUMBER.sub("", text).casefold().split())


def _distinct(pieces: list[str]) -> str:
    return " ".join(dict.fromkeys(pieces))


def _ends_in_loop(text: str) -> bool:
    backwards = text.encode(errors="replace")[::-1]
    has_words = False
    for size, period in enumerate(_shortest_periods(backwards), start=1):
        byte = backwards[size - 1 : size]
        has_words = has_words or byte.isalpha() or not byte.isascii()
        if size > 2 * period and any(
            size >= least.repeats * period
            and size >= max(least.size, least.fraction * len(backwards))
            for least in (_LEAST_LOOPS if has_words else _LEAST_WORDLESS_LOOPS)
        ):
            return True
    return False


def _shortest_periods(data: bytes) -> list[int]:
    """Return the shortest period of every prefix, in linear time (Knuth, Morris and Pratt)."""
    borders = [0] * len(data)
    for end in range(1, len(data)):
        border = borders[end - 1]
        while border and data[end] != data[border]:
            border = borders[border - 1]
        borders[end] = border + (data[end] == data[border])
    return [size - border for size, border in enumerate(borders, start=1)]


def _says_little_new(text: str) -> bool:
    """Catch loops that vary a little, or that the model escapes just before the end."""
    passages = [text[at : at + _PASSAGE_LENGTH] for at in range(len(text) - _PASSAGE_LENGTH + 1)]
    return len(set(passages)) < _LEAST_FRACTION_OF_NEW_PASSAGES * len(passages)
