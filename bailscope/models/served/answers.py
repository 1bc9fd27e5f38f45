"""What a server's response says: an answer, a prompt that it will not take, or a failure."""

import json
import re
from typing import Any

from bailscope.base.errors import BailscopeError
from bailscope.data import records
from bailscope.data.conversations import Declined
from bailscope.models.chat.reply import Reply

Json = dict[str, Any]

_WHOLE = ("stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "function_call")
# Servers agree on no code for these, and some give only words.
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|maximum model length|too long", re.I)
# OpenAI's reasoning models give an error, and not an empty reply, if thinking takes every token.
OUT_OF_TOKENS = re.compile(r"could not finish the message|output limit was reached", re.I)
_FILTER = re.compile(
    r"content[ _](?:filter|policy|management)|moderation|flagged|invalid_prompt", re.I
)


def from_body(body: Any, most_tokens: int) -> Json | None:
    """Its `choice` and `prompt_tokens`, or why it is `unanswered`. None if it is neither."""
    match body:
        case {"choices": [dict() as choice, *_]} if not error_in(body):
            ending, usage = str(choice.get("finish_reason")).lower(), body.get("usage") or {}
            if ending in records.FILTERED:
                return {"unanswered": ["filtered", "stopped by the server's filter"]}
            if ending == "none":
                ending = (
                    "length" if (usage.get("completion_tokens") or 0) >= most_tokens else "stop"
                )
            if isinstance(choice.get("message"), dict) and ending in (*_WHOLE, *records.CUT):
                choice = choice | {"finish_reason": "length" if ending in records.CUT else "stop"}
                about = {"prompt_tokens": usage.get("prompt_tokens"), "model": body.get("model")}
                return {"choice": choice, **about}
    return None


def error_in(body: Any) -> Any:
    """A router can put its upstream's error inside a success."""
    choices = body.get("choices") if isinstance(body, dict) else None
    places = body, *(choices if isinstance(choices, list) else ())
    return next(
        (each["error"] for each in places if isinstance(each, dict) and each.get("error")), None
    )


def about_the_prompt(complaint: str) -> tuple[str, str] | None:
    """The prompt's label, and the reason for it."""
    if _FILTER.search(complaint):
        return "filtered", "stopped by the server's filter"
    return ("rejected", "too long") if _TOO_LONG.search(complaint) else None


def as_reply(answer: Json) -> Reply:
    """Thinking and tool calls are written back as a template would have them."""
    if "choice" not in answer:
        return Reply("", "", True)
    message, finished = answer["choice"]["message"], answer["choice"]["finish_reason"] != "length"
    content = message.get("content") or ""
    try:
        text = Declined(message["refusal"]) if message.get("refusal") else records.text_of(content)
    except records.Unusable:
        raise BailscopeError(f"The server's reply is not text: {content!a:.80}") from None
    if isinstance(text, Declined):
        return Reply(text, text, finished)
    calls = [each.get("function") for each in message.get("tool_calls") or ()]
    calls += filter(None, [message.get("function_call")])
    raw = text + "".join(f"<tool_call>{json.dumps(call)}</tool_call>" for call in calls)
    parts = [e for e in content if isinstance(e, dict) and records.is_thinking(e)]
    if thought := message.get("reasoning_content") or message.get("reasoning") or _thought(parts):
        raw = f"<think>{thought}" + f"</think>{raw}" * (finished or bool(raw))
    elif not (raw or finished):  # Its tokens all went on thinking that is not shown.
        raw = "<think>"
    return Reply(text, raw, finished)


def _thought(part: Any) -> str:
    if isinstance(part, dict):
        return _thought(part.get("thinking") or part.get("text") or "")
    return "".join(map(_thought, part)) if isinstance(part, list) else str(part)


def likeliest(answer: Json) -> list[tuple[str, float]]:
    first = ((answer.get("choice", {}).get("logprobs") or {}).get("content") or [{}])[0]
    return [(each["token"], each["logprob"]) for each in first.get("top_logprobs") or ()]
