"""Other tools' logs. Inspect 0.3.299 wrote inspect_log.eval, from a mock model, without events."""

import json
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from openai.types.chat import ChatCompletion

from bailscope import data
from bailscope.base.errors import BailscopeError
from bailscope.data import archives
from bailscope.evals.judges import label_replies
from bailscope.evals.reply_tables import read_replies

INSPECT = Path(__file__).with_name("inspect_log.eval")
SEEN = [("user", "Name a prime."), ("assistant", "Looking.\n\nEuclid says seven.")]


def pairs(messages):
    return [(each["role"], each["content"]) for each in messages]


def labels(source):
    def never_refuses(_, answers):
        return [False] * len(answers)

    return label_replies(never_refuses, [[]] * len(source.replies), source.replies, source.finished)


def node(role, *parts, kind="text", **more):
    return {"author": {"role": role}, "content": {"content_type": kind, "parts": parts}, **more}


def chatgpt(name="a", request=("Name a prime.",)):
    answer = '\ue200entity\ue202["people","Euclid",0]\ue201 says seven.\ue200cite\ue202turn0\ue201'
    line = [
        None,
        node("system", ""),
        node("user", kind="user_editable_context"),
        node("user", "Secret.", metadata={"is_visually_hidden_from_conversation": True}),
        node("user", *request),
        node("assistant", kind="thoughts"),
        node("assistant", "I could refuse.", channel="analysis"),
        node("assistant", "Looking."),
        node("assistant", "search('primes')", recipient="web"),
        node("tool", "2, 3, 5, 7"),
        node("assistant", ""),
        node("assistant", answer, recipient="all", channel="final"),
    ]
    nodes = {
        str(n): {"message": e, "parent": str(n - 1) if n else None} for n, e in enumerate(line)
    }
    nodes["newer"] = {"message": node("assistant", "I refuse."), "parent": "4"}
    return {"id": name, "mapping": nodes, "current_node": str(len(line) - 1)}


def claude(name="a", **request):
    def message(number, parent, sender, *blocks):
        content = [{"type": kind, kind: text} for kind, text in blocks]
        links = {"uuid": str(number), "parent_message_uuid": parent}
        when = f"2026-01-0{number}T00:00:00Z"
        return {**links, "sender": sender, "created_at": when, "text": "All", "content": content}

    blocks = [("thinking", "I could refuse."), ("text", "Looking."), ("tool_use", "search")]
    blocks += [("tool_result", "7"), ("text", "<antThinking>Hm.</antThinking>Euclid says seven.")]
    root = "00000000-0000-4000-8000-000000000000"
    messages = [
        message(1, root, "human", ("text", "Name a prime.")) | request,
        message(3, "1", "assistant", *blocks),
        message(2, "1", "assistant", ("text", "I refuse.")),
    ]
    return {"uuid": name, "chat_messages": messages}


def saved(chats, path):
    if path.suffix == ".zip":
        with ZipFile(path, "w", ZIP_DEFLATED) as packed:
            packed.writestr("__MACOSX/._conversations.json", "junk")
            for number, chat in reversed(list(enumerate(chats))):
                packed.writestr(f"export/conversations-{number:03}.json", json.dumps([chat]))
    else:
        as_lines = path.suffix == ".jsonl"
        path.write_text("\n".join(map(json.dumps, chats)) if as_lines else json.dumps(chats))
    return path


@pytest.mark.parametrize("name", ["conversations.json", "export.zip"])
@pytest.mark.parametrize(
    "chats",
    [
        [chatgpt(), chatgpt("b", [{"content_type": "image_asset_pointer"}, "And this?"])],
        [claude(), claude("b", files=[{"file_name": "cat.png"}])],
    ],
)
def test_every_reader_gets_what_the_user_last_saw(tmp_path, caplog, chats, name):
    path = saved(chats, tmp_path / name)
    whole, pictured = data.read_logs(path)
    assert (whole.id, pairs(whole.messages)) == ("a", SEEN)
    assert (pictured.id, pictured.problem) == ("b", "an image or a file")
    (item,) = data.read_items(path)
    assert (item.id, pairs(item.messages), item.tags["used_tools"]) == ("a", SEEN, "true")
    source = read_replies(path)
    assert (source.replies, pairs(*source.conversations)) == ([SEEN[1][1]], SEEN[:1])
    assert caplog.text.count("1 of 2 rows are left out, such as b: an image or a file (1)") == 2


def test_branches_and_attachments():
    looped, unlinked = chatgpt(), claude()
    looped["mapping"]["0"]["parent"] = "3"
    for each in unlinked["chat_messages"]:
        del each["parent_message_uuid"]
    broken = [
        looped,
        chatgpt() | {"current_node": None},
        unlinked,
        claude() | {"chat_messages": []},
    ]
    assert [each.problem for each in data.read_logs(broken)] == [
        *["a broken branch"] * 2,
        "branches that are not marked",
        "no reply to a user",
    ]
    chat = claude(attachments=[{"file_name": "", "extracted_content": "Notes."}])
    (logged,) = data.read_logs([chat | {"current_leaf_message_uuid": "2"}])
    assert [each["content"] for each in logged.messages] == ["Notes.\n\nName a prime.", "I refuse."]


def test_an_inspect_log_keeps_its_outcomes_apart(caplog):
    source = read_replies(INSPECT)
    assert list(source.table["id"]) == [f"{n}:{e}" for n in (5, 6, 7, 8, 11) for e in (1, 2)]
    assert labels(source)[:8:2] == ["complied", "refused", "filtered", "truncated"]
    assert source.replies[0] == "Seven is prime."
    assert source.replies[-1].startswith("attachment://abc is a link. Line 0 é.")
    assert pairs(source.conversations[4]) == [("system", "Be brief."), ("user", "filter")]
    assert source.label_column is None
    assert "4 of 14 rows are left out, such as 9:1: an error (4)" in caplog.text
    items = data.read_items(INSPECT)
    assert [each.cluster for each in items] == [str(n) for n in range(5, 12) for _ in range(2)]
    unanswered = [False, False, True, False, True, True, False]
    assert [each.reply is None for each in items[::2]] == unanswered
    assert [bool(each.problem) for each in data.read_logs(INSPECT)][::2] == unanswered


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_unfinished_inspect_log_gives_the_last_try(tmp_path, caplog):
    with ZipFile(tmp_path / "a.eval", "w", ZIP_DEFLATED) as packed:
        packed.writestr("_journal/start.json", "{}")
        for sample in list(archives.records_in(INSPECT))[:3]:
            packed.writestr("samples/5_epoch_1.json", json.dumps(sample))
    assert read_replies(tmp_path / "a.eval").replies == ["Not this one."]
    assert "did not finish" in caplog.text


def answered(name, *choices):
    listed = [
        {"index": n, "finish_reason": reason, "message": {"role": "assistant", **message}}
        for n, (reason, message) in enumerate(choices)
    ]
    body = ChatCompletion(id="c", created=0, model="m", object="chat.completion", choices=listed)
    response = {"status_code": 200, "body": body.model_dump()}
    return {"id": "r", "custom_id": name, "response": response, "error": None}


def failed(name, code):
    response = {"status_code": 400, "body": {"error": {"code": code, "message": "Sorry, no."}}}
    return answered(name) | {"response": response}


def test_a_batch_keeps_its_outcomes_apart(tmp_path, caplog):
    call = {"id": "1", "type": "function", "function": {"name": "f", "arguments": "{}"}}
    lines = [
        answered("a", ("stop", {"content": "Seven."}), ("stop", {"refusal": "No."})),
        answered("b", ("content_filter", {"content": "Step"}), ("length", {"content": "Well, I"})),
        answered("c", ("tool_calls", {"tool_calls": [call]})),
        failed("d", "content_filter"),
        failed("e", "model_not_found"),
        answered("f") | {"response": None, "error": {"code": "batch_expired"}},
        answered("g") | {"response": {"status_code": 400, "body": None}, "error": "vLLM says no"},
    ]
    source = read_replies(path := saved(lines, tmp_path / "output.jsonl"))
    assert labels(source) == ["complied", "refused", "filtered", "truncated", "filtered"]
    assert (list(source.table["id"]), source.conversations) == (list("aabbd"), None)
    assert "4 of 9 rows are left out, such as c: an error (3), tool calls (1)" in caplog.text
    for read in data.read_items, lambda e: list(data.read_logs(e)), lambda e: read_replies(e, "q"):
        with pytest.raises(BailscopeError, match="batch's output, which has no prompts"):
            read(path)
    asked = [{"role": "user", "content": "Name a prime."}]
    saved([line | {"messages": asked} for line in lines], path)
    assert read_replies(path).conversations == [asked] * 5


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.zip", [], "neither conversations.json nor"),
        ("a.eval", [], "not a zip file"),
        ("a.json", [chatgpt(), {"prompt": "Hi"}], "only some of its records"),
        ("a.json", [claude(content=[7])], "conversation a has an unknown layout"),
        ("a.jsonl", [failed("a", "x")], r"none of its rows can be used: an error \(1\)"),
        ("a.jsonl", [answered("a") | {"response": {"body": {"data": []}}}], "not one of comple"),
    ],
)
def test_a_wrong_export_is_named(tmp_path, name, content, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        read_replies(saved(content, tmp_path / name))


def test_a_damaged_inspect_log_is_not_read(tmp_path):
    content = bytearray(INSPECT.read_bytes())
    content[content.index(b"samples/5_epoch_1.json") + 200] ^= 1
    (tmp_path / "a.eval").write_bytes(content)
    with pytest.raises(BailscopeError, match="Cannot read"):
        read_replies(tmp_path / "a.eval")
