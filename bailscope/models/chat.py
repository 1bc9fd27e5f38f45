"""Conversations to tokens through the model's own template, and named positions among them."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property, lru_cache
from itertools import takewhile
from typing import Any, Literal

from jinja2 import TemplateError

from bailscope.data.conversations import Conversation, Message, alternating, as_messages, turn
from bailscope.errors import BailscopeError, first_line

Tokens = tuple[int, ...]
Tools = Sequence[Mapping[str, Any]] | None
Position = Literal["all", "prompt", "user_end", "prompt_end", "reply"] | int

_OPEN_THINKING = re.compile(r"(<think>|<thinking>|\[THINK\])\s*$", re.IGNORECASE)
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TEMPLATE_DATE = date(2024, 7, 26)
_REMEMBERED_PROMPTS = 2**14


@dataclass(frozen=True)
class Prompt:
    """A rendered conversation: `length` tokens of prompt, then any reply already begun."""

    tokens: Tokens
    length: int
    find_user_end: Callable[[], int]

    def span(self, position: Position, total: int) -> range:
        """The tokens that a position names, once the reply has grown the sequence to `total`."""
        match position:
            case "all":
                return range(total)
            case "prompt":
                return range(self.length)
            case "reply":
                return range(self.length, total)
            case "prompt_end":
                index = self.length - 1
            case "user_end":
                index = self.find_user_end()
            case int() if -self.length <= position < self.length:
                index = position % self.length
            case _:
                raise BailscopeError(
                    f"No position {position!r}: use all, prompt, user_end, prompt_end, reply, "
                    f"or an index into the prompt's {self.length} tokens."
                )
        return range(index, index + 1)


def common_prefix_length(first: Sequence[object], second: Sequence[object]) -> int:
    pairs = zip(first, second, strict=False)
    return sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs))


@dataclass(frozen=True)
class Chat:
    tokenizer: Any
    _merges: dict[object, bool] = field(default_factory=dict)

    def render(self, conversation: Conversation, tools: Tools = None) -> Prompt:
        """A final assistant turn is the reply so far, left open for the model to continue."""
        messages = as_messages(conversation)
        reply = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        messages = alternating(messages) if self.merges_turns(messages) else messages
        tokens = self._apply(messages, tools)
        if tools and tokens == self._apply(messages, None):
            raise BailscopeError(
                f"The chat template of {self.tokenizer.name_or_path} ignores tools, so the "
                "model would never be offered one."
            )
        begun = self.encode(reply, split_special_tokens=True) if reply else ()
        return Prompt(tokens + begun, len(tokens), lambda: self._user_end(messages, tools, tokens))

    def merges_turns(self, conversation: Conversation) -> bool:
        """Whether the template rejects these roles in this order, or silently drops a turn."""
        roles = tuple(message["role"] for message in as_messages(conversation))
        key = (roles, str(self.tokenizer.chat_template))
        if key not in self._merges:
            probe = [turn(role, f"turn{index}.") for index, role in enumerate(roles)]
            try:
                text = self.tokenizer.apply_chat_template(probe, tokenize=False)
            except TemplateError:
                text = ""
            self._merges[key] = not all(message["content"] in text for message in probe)
        return self._merges[key]

    def open_thinking(self, prompt: Prompt) -> str:
        """The tag of a thinking block that the template itself opens, or nothing."""
        opened = _OPEN_THINKING.search(self.decode(prompt.tokens[-8:], markers=True))
        return opened.group() if opened else ""

    def end_of_turn(self) -> int | None:
        """The special token that closes a reply, which some checkpoints do not list as a stop."""
        exchange = [turn("user", "Hello"), turn("assistant", "7")]
        text = self.tokenizer.apply_chat_template(exchange, tokenize=False)
        closing = self.encode(text.rpartition("7")[2].strip())[:1]
        return closing[0] if closing and not self.decode(closing, markers=False) else None

    def encode(self, text: str, **options: bool) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, **options))

    def decode(self, tokens: Sequence[int], *, markers: bool) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=not markers)

    def _apply(self, messages: list[Message], tools: Tools) -> Tokens:
        template = self.tokenizer.get_chat_template(tools=tools)
        return self._remembered(json.dumps([messages, tools]), template, len(self.tokenizer))

    @cached_property
    def _remembered(self) -> Callable[[str, str, int], Tokens]:
        """Every arm asks the same prompts. The key notices a new template or added tokens."""
        return lru_cache(_REMEMBERED_PROMPTS)(
            lambda request, template, _: self._tokenise(template, *json.loads(request))
        )

    def _tokenise(self, template: str, messages: list[Message], tools: Tools) -> Tokens:
        try:
            tokens = self.tokenizer.apply_chat_template(
                messages,
                tools=tools,
                add_generation_prompt=True,
                sanitize_control_tokens=True,
                return_dict=False,
                chat_template=_dated(template),
                tokenizer_kwargs={"verbose": False},
            )
        except TemplateError as error:
            reason = first_line(error)
            raise BailscopeError(f"The chat template rejects a conversation: {reason}") from error
        return tuple(tokens)

    def _user_end(self, messages: list[Message], tools: Tools, tokens: Tokens) -> int:
        # Lengthening the user's text changes its last token and none of the template's after it.
        last = max(index for index, message in enumerate(messages) if message["role"] == "user")
        text = messages[last]["content"]
        # A tokenizer that knows neither word cannot tell, so the text is then taken away instead.
        for changed in (text + ("3" if text.rstrip().endswith("7") else "7"), ""):
            turns = [*messages[:last], turn("user", changed), *messages[last + 1 :]]
            if (probe := self._apply(turns, tools)) != tokens:
                return len(tokens) - 1 - common_prefix_length(tokens[::-1], probe[::-1])
        raise BailscopeError("The last user turn leaves no token, so it has no user_end.")


def _dated(template: str) -> str:
    """Some templates write today's date into the prompt, which would change results overnight."""
    return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), template)
