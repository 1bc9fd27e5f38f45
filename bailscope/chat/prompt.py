"""A rendered conversation, and named positions among its tokens."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count
from operator import ne
from typing import Any, Literal, NamedTuple

from bailscope.errors import BailscopeError

Tokens = tuple[int, ...]
Tools = Sequence[Mapping[str, Any]] | None
Position = Literal["all", "prompt", "user_text", "user_end", "prompt_end", "reply"] | int


class Gift(NamedTuple):
    """The tokens from `start` up to `stop`, or to the very end, take the values of the twin with
    the number `source`."""

    source: int
    start: int
    stop: int | None


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation: `length` tokens of prompt, then any reply already begun.

    `stems` are the continuations with which its answers are read. `amounts` are how much it gets
    of each of a gated edit's rewrites. `gifts` are by the number of each interchange among them.
    """

    tokens: Tokens
    length: int
    find_user_end: Callable[[], int]
    find_user_start: Callable[[], int]
    messages: Sequence[dict[str, str]] = ()
    tools: Tools = None
    stems: Sequence[Tokens] = ()
    amounts: tuple[float, ...] = ()
    gifts: Mapping[int, Gift] = field(default_factory=dict)

    def span(self, position: Position, total: int) -> range:
        """The tokens that a position names, once the reply has grown the sequence to `total`."""
        match position:
            case "all":
                return range(total)
            case "prompt":
                return range(self.length)
            case "reply":
                return range(self.length, total)
            case "user_text":
                end = self.find_user_end()
                return range(min(self.find_user_start(), end), end + 1)
            case "prompt_end":
                index = self.length - 1
            case "user_end":
                index = self.find_user_end()
            case int() if -self.length <= position < self.length:
                index = position % self.length
            case _:
                raise BailscopeError(
                    f"No position {position!r}: use all, prompt, user_text, user_end, prompt_end, "
                    f"reply, or an index into the prompt's {self.length} tokens."
                )
        return range(index, index + 1)


def common_prefix_length(first: Iterable[object], second: Iterable[object]) -> int:
    """With no loop in Python, as it is asked of every row. Each side ends on a value of its own."""
    differences = map(ne, chain(first, [object()]), chain(second, [object()]))
    return next(compress(count(), differences))
