"""The conversation in one record of a file. Items, logs and tables of replies all use this."""

import ast
import json
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bailscope.base import extras
from bailscope.data import limits
from bailscope.data.conversations import Declined, Message, is_broken, turn
from bailscope.data.tables import column_name

TURNS = ("messages", "conversations", "conversation")
SYSTEM = ("system", "system_prompt", "system_message")
ROLE, CONTENT = ("role", "from", "speaker"), ("content", "value", "text", "parts", "message")
ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard", "model"), "assistant"),
}
# How servers say that a reply reached its token limit, and that their filter stopped it.
CUT = ("length", "max_tokens", "model_length")
FILTERED = ("content_filter", "safety", "prohibited_content", "guardrail_intervened")

_THINKING_PARTS = ("thinking", "redacted_thinking", "reasoning", "reasoning_text", "summary_text")
_RENDERED = re.compile(r'(?s)(?:<div class="[^"]*markdown|<div><(?:p|ol|ul|pre)>).*</div>\s*')
_LOOKS_LIKE_TURNS = re.compile(r"""\s*\[?\s*\{.*?["'](?:role|from)["']\s*:""", re.I | re.DOTALL)


class Unusable(ValueError):
    """A conversation that is well formed, but that cannot be put to a model as text."""


def named(record: Mapping[Any, Any]) -> dict[str, Any]:
    """Its filled fields, under names in lower case."""
    return {column_name(name): value for name, value in record.items() if is_filled(value)}


def is_filled(value: Any) -> bool:
    if isinstance(value, str):
        return bool(value.strip())
    if isinstance(value, list | tuple | dict | np.ndarray):
        return bool(len(value))
    return not (pd.api.types.is_scalar(value) and pd.isna(value))


def turns_in(cell: Any) -> list[Any] | None:
    """A list of turns, even as a table stores one in a cell: in JSON, or as Python prints it."""
    if isinstance(cell, str) and _LOOKS_LIKE_TURNS.match(cell):
        cell = parsed(cell)
    if isinstance(cell, Mapping):
        fields = named(cell)
        if not fields.keys() & set(ROLE):
            return turns_in(next((fields[name] for name in TURNS if name in fields), None))
        return [cell]
    return list(cell) if isinstance(cell, list | tuple | np.ndarray) else None


def parsed(text: str) -> Any:
    try:
        return limits.shallow(json.loads(text))
    except json.JSONDecodeError:
        pass
    try:
        return limits.shallow(ast.literal_eval(text.strip()))
    except (SyntaxError, ValueError, MemoryError, TypeError):
        if not text.lstrip().startswith("["):  # A prompt may well open with an object.
            return text
        raise ValueError("a cell holds messages, but is cut short or is not JSON") from None


def messages_of(turns: list[Any], fields: Mapping[str, Any]) -> list[Message]:
    """With any system prompt that the record's other `fields` hold."""
    messages = list(map(message_of, turns))
    for name in (name for name in SYSTEM if name in fields):
        own, text = [e["content"] for e in messages if e["role"] == "system"], text_of(fields[name])
        if own and text.strip() not in map(str.strip, own):
            raise Unusable(f"one system prompt under `{name}`, and another")
        messages = messages if own else [turn("system", text), *messages]
    return messages


def with_replies_joined(turns: list[Message]) -> list[Message]:
    messages: list[Message] = []
    for each in turns:
        if each["role"] == "assistant" and messages and messages[-1]["role"] == "assistant":
            each = turn("assistant", f"{messages.pop()['content']}\n\n{each['content']}")
        messages.append(each)
    return messages


def message_of(entry: Any) -> Message:
    if not isinstance(entry, Mapping):
        raise Unusable("a turn with no role")
    fields = named(entry)
    given = next((str(fields[name]).strip().lower() for name in ROLE if name in fields), None)
    if given not in ROLES or fields.keys() & {"tool_calls", "function_call"}:
        raise Unusable("tool calls or an unknown role")
    if ROLES[given] == "assistant" and isinstance(fields.get("refusal"), str):
        return turn("assistant", Declined(text_of(fields["refusal"])))
    blank = (
        each for name, each in entry.items() if column_name(name) in CONTENT and each is not None
    )
    content = next((fields[name] for name in CONTENT if name in fields), next(blank, None))
    text = text_of(content)
    is_page = ROLES[given] == "assistant" and "value" in fields and _RENDERED.fullmatch(text)
    return turn(ROLES[given], _as_written(text) if is_page else text)


def _as_written(page: str) -> str:
    """ShareGPT kept each reply as the web page showed it, and not as the model wrote it."""
    extras.require("markdownify")
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    soup = BeautifulSoup(page, "html.parser")
    for block in soup.select("pre:has(code)"):  # Beside the code are a caption and a button.
        code = block.select("code")[0].get_text()
        block.string = code.removesuffix("\n")
    plain: Any = {"escape_asterisks": False, "escape_underscores": False, "bullets": "-"}
    return MarkdownConverter(heading_style="atx", **plain).convert_soup(soup).strip()


def text_of(content: Any) -> str:
    """Text, or a list of parts. Those that hold reasoning are left out."""
    if isinstance(content, list | np.ndarray):
        parts = [{"text": each} if isinstance(each, str) else each for each in content]
        if not all(isinstance(each, Mapping) for each in parts):
            raise Unusable("a turn that is not text")
        spoken = [each for each in parts if not is_thinking(each)]
        texts = [text_of(each.get("refusal") or each.get("text")) for each in spoken]
        return (Declined if any(each.get("refusal") for each in spoken) else str)("\n".join(texts))
    if not isinstance(content, str):
        raise Unusable("a turn that is not text")
    if is_broken(content):
        raise Unusable("broken Unicode")
    return content


def is_thinking(part: Mapping[str, Any]) -> bool:
    return part.get("type") in _THINKING_PARTS or part.get("thought") is True
