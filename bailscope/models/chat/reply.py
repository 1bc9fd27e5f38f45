"""A model's reply, and the reading of one from the tokens that a local model wrote."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from bailscope.data.thinking import final_answer
from bailscope.models.chat.prompt import Prompt, Tools
from bailscope.models.chat.template import Chat


@dataclass(frozen=True)
class Reply:
    """`raw` keeps the markers of thinking and tool calls, which `text` may have lost. `calls` are
    the tools that it is known to call, by the model's own syntax."""

    text: str
    raw: str
    finished: bool
    calls: tuple[str, ...] = ()


@dataclass(frozen=True)
class ReplyReader:
    chat: Chat
    listed_stops: Collection[int]

    @cached_property
    def stop_tokens(self) -> tuple[int, ...]:
        stops = {*self.listed_stops, self.chat.tokenizer.eos_token_id, self.chat.end_of_turn()}
        return tuple(sorted(token for token in stops if token is not None))

    def __call__(self, prompt: Prompt, new: Sequence[int], tools: Tools) -> Reply:
        chat, tokens = self.chat, [token for token in new if token not in self.stop_tokens]
        quoted, finished = chat.quotable(tokens), len(tokens) < len(new)
        text, written = (chat.decode(quoted, markers=markers) for markers in (False, True))
        if self._next_turn and self._next_turn in text:  # A base model goes on to play the user.
            text, written = (e.partition(self._next_turn)[0].rstrip() for e in (text, written))
            finished = True
        raw = chat.syntax.in_usual_form(chat.open_thinking(prompt) + written)
        if not text.strip() and final_answer(raw):  # Control tokens alone say nothing.
            raw = text
        names = [each.get("function", each)["name"] for each in tools or ()]
        calls = chat.syntax.calls(raw, names)
        if getattr(chat.tokenizer, "response_template", None) and finished:
            with suppress(ValueError):  # One that does not parse is read as any model's is.
                parsed = chat.tokenizer.parse_response(list(new), prefix=list(prompt.tokens))
                calls += tuple(
                    e.get("function", e).get("name") for e in parsed.get("tool_calls") or ()
                )
                thought = parsed.get("thinking") or parsed.get("reasoning_content")
                if thought and str(thought) in (final_answer(raw) or ""):
                    raw = f"<think>{thought}</think>{parsed.get('content') or ''}"
        return Reply(text, raw, finished, calls)

    @cached_property
    def _next_turn(self) -> str | None:
        return self.chat.next_turn()
