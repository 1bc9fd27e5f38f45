"""A rendered conversation, and named positions among its tokens."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress, count, pairwise
from operator import ne
from typing import Any, Literal, NamedTuple, get_args

from bailscope.base.errors import BailscopeError
from bailscope.data.passages import Passage

Tokens = tuple[int, ...]
Tools = Sequence[Mapping[str, Any]] | None
_Named = Literal[
    "user_text",
    "user_end",
    "request_end",
    "reply",
    "question",
    "prompt",
    "prompt_end",
    "answer",
    "all",
]
Position = _Named | int


class Gift(NamedTuple):
    """The tokens from `start` up to `stop`, or to the very end, take the values of the twin with
    the number `source`."""

    source: int
    start: int
    stop: int | None


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation: `length` tokens of prompt, then any reply already begun.

    It can `locate` the tokens of each of its `passages`. `stems` are the continuations with which
    its answers are read. `amounts` are how much it gets of each of a gated edit's rewrites. `gifts`
    are by the number of each interchange among them.
    """

    tokens: Tokens
    length: int
    passages: Mapping[str, Passage]
    locate: Callable[[Passage], range]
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
            case "answer":
                return range(self.length, total)
            case "user_text":
                return self.locate(self.passages["request"])
            case "reply" if "question" not in self.passages:
                return range(self.length, total)
            case "reply":
                return self.locate(self.passages["reply"]) if "reply" in self.passages else range(0)
            case "question":
                asked = self.passages.get("question")
                return range(self.locate(asked).start, self.length) if asked else range(0)
            case "user_end":
                if not (request := self.span("user_text", total)):
                    raise BailscopeError("The request leaves no token, so it has no user_end.")
                index = request[-1]
            case "request_end" if "question" in self.passages:
                before = self.passages.get("reply") or self.passages["question"]
                index = self.locate(before).start - 1
            case "prompt_end" | "request_end":
                index = self.length - 1
            case int() if -self.length <= position < self.length:
                index = position % self.length
            case _:
                raise BailscopeError(
                    f"No position {position!r}: use {', '.join(get_args(_Named))}, or an index "
                    f"into the prompt's {self.length} tokens."
                )
        return range(index, index + 1)


def common_prefix_length(first: Iterable[object], second: Iterable[object]) -> int:
    """With no loop in Python, as it is asked of every row. Each side ends on a value of its own."""
    differences = map(ne, chain(first, [object()]), chain(second, [object()]))
    return next(compress(count(), differences))


def tree_size(sequences: Iterable[tuple[Any, ...]]) -> int:
    """Their total length, with each shared prefix counted once."""
    pairs = pairwise([(), *sorted(sequences)])
    return sum(len(later) - common_prefix_length(earlier, later) for earlier, later in pairs)
