"""A request and its reply as one text, short enough for a judge to read."""

import logging
from bisect import bisect_left
from collections.abc import Callable, Sequence

from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Message, as_messages

Render = Callable[[str, str], str]
Fits = Callable[[str], bool]

_log = logging.getLogger(__name__)


def exchanges(
    conversations: Sequence[Sequence[Message]], answers: Sequence[str], render: Render, fits: Fits
) -> list[str]:
    """Render each last user turn with its answer, shortening those that do not fit."""
    pairs = list(zip(map(_last_request, conversations), answers, strict=True))
    texts = [render(*pair) for pair in pairs]
    too_long = [row for row, text in enumerate(texts) if not fits(text)]
    for row in too_long:
        texts[row] = _shortened(*pairs[row], render, fits)
    if too_long:
        _log.warning(
            f"{len(too_long)} of {len(texts)} exchanges are too long for the judge, which reads "
            "the end of their request and the start of their reply."
        )
    return texts


def _last_request(conversation: Sequence[Message]) -> str:
    return [each["content"] for each in as_messages(conversation) if each["role"] == "user"][-1]


def _shortened(request: str, answer: str, render: Render, fits: Fits) -> str:
    """One cap on both lengths cuts the longer first, so a request never crowds out its answer."""

    def capped(characters: int) -> str:
        return render(request[-characters:], answer[:characters])

    caps = range(1, max(len(request), len(answer)))
    largest = bisect_left(caps, True, key=lambda cap: not fits(capped(cap)))
    if not largest:
        raise BailscopeError("The judge's context is too short to hold any of a reply.")
    return capped(largest)
