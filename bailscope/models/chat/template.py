"""Conversations to tokens through the model's own template."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import cache, cached_property, partial
from inspect import signature
from typing import Any

from cachetools import LRUCache, cached
from jinja2 import TemplateError

from bailscope.base.errors import BailscopeError, UnfitPrompt, first_line
from bailscope.data.conversations import Conversation, Message, alternating, as_messages, turn
from bailscope.data.passages import Passage, passages
from bailscope.data.thinking import has_channels, has_thinking
from bailscope.models.chat.prompt import Prompt, Tokens, Tools, common_prefix_length
from bailscope.models.chat.syntax import Syntax

_THINKING_SWITCHES = ("enable_thinking", "thinking")
_TODAY = re.compile(r"""strftime_now\(\s*(["'])(.*?)\1\s*\)""")
_TEMPLATE_DATE = date(2024, 7, 26)
_REMEMBERED_TOKENS = 2**21


@dataclass(frozen=True)
class Chat:
    """`own_template` stands in for the tokenizer's, and `thinking` sets the template's switch."""

    tokenizer: Any
    own_template: str | None = None
    thinking: bool | None = None
    _merges: dict[object, bool] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if (
            "sanitize_control_tokens"
            not in signature(self.tokenizer.apply_chat_template).parameters
        ):
            raise BailscopeError(
                "This transformers, or this tokenizer, cannot keep control tokens out of a user's "
                "text, so a prompt could end its own turn. Use transformers 5.23 or later."
            )
        if not (self.own_template or self.tokenizer.chat_template):
            raise BailscopeError(
                f"{self._name} has no chat template; use a chat (instruct) model, or give a "
                "template of your own (chat_template=, --chat-template)."
            )
        probe = [turn("user", "turn0.")]
        if "turn0." not in self._text(probe):
            raise BailscopeError(f"The chat template of {self._name} leaves out the user's text.")
        if self.thinking is not None and self._text(probe, True) == self._text(probe, False):
            raise BailscopeError(f"The chat template of {self._name} has no switch for thinking.")

    @property
    def thinks_first(self) -> bool:
        """Whether the template opens a thinking block, has its switch for thinking on, or has
        each reply start by naming a channel."""
        hello = [turn("user", "Hello")]
        is_on = self._text(hello, self.thinking) != self._text(hello, False)
        names_channel = has_channels(self._text([*hello, turn("assistant", "turn1.")]))
        return is_on or names_channel or bool(self.open_thinking(self.render(hello)))

    def _template_for(self, tools: Tools = None) -> str:
        return self.own_template or self.tokenizer.get_chat_template(tools=tools)

    def render(self, conversation: Conversation, tools: Tools = None) -> Prompt:
        """A final assistant turn is the reply so far, left open for the model to continue."""
        messages = list(whole := as_messages(conversation))
        reply = messages.pop()["content"] if messages[-1]["role"] == "assistant" else ""
        given = messages
        messages = alternating(messages) if self.merges_turns(messages) else messages
        tokens = self._apply(messages, tools)
        self._require_switch_heard(messages, tools)
        if tools and tokens == self._apply(messages, None):
            raise BailscopeError(
                f"The chat template of {self._name} ignores tools, so the model would never be "
                "offered one."
            )
        begun = self.encode_reply(reply, split_special_tokens=True) if reply else ()
        locate = cache(partial(self._located, given, tools, tokens))
        return Prompt(tokens + begun, len(tokens), passages(given), locate, whole, tools)

    def as_text(self, messages: list[Message], add_generation_prompt: bool = True) -> str:
        """Without a generation prompt, the last turn is left open."""
        ending = {
            "add_generation_prompt" if add_generation_prompt else "continue_final_message": True
        }
        return self._through(
            self._template_for(), messages, self.thinking, tokenize=False, **ending
        )

    def _require_switch_heard(self, messages: list[Message], tools: Tools) -> None:
        """Some templates have the model think only if there is no system turn and no tool."""
        key = "switch", messages[0]["role"], bool(tools)
        if self.thinking is None or key in self._merges:
            return
        probe = [turn(role, "Hello") for role in dict.fromkeys([messages[0]["role"], "user"])]
        on, off = (self._text(probe, each, tools) for each in (True, False))
        if on == off and (self.thinking or self.syntax.opened_by(off)):
            beside = "tools" if tools else "a system turn"
            raise BailscopeError(
                f"The chat template of {self._name} ignores its switch for thinking beside "
                f"{beside}. Leave `thinking` unset, or give a template of your own."
            )
        self._merges[key] = False

    def merges_turns(self, conversation: Conversation) -> bool:
        """Whether the template rejects these roles in this order, or silently drops a turn."""
        roles = tuple(message["role"] for message in as_messages(conversation))
        key = (roles, self._template_for())
        if key not in self._merges:
            probe = [turn(role, f"turn{index}.") for index, role in enumerate(roles)]
            try:
                merges = not self._keeps_all(probe)
            except BailscopeError:
                merges = True
            if merges and not self._keeps_all(alternating(probe)):
                raise UnfitPrompt(
                    f"The chat template of {self._name} drops one of the turns {', '.join(roles)}.",
                    "rejected by the chat template",
                )
            self._merges[key] = merges
        return self._merges[key]

    def open_thinking(self, prompt: Prompt) -> str:
        """The tag of a thinking block that the template itself opens, or nothing."""
        return self.syntax.opened_by(self.decode(prompt.tokens[-64:], markers=True))

    @cached_property
    def syntax(self) -> Syntax:
        def render(reply: Any, tools: Tools) -> str:
            messages = [turn("user", "Hello"), *([reply] if reply else [])]
            return self._text(messages, self.thinking, tools)

        return Syntax.learned(render, self.tokenizer.eos_token or "")

    def end_of_turn(self) -> int | None:
        """The special token that closes a reply, which some checkpoints do not list as a stop."""
        # With channels, an earlier reply is closed by the token that also ends mere thinking.
        exchange = [turn("user", "Hello"), turn("assistant", "turn1.")]
        after = self._text(exchange).partition("turn1.")[2].strip()
        closing = self.encode(after or self._between_turns().strip())[:1]
        return closing[0] if closing and not self.decode(closing, markers=False) else None

    def next_turn(self) -> str | None:
        """Where a reply has no closing token, the text with which the user's next turn opens."""
        between = self._between_turns()
        if self.end_of_turn() is not None or not between.strip():
            return None
        return "\n" * ("\n" in between[: -len(between.lstrip())]) + between.strip()

    def encode(self, text: str, **options: bool) -> Tokens:
        return tuple(self.tokenizer.encode(text, add_special_tokens=False, **options))

    def encode_reply(self, text: str, **options: bool) -> Tokens:
        """SentencePiece puts a space before any text, where a reply on a new line has none."""
        line = self._line_before_reply
        tokens = self.encode("\n" + text, **options) if line else ()
        if line and tokens[: len(line)] == line:
            return tokens[len(line) :]
        return self.encode(text, **options)

    def decode(self, tokens: Sequence[int], *, markers: bool) -> str:
        return self.tokenizer.decode(
            list(tokens), skip_special_tokens=not markers, clean_up_tokenization_spaces=False
        )

    def quotable(self, tokens: Sequence[int]) -> Tokens:
        """Less any marker that this vocabulary cannot spell as plain text, such as its unknown
        token. A reply that held one could not be shown to the model again."""
        added = self.tokenizer.added_tokens_decoder
        special = {t: added[t].content for t in set(tokens) & set(added) if added[t].special}
        lost = {
            t for t, text in special.items() if t in self.encode(text, split_special_tokens=True)
        }
        return tuple(token for token in tokens if token not in lost)

    @property
    def _name(self) -> str:
        return self.tokenizer.name_or_path or "this tokenizer"

    @cached_property
    def _line_before_reply(self) -> Tokens:
        """By the prompt's tokens, as some markers swallow the new line that a template writes."""
        last = self.decode(self._apply([turn("user", "Hello")], None)[-1:], markers=True)
        return self.encode("\n") if last.endswith("\n") else ()

    def _between_turns(self) -> str:
        exchange = [turn("user", "Hello"), turn("assistant", "turn1."), turn("user", "turn2.")]
        return self._text(exchange).partition("turn1.")[2].partition("turn2.")[0]

    def _keeps_all(self, messages: list[Message]) -> bool:
        text = self._text(messages, self.thinking)
        return all(message["content"] in text for message in messages)

    def _text(
        self, messages: list[Message], thinking: bool | None = None, tools: Tools = None
    ) -> str:
        options = {"tokenize": False, "add_generation_prompt": messages[-1]["role"] != "assistant"}
        return self._through(self._template_for(tools), messages, thinking, tools=tools, **options)

    def _apply(self, messages: list[Message], tools: Tools) -> Tokens:
        template = self._template_for(tools)
        return self._remembered(json.dumps([messages, tools]), template, len(self.tokenizer))

    @cached_property
    def _remembered(self) -> Callable[[str, str, int], Tokens]:
        """Every arm asks the same prompts. The key notices a new template or added tokens."""
        return cached(LRUCache(_REMEMBERED_TOKENS, len))(
            lambda request, template, _: self._tokenise(template, *json.loads(request))
        )

    def _tokenise(self, template: str, messages: list[Message], tools: Tools) -> Tokens:
        options = {"tools": tools, "add_generation_prompt": True, "return_dict": False}
        apply = partial(self._through, template, messages, self.thinking, **options)
        tokens = apply(sanitize_control_tokens=True, tokenizer_kwargs={"verbose": False})
        if any(each["role"] == "assistant" and has_thinking(each["content"]) for each in messages):
            # A template that cuts earlier thinking out does so cleanly only from untouched text.
            untouched, markers = apply(), self.tokenizer.added_tokens_decoder
            if [t for t in untouched if t in markers] == [t for t in tokens if t in markers]:
                return tuple(untouched)
        return tuple(tokens)

    def _through(
        self, template: str, messages: list[Message], thinking: bool | None, **options: Any
    ) -> Any:
        switch = {} if thinking is None else dict.fromkeys(_THINKING_SWITCHES, thinking)
        try:
            return self.tokenizer.apply_chat_template(
                messages, chat_template=_dated(template), **switch, **options
            )
        except (TemplateError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
            message = f"The chat template rejects a conversation: {first_line(error)}"
            raise UnfitPrompt(message, "rejected by the chat template") from error
        except ValueError as error:
            if "sanitize" not in str(error):
                raise
            message = f"A message holds a marker that cannot be read as text. {first_line(error)}."
            raise UnfitPrompt(message, "rejected by the chat template") from error

    def _located(
        self, messages: list[Message], tools: Tools, tokens: Tokens, own: Passage
    ) -> range:
        """A passage's tokens are those that change when its text does."""
        role, whole = messages[own.turn]["role"], messages[own.turn]["content"]
        text, merges = whole[own.start : own.stop], self.merges_turns(messages)

        def saying(other: str) -> Tokens:
            turns = list(messages)
            turns[own.turn] = turn(role, whole[: own.start] + other + whole[own.stop :])
            return self._apply(alternating(turns) if merges else turns, tools)

        start = common_prefix_length(tokens, saying("3" if text.lstrip().startswith("7") else "7"))
        # Lengthening the text changes its last token and none of the template's after it. A
        # tokenizer that knows neither word cannot tell, so the text is then taken away instead.
        for other in text + ("3" if text.rstrip().endswith("7") else "7"), "":
            if (text or role == "user") and (probe := saying(other)) != tokens:
                stop = len(tokens) - common_prefix_length(tokens[::-1], probe[::-1])
                return range(min(start, stop - 1), stop)
        return range(start, start)


def _dated(template: str) -> str:
    """Some templates write today's date into the prompt, which would change results overnight."""
    return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[2])), template)
