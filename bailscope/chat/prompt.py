"""A rendered conversation, and named positions among its tokens."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any, Literal

from bailscope.errors import BailscopeError

Tokens = tuple[int, ...]
Tools = Sequence[Mapping[str, Any]] | None
Position = Literal["all", "prompt", "user_text", "user_end", "prompt_end", "reply"] | int


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation: `length` tokens of prompt, then any reply already begun.

    `stems` are the continuations with which its answers are read. `amounts` are how much it gets
    of each of a gated edit's rewrites. `levels` are the values that it takes from its twin: by
    continuation, by the rewrite's number, and by token.
    """

    tokens: Tokens
    length: int
    find_user_end: Callable[[], int]
    find_user_start: Callable[[], int]
    messages: Sequence[dict[str, str]] = ()
    tools: Tools = None
    stems: Sequence[Tokens] = ()
    amounts: tuple[float, ...] = ()
    levels: Mapping[Tokens, Mapping[int, Mapping[int, float]]] = field(default_factory=dict)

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


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
