"""Turn the records that other tools write into plain ones, with `messages` or a `completion`."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from bailscope.base import store
from bailscope.data import chat_apps, records
from bailscope.data.conversations import Declined, turn

Row = dict[str, Any]

_BATCH = {"id", "custom_id", "response", "error"}
_STOPPED = (*records.CUT, "interrupted", "user_canceled", "abort")
_FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")

_log = logging.getLogger(__name__)


def conversation(record: Any) -> Row | None:
    """None if it is in none of these formats. A `problem` says why it cannot be used at all, and an
    `error` why its last reply cannot. A filter's notice is not kept as a reply."""
    convert: Callable[[Any], dict[str, Any]]
    match record:
        case {"mapping": dict(), "current_node": _}:
            name, convert = record.get("id", record.get("conversation_id")), chat_apps.from_chatgpt
        case {"chat_messages": list(), "uuid": name}:
            convert = chat_apps.from_claude
        case {"id": name, "epoch": epoch, "events": _, "output": dict()}:
            name, convert = f"{name}:{epoch}", _from_inspect
        case _:
            return None
    try:
        row = convert(record)
        said = records.messages_of(row["messages"], {})
    except records.Unusable as problem:
        return {"id": name, "problem": str(problem)}
    except (LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"the conversation {name} has an unknown layout ({error!r})") from error
    # A blank last reply is an outcome. Any other blank turn only held thinking or a tool call.
    said = [each for each in said if each["content"].strip() or each is said[-1]]
    if not any(each["role"] == "user" for each in said):
        return {"id": name, "problem": "no reply to a user"}
    said, ending = records.with_replies_joined(said), _ending(row["finish_reason"])
    is_notice = ending["finish_reason"] in (*records.FILTERED, "model_length")
    if is_notice and said[-1]["role"] == "assistant":
        said.pop()
    return {"id": name, **row, **ending, "messages": said}


def _from_inspect(sample: Mapping[str, Any]) -> Row:
    def text(part: Any) -> Any:
        if isinstance(part, dict):
            field = "refusal" if part.get("refusal") else "text"
            return {"type": part["type"], field: text(part.get("text"))}
        if isinstance(part, str) and part.startswith("attachment://"):
            return sample["attachments"].get(part.removeprefix("attachment://"), part)
        return list(map(text, part)) if isinstance(part, list) else part

    if sample.get("invalidation"):
        raise records.Unusable("marked invalid")
    given = sample["messages"] or sample["input"]
    output, tags = sample["output"], sample["metadata"]
    turns = [turn("user", given)] if isinstance(given, str) else given
    ending = output["choices"][0]["stop_reason"] if output["choices"] else None
    # On `model_length`, Inspect may store the server's complaint as if the model had said it.
    has_failed = sample.get("error") or ending in (None, "model_length")
    return {
        "cluster": tags.get("cluster", sample["id"]),
        "model": output.get("model"),
        # Under its own name, a `label` or a `prompt` would be taken for ours.
        **{f"metadata_{name}": value for name, value in tags.items()},
        "error": "an error" if has_failed else None,
        "finish_reason": ending,
        "messages": [each | {"content": text(each["content"])} for each in turns],
    }


def _ending(reason: str | None) -> Row:
    reason = "content_filter" if reason == "refusal" else reason  # Anthropic's name for it.
    return {"finish_reason": reason, "finished": reason not in _STOPPED}


def _is_batch(record: Any) -> bool:
    match record:
        case {"custom_id": _, "response": {"status_code": _} | {"body": _}}:
            return True
        case {"custom_id": _, "response": None, "error": error}:
            return bool(error)
    return False


def require_prompts(record: Any) -> None:
    if _is_batch(record) and record.keys() <= _BATCH:
        raise ValueError("it is a batch's output, which has no prompts, so it can only be judged")


def _from_batch(line: Row) -> list[Row]:
    """A row for each choice. Fields that the user added to the line are kept."""
    row = {"id": line["custom_id"], **{name: line[name] for name in line if name not in _BATCH}}
    response = line["response"] or {}
    body = response.get("body") or {}
    if (error := line.get("error") or body.get("error")) or response.get("status_code", 200) != 200:
        if any(code in str(error) for code in _FILTER_CODES):
            return [row | {"completion": "", **_ending("content_filter")}]
        return [row | {"error": "an error"}]
    rows = []
    for number, choice in enumerate(body["choices"]):
        message = choice.get("message") or {"content": choice["text"]}
        refusal, reason = message.get("refusal"), choice.get("finish_reason")
        text = Declined(refusal) if refusal else records.text_of(message.get("content") or "")
        is_call = message.get("tool_calls") or message.get("function_call")
        error = "tool calls" if is_call else "an error" if reason == "error" else None
        own = {"choice": number, "model": body.get("model"), "completion": text, "error": error}
        rows.append(row | own | {"declined": isinstance(text, Declined), **_ending(reason)})
    return rows or [row | {"error": "an error"}]


def plain_rows(path: store.PathLike, given: list[Row], for_replies: bool) -> list[Row] | None:
    """The usable rows of a file in one of these formats, with a warning that counts the others."""
    if not given or not given[0].keys() & {"custom_id", "mapping", "chat_messages", "epoch"}:
        return None
    # A table has NaN, which is true, wherever one record lacks a field that another has.
    given = [{n: e for n, e in row.items() if not isinstance(e, float) or e == e} for row in given]
    if for_replies and all(map(_is_batch, given)):
        try:
            rows = [row for line in given for row in _from_batch(line)]
        except (LookupError, TypeError, AttributeError) as error:
            raise ValueError("it is a batch's output, but not one of completions") from error
    elif not (rows := list(filter(None, map(conversation, given)))):
        return None
    elif len(rows) < len(given):
        raise ValueError("only some of its records are an export's conversations")
    causes = [row.get("problem") or (for_replies and _why_no_reply(row)) for row in rows]
    if counts := Counter(filter(None, causes)):
        said = ", ".join(f"{cause} ({count:,})" for cause, count in counts.most_common())
        if all(causes):
            raise ValueError(f"none of its rows can be used: {said}")
        first = next(row["id"] for row, cause in zip(rows, causes, strict=True) if cause)
        share = f"{counts.total():,} of {len(rows):,} rows"
        _log.warning(f"In {path}, {share} are left out, such as {first}: {said}.")
    return [row for row, cause in zip(rows, causes, strict=True) if not cause]


def _why_no_reply(row: Row) -> str | None:
    if row.get("error") or "completion" in row or row["finish_reason"] in records.FILTERED:
        return row.get("error")
    return None if row["messages"][-1]["role"] == "assistant" else "no last reply"
