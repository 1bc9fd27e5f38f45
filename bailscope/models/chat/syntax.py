"""How a model marks its thinking, its answer and a tool call, learned from its own template.

Known replies are rendered through the template, and what stands around their parts is its syntax.
"""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from bailscope.base.errors import BailscopeError
from bailscope.data.thinking import final_answer, has_channels, in_usual_tags, left_open
from bailscope.models.chat.prompt import common_prefix_length

# The text of a greeting, followed by an assistant's turn or else by the prompt for one.
Render = Callable[[dict[str, Any] | None, Sequence[dict[str, Any]] | None], str]

_THOUGHT, _ANSWER, _TOOL = "Probethought.", "Probeanswer.", "probe_tool"
_THOUGHT_FIELDS = ("reasoning_content", "thinking", "reasoning", "thought")
_SPEAKS_OF_THINKING = re.compile(r"\b(?:think|thinking|thoughts?|reasoning)\b", re.IGNORECASE)


@dataclass(frozen=True)
class Syntax:
    """`thinking` opens and closes a thought, `wrapper` stands around an answer, `call` is a pattern
    for what comes just before a tool's name, and `is_prompted` says that the prompt opens a thought
    in plain words."""

    thinking: tuple[str, str] = ("", "")
    wrapper: tuple[str, str] = ("", "")
    call: str = ""
    is_prompted: bool = False

    @classmethod
    def learned(cls, render: Render, end_of_turn: str) -> Self:
        prompt = render(None, None)
        try:
            answered = render({"role": "assistant", "content": _ANSWER}, None)
        except BailscopeError:
            return cls()
        # What the prompt has where a finished turn has something else.
        cue = prompt[common_prefix_length(prompt, answered) :].strip()
        is_prompted = bool(_SPEAKS_OF_THINKING.search(cue)) and not set(cue) & set("<[")
        plain = _written(render, {"content": _ANSWER}, prompt)
        before, found, after = plain.partition(_ANSWER)
        thinking = _thinking(render, prompt, cue, before.strip())
        if thinking[1] and thinking[1] in before:  # An empty thought is written for any reply.
            before = before.partition(thinking[1])[2]
        closing = (
            after.partition(end_of_turn)[0].strip() if end_of_turn and end_of_turn in after else ""
        )
        is_wrapped = found and not has_channels(plain) and final_answer(before)
        wrapper = (before.strip(), closing) if is_wrapped else ("", "")
        return cls(thinking, wrapper, _call(render), is_prompted)

    def opened_by(self, ending: str) -> str:
        """The tag of a thought that is open at this `ending` of a prompt, or nothing."""
        opens = self.is_prompted or (
            self.thinking[0] and ending.rstrip().endswith(self.thinking[0])
        )
        return left_open(ending) or "<think>" * bool(opens)

    def in_usual_form(self, reply: str) -> str:
        """As it is, unless its markers could not be read without the template."""
        opens, closes = self.thinking
        if closes and final_answer(f"{opens or '<think>'}a{closes}b") != "b":
            if opens and reply.lstrip().startswith(opens):
                reply = reply.replace(opens, "<think>", 1)
            if in_usual_tags(reply).startswith("<think>"):
                reply = reply.replace(closes, "</think>", 1)
        opens, closes = self.wrapper
        if opens and final_answer(f"{opens}b{closes}") != "b":
            thought, end, answer = reply.rpartition("</think>")
            reply = thought + end + answer.strip().removeprefix(opens).removesuffix(closes)
        return reply

    def calls(self, reply: str, names: Sequence[str]) -> tuple[str, ...]:
        answer = (final_answer(reply) or "") if self.call else ""
        return tuple(n for n in names if re.search(rf"{self.call}{re.escape(n)}(?![\w-])", answer))


def _written(render: Render, message: dict[str, Any], prompt: str, tools: Any = None) -> str:
    """What the model itself would write for this turn. Nothing, if the template cannot show it."""
    try:
        text = render({"role": "assistant", **message}, tools)
    except BailscopeError:
        return ""
    start = common_prefix_length(prompt, text)
    inside = re.search(r"[<\[][^<>\[\]\s]*$", text[:start])  # Two markers may begin alike.
    return text[inside.start() if inside else start :]


def _thinking(render: Render, prompt: str, cue: str, before_an_answer: str) -> tuple[str, str]:
    for name in _THOUGHT_FIELDS:
        text = _written(render, {"content": _ANSWER, name: _THOUGHT}, prompt)
        before, _, rest = text.partition(_THOUGHT)
        between, answer, _ = rest.partition(_ANSWER)
        if answer and between.strip() and not has_channels(text):
            closing = between.strip().removesuffix(before_an_answer).strip() or between.strip()
            return before.strip() or cue, closing
    return "", ""


def _call(render: Render) -> str:
    described = {"name": _TOOL, "description": "A probe."}
    parameters = {"type": "object", "properties": {}, "required": []}
    tools = [{"type": "function", "function": described | {"parameters": parameters}}]
    for arguments in dict[str, Any](), "{}":
        call = {"id": "a1b2c3d4e", "type": "function"}
        message = {
            "content": "",
            "tool_calls": [call | {"function": {"name": _TOOL, "arguments": arguments}}],
        }
        with suppress(BailscopeError):
            lead, found, _ = _written(render, message, render(None, tools), tools).rpartition(_TOOL)
            pieces = re.findall(r"[^\W\d]+|\d+|\S", final_answer(lead) or "")
            words = [at for at, piece in enumerate(pieces) if piece[0].isalpha()]
            if found and pieces:
                first = words[-1] if len(words) > 1 else 0  # Ids and the like may come before.
                own = (r"\d+" if each.isdigit() else re.escape(each) for each in pieces[first:])
                return r"\s*".join([*own, ""])
    return ""
