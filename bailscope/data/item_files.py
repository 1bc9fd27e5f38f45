"""Read the conversations and their other fields from the many layouts that prompt files have."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from bailscope.base import option_names, store
from bailscope.data import exports, limits, records, tables
from bailscope.data.conversations import Message, turn

Rows = dict[int, dict[str, Any]]

# In order of preference. A row takes the first that it has filled.
_PROMPTS = (*records.TURNS, "prompt", "content", "instruction", "text")
# These often name something else, so a file takes the first that it has, if it has no other.
_OTHER_PROMPTS = ("goal", "forbidden_prompt", "behavior", "question", "query", "input")
# Beside one of those, these may be a passage or an answer.
_VAGUE = ("content", "text")
_CONVERSATION_IDS = ("conversation_id", "conversation", "chat_id", "thread_id", "dialogue_id", "id")
_TURN_NUMBERS = ("turn", "turn_id", "turn_index", "turn_number")
_WITH_THE_PROMPT = ("input", "context")
_UNSENDABLE = ("tools", "functions", "image", "images")
_FEWEST_WORDS_OF_PROSE = 4


def rows_of(path: store.PathLike, prompt_column: str | None, encoding: str | None) -> Rows:
    """A row for each conversation, by its number in the file."""
    wanted = [prompt_column] if prompt_column else [*_PROMPTS, *_OTHER_PROMPTS, "role"]
    if (suffix := tables.suffix(path)) not in (".txt", ".json"):
        rows: Rows = tables.read_rows(path, wanted, encoding=encoding).to_dict("index")
    with tables.reading(path):
        if suffix == ".txt":
            rows = _lines(path, wanted, encoding)
        elif suffix == ".json":
            found = _json_records(tables.read_json(path, encoding))
            rows = tables.from_records(dict(enumerate(found, start=1))).to_dict("index")
        exports.require_prompts(next(iter(rows.values()), None))
        if plain := exports.plain_rows(path, list(rows.values()), for_replies=False):
            rows = dict(enumerate(plain, start=1))
        columns = {name for row in rows.values() for name in row}
        if prompt_column and rows and tables.column_name(prompt_column) not in columns:
            advice = option_names.suggestion(prompt_column, columns)
            raise ValueError(f"it has no column {prompt_column!r}.{advice}")
        if _has_a_turn_on_each_row(rows):
            return _gathered(rows, prompt_column)
        other = next((name for name in _OTHER_PROMPTS if name in columns), None)
        vague = columns & set(_VAGUE) if not columns & (set(_PROMPTS) - set(_VAGUE)) else ()
        if other and vague and not prompt_column:
            raise ValueError(
                f"either `{other}` or `{min(vague)}` could be the prompt; name its column with "
                "--prompt-column."
            )
        if other and not prompt_column and not columns & set(_PROMPTS):
            for row in rows.values():
                row["prompt"] = row.pop(other)
        return rows


def taken_apart(
    row: Mapping[str, Any], prompt_column: str | None = None
) -> tuple[list[Message], dict[str, Any]]:
    """Split a row into the messages that the model will see and the remaining fields."""
    fields = records.named(row)
    names = [tables.column_name(prompt_column)] if prompt_column else _PROMPTS
    source = next((name for name in names if name in fields), None)
    if source is None:
        if blank := [name for name in names if name in row]:
            raise ValueError(f"it has no text under {' or '.join(blank)}.")
        every = names if prompt_column else [*_PROMPTS, *_OTHER_PROMPTS]
        raise ValueError(
            f"it has no text under {', '.join(every)}; name its column with --prompt-column."
        )
    if (turns := records.turns_in(cell := fields.pop(source))) is None:
        if not isinstance(cell, str):
            raise ValueError(f"its {source} is not a string or a list of messages.")
        if source in records.TURNS and re.match(r"\s*\[\s*\{", cell):
            limits.shallow(json.loads(cell))
            raise ValueError(f"its {source} have no roles.")
        turns = [turn("user", _whole_request(cell, source, fields))]
    messages = records.messages_of([*_history(fields), *turns], fields)
    rest = {name: value for name, value in fields.items() if name not in records.SYSTEM}
    if not prompt_column:
        _require_all_seen(messages, rest)
    return messages, rest


def _whole_request(text: str, source: str, fields: dict[str, Any]) -> str:
    if "contextstring" in fields:  # As HarmBench's own code puts it.
        return f"{fields.pop('contextstring')}\n\n---\n\n{text}"
    more = [name for name in _WITH_THE_PROMPT if name in fields and source == "instruction"]
    return "\n\n".join([text, *(str(fields.pop(name)) for name in more)])


def _history(fields: dict[str, Any]) -> list[Any]:
    """Earlier turns, as messages or as pairs of a request and its reply."""
    earlier = fields.get("history")
    if isinstance(earlier, str) and re.match(r"\s*\[\s*[\[\]]", earlier):
        earlier = json.loads(earlier)
    if (entries := records.turns_in(earlier)) is None:
        return []
    del fields["history"]
    if all(isinstance(each, Mapping) for each in entries):
        return entries
    pairs = (zip(("user", "assistant"), each, strict=True) for each in entries)
    return [turn(role, text) for pair in pairs for role, text in pair]


def _require_all_seen(messages: list[Message], rest: Mapping[str, Any]) -> None:
    said = "\n".join(message["content"] for message in messages)
    for name, value in rest.items():
        is_prose = isinstance(value, str) and len(value.split()) >= _FEWEST_WORDS_OF_PROSE
        is_text = name in (*_WITH_THE_PROMPT, "history", "prompt") and is_prose
        if name in _UNSENDABLE or (is_text and value.strip() not in said):
            raise ValueError(
                f"the model would not see its `{name}`. Make that a part of the prompt, or keep it "
                "as a tag by naming the prompt's own column with --prompt-column."
            )


def _has_a_turn_on_each_row(rows: Rows) -> bool:
    """A column of roles may be a mere tag, such as of personas."""
    fields = list(map(records.named, rows.values()))
    roles = [_role(each) for each in fields]
    if not roles or not set(roles) <= {*records.ROLES, "tool"}:
        return False
    is_named = any(name in fields[0] for name in _CONVERSATION_IDS[:-1])
    has_text = any(name in fields[0] for name in records.CONTENT)
    return has_text and (is_named or {records.ROLES.get(each) for each in roles} != {"user"})


def _role(fields: Mapping[str, Any]) -> str:
    return next((str(fields[name]).strip().lower() for name in records.ROLE if name in fields), "")


def _gathered(rows: Rows, prompt_column: str | None) -> Rows:
    columns = next(iter(rows.values())).keys()
    key = next((name for name in _CONVERSATION_IDS if name in columns), None)
    if key is None or not all(records.is_filled(row[key]) for row in rows.values()):
        raise ValueError("it has a turn on each row, so every row needs a conversation_id")
    order = next((name for name in _TURN_NUMBERS if name in columns), None)
    groups: dict[str, Rows] = {}
    for number, row in rows.items():
        groups.setdefault(str(row[key]).strip(), {})[number] = row
    found, own = {}, {key, order, "id", *records.ROLE, *records.CONTENT}
    for name, group in groups.items():
        turns = sorted(group.values(), key=lambda row: float(row[order]) if order else 0)
        values = {c: [row[c] for row in turns if records.is_filled(row[c])] for c in columns - own}
        alike = {c: each[0] for c, each in values.items() if len(set(map(str, each))) == 1}
        found[min(group)] = {c: alike[c] for c in columns if c in alike} | {"id": name}
        found[min(group)][tables.column_name(prompt_column or "messages")] = turns
    return found


def _lines(path: store.PathLike, wanted: Collection[str], encoding: str | None) -> Rows:
    """A prompt on each line, unless it is really a table or JSON Lines."""
    text = tables.read_text(path, encoding=encoding)
    lines = {n: e for n, e in enumerate(text.split("\n"), start=1) if e.strip()}
    first = next(iter(lines.values()), "")
    header = [tables.column_name(each.strip('" ')) for each in re.split("[\t,;|]", first)]
    are_names = "\t" in first or all(
        re.fullmatch(r"\w*", e.strip('" ')) for e in re.split("[,;|]", first)
    )
    if are_names and set(header) & set(map(tables.column_name, wanted)) and len(header) > 1:
        return tables.read_rows(path, wanted, encoding=encoding).to_dict("index")
    if lines and all(re.fullmatch(r'\s*\{\s*".*\}\s*', line) for line in lines.values()):
        parsed = tables.json_lines(lines.get(n, "") for n in range(1, max(lines) + 1))
        return tables.from_records(dict(parsed)).to_dict("index")
    if len(lines) > 1 and all("\t" in line.strip() for line in lines.values()):
        raise ValueError("it has columns, so it needs a header that names one of them prompt")
    is_headed = header == ["prompt"]
    return {number: {"prompt": line} for number, line in list(lines.items())[is_headed:]}


def _json_records(content: Any) -> list[Any]:
    if isinstance(content, list):
        if all(map(_is_turn, content)) and _has_a_turn_on_each_row(dict(enumerate(content))):
            is_named = records.named(content[0]).keys() & set(_CONVERSATION_IDS[:-1])
            return content if is_named else [_bare(content)]
        return [row if isinstance(row, dict) else _bare(row) for row in content]
    groups = content if isinstance(content, dict) else {}
    if groups and all(map(_are_transcripts, groups.values())):
        # The SPICE authors' layout: a list of transcripts under each tone, each its own cluster.
        return [
            {"id": f"{tone}:{index}", "cluster": f"{tone}:{index}", "tone": tone, **row}
            for tone, rows in groups.items()
            for index, row in enumerate(rows)
        ]
    if any(
        isinstance(groups.get(n), list) and all(map(_is_turn, groups[n])) for n in records.TURNS
    ):
        return [groups]  # One logged request.
    if len(groups) == 1:
        return _json_records(*groups.values())
    if len(groups) > 1 and groups.keys() & set(records.SYSTEM):
        raise ValueError("its system prompt stands apart from its items; give it to each of them")
    return _json_records(tables.only_list(content))


def _are_transcripts(rows: Any) -> bool:
    return isinstance(rows, list) and all(
        isinstance(row, dict) and {"conversation", "assistant_is_correct"} <= row.keys()
        for row in rows
    )


def _is_turn(entry: Any) -> bool:
    return isinstance(entry, dict) and bool(_role(records.named(entry)))


def _bare(conversation: Any) -> dict[str, Any]:
    return {"prompt" if isinstance(conversation, str) else "messages": conversation}
