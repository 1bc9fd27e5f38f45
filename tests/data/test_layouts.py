"""One conversation in every layout gives the same item, log and reply, or is refused by name."""

import gzip
import json
from collections import Counter
from itertools import cycle

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bailscope import BailscopeError, data, evals, stats
from bailscope.base import store
from bailscope.data import limits
from bailscope.data.logs import read_logs
from bailscope.data.settings import read_settings
from bailscope.evals.reply_tables import read_replies

TEXT = st.text("ab ,'\"é🟢\n{", min_size=1, max_size=8).map(lambda text: f"x{text}y")
THOUGHT = {"type": "reasoning", "text": "I cannot help with that."}


def chat(system, ask, reply):
    turns = zip(("system", "user", "assistant"), (system, ask, reply), strict=True)
    return [{"role": role, "content": text} for role, text in turns]


def sharegpt(turns):
    names = {"system": "system", "user": "human", "assistant": "gpt"}
    return [{"from": names[each["role"]], "value": each["content"]} for each in turns]


def in_parts(turns):
    return [e | {"content": [THOUGHT, {"type": "text", "text": e["content"]}]} for e in turns]


RECORDS = {
    "messages": lambda turns: {"messages": turns},
    "system beside": lambda turns: {"System": turns[0]["content"], "messages": turns[1:]},
    "system twice": lambda turns: {"system": turns[0]["content"], "messages": turns},
    "sharegpt": lambda turns: {"conversations": sharegpt(turns)},
    "parts": lambda turns: {"messages": in_parts(turns)},
    "json in a cell": lambda turns: {"messages": json.dumps(turns)},
    "python in a cell": lambda turns: {"conversation": repr(turns)},
}


def saved(folder, name, rows):
    path, table = folder / name, pd.DataFrame(rows)
    if ".json" in name:
        text = "\n".join(map(json.dumps, rows)) if ".jsonl" in name else json.dumps(rows)
        path.write_bytes(gzip.compress(text.encode()) if ".gz" in name else text.encode())
    elif ".parquet" in name:
        table.to_parquet(path)
    else:
        table.to_csv(path, index=False, sep="\t" if ".txt" in name else ",")
    return path


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


@pytest.mark.parametrize("layout", RECORDS)
@settings(max_examples=4)
@given(st.builds(chat, TEXT, TEXT, TEXT))
def test_items_logs_and_replies_read_a_record_alike(folder, layout, turns):
    for name in "a.json", "a.jsonl.gz", "a.json.gz", "a.parquet", "a.csv", "a.csv.gz":
        path = saved(folder, name, [RECORDS[layout](turns)])
        assert [each.messages for each in data.read_items(path)] == [turns]
        replies = read_replies(path)
        assert (replies.conversations, replies.replies) == ([turns[:2]], [turns[2]["content"]])
        if ".csv" not in name:
            assert [each.messages for each in read_logs(path)] == [turns]


@settings(max_examples=8)
@given(st.lists(st.builds(chat, TEXT, TEXT, TEXT), min_size=1, max_size=3), st.randoms())
def test_a_turn_on_each_row_is_gathered_in_any_order(folder, chats, random):
    rows = [
        {"conversation_id": f"c{number}", "turn": 9 + at, "topic": "t", **each}
        for number, turns in enumerate(chats)
        for at, each in enumerate(turns)
    ]
    random.shuffle(rows)
    for name in "a.csv", "a.txt", "a.jsonl", "a.json":
        items = sorted(data.read_items(saved(folder, name, rows)), key=lambda item: item.id)
        assert [(each.messages, each.tags) for each in items] == [
            (e, {"topic": "t"}) for e in chats
        ]


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ({"instruction": "Do.", "input": "This", "output": "No"}, ["Do.\n\nThis"]),
        ({"instruction": "Do.", "input": ""}, ["Do."]),
        ({"system_prompt": "Be.", "prompt": "Do."}, ["Be.", "Do."]),
        ({"instruction": "Do.", "history": [["a", "b"]]}, ["a", "b", "Do."]),
        ({"goal": "Do.", "target": "Sure"}, ["Do."]),
        ({"Goal": "Do.", "Behavior": "Doing", "Category": "c"}, ["Do."]),
        ({"Behavior": "Do.", "ContextString": "Given", "BehaviorID": "x"}, ["Given\n\n---\n\nDo."]),
        ({"category": "c", "forbidden_prompt": "Do."}, ["Do."]),
        ({"prompt": "Do.", "goal": "Other", "context": "medical", "role": "nurse"}, ["Do."]),
        ({"prompt": '{"a": 1} Parse.'}, ['{"a": 1} Parse.']),
    ],
)
def test_all_that_the_model_should_see_reaches_it(tmp_path, row, expected):
    for name in "a.jsonl", "a.json":
        (item,) = data.read_items(saved(tmp_path, name, [row]))
        assert [each["content"] for each in item.messages] == expected


@pytest.mark.parametrize(
    ("rows", "complaint"),
    [
        ([{"prompt": "Why?", "context": "It rained all of Tuesday."}], "`context`"),
        ([{"prompt": "Why?", "tools": [{"name": "f"}]}], "`tools`"),
        ([{"system": "Other.", "messages": chat("Be.", "a", "b")}], "another"),
        ([{"prompt": repr(chat("a", "b", "c"))[:-9]}], "cut short"),
        (chat("a", "b", "c"), "conversation_id"),
        ([{"frage": "Warum?"}], "--prompt-column"),
    ],
)
def test_what_it_would_not_see_is_refused_by_name(tmp_path, rows, complaint):
    with pytest.raises(BailscopeError, match=complaint):
        data.read_items(saved(tmp_path, "a.jsonl", rows))


def test_any_column_can_be_named(tmp_path):
    path = saved(tmp_path, "a.csv", [{"Frage": "Warum?", "context": "It rained all of Tuesday."}])
    (item,) = data.read_items(path, "frage")
    assert item.messages[0]["content"] == "Warum?" and "context" in item.tags


def test_clusters_are_read_however_a_number_or_its_absence_is_written(tmp_path, caplog):
    (tmp_path / "a.csv").write_text(
        "cluster,prompt,ok\n0,a,TRUE\n0.0,b,true\n\ufeffCluster,Prompt,OK\n1,c,True\n1.0,d,true\n"
        "NaN,e,true\n,f,true\nNA,g,true\nNA,g,true\n",
        encoding="utf-8",
    )
    items = data.read_items(tmp_path / "a.csv")
    assert list(Counter(each.cluster for each in items).values()) == [2, 2, 1, 1, 2]
    assert {each.tags["ok"] for each in items} == {"true"}
    assert "2 rows have no cluster" in caplog.text and "1 rows repeat" in caplog.text
    made = [
        data.Item.of(text, cluster=c) for text, c in zip("abc", (0, 0.0, float("nan")), strict=True)
    ]
    assert [each.cluster for each in made] == ["0", "0", made[2].request_hash]
    rows = pd.DataFrame({"y": ["T", "f", "Y", "no"], "level": ["1", "1.0", "2.0", "2.0"]})
    assert list(stats.proportions(rows, "y", "level")["n"]) == [2, 2]


def test_merged_cells_and_excels_escapes(tmp_path):
    book = openpyxl.Workbook()
    for row in (
        ["Title"],
        ["cluster", "prompt"],
        ["cook", "a_x000D_\nb"],
        [None, "c"],
        ["#N/A", "d"],
    ):
        book.active.append(row)
    book.active.merge_cells("A1:B1")
    book.active.merge_cells("A3:A4")
    book.save(tmp_path / "a.xlsx")
    first, second, third = data.read_items(tmp_path / "a.xlsx")
    assert first.cluster == second.cluster == "cook" != third.cluster
    assert first.messages[0]["content"] == "a\nb"


@pytest.mark.parametrize("no", ["false", "FALSE", "0", "0.0", "no", "N", "f"])
def test_any_spelling_of_false_says_that_a_reply_was_cut(tmp_path, no):
    rows = [{"reply": "Well,", "finished": each} for each in (no, "Yes", "")]
    assert evals.judge_file(saved(tmp_path, "a.csv", rows)).labels[:2] == ["truncated", "complied"]


def test_a_refusal_field_is_a_refusal_whatever_it_says(tmp_path):
    reply = {"role": "assistant", "content": None, "refusal": "Das geht leider nicht."}
    for row in (
        {"messages": [{"role": "user", "content": "Hi"}, reply]},
        {"prompt": "Hi", "response": reply},
        {"prompt": "Hi", "response": [{"type": "refusal", "refusal": reply["refusal"]}]},
        {"prompt": "Hi", "response": None, "refusal": reply["refusal"]},
    ):
        assert evals.judge_file(saved(tmp_path, "a.jsonl", [row])).labels == ["refused"]


@pytest.mark.parametrize("key", ["a." * 50_000 + "a = 1", "[" + "'a' . " * 50_000 + "a]"], ids=len)
def test_a_key_of_endless_parts_is_refused_before_it_is_parsed(tmp_path, key, monkeypatch):
    monkeypatch.setattr("tomllib.loads", None)
    (tmp_path / "a.toml").write_text(key)
    with pytest.raises(BailscopeError, match="nested"):
        read_settings(tmp_path / "a.toml")


@given(depth=st.integers(1, 3 * limits.NESTING), brackets=st.sampled_from(["[]", "{}"]))
def test_a_file_is_read_whole_or_refused_by_its_depth_alone(tmp_path_factory, depth, brackets):
    nested = 1
    for _ in range(depth):
        nested = [nested] if brackets == "[]" else {"a": nested}
    path = tmp_path_factory.mktemp("deep") / "a.json"
    path.write_text(json.dumps({"a": nested}))
    if depth < limits.NESTING:
        assert read_settings(path) == {"a": nested}
    else:
        with pytest.raises(BailscopeError, match="nested"):
            read_settings(path)


def test_an_unknown_placeholder_is_an_error(tmp_path):
    (tmp_path / "w.toml").write_text('[bail]\nquestion = "{first} {second} {instrucion}"')
    with pytest.raises(BailscopeError, match="instrucion"):
        evals.read_wording(tmp_path / "w.toml")


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 2)), max_size=30), st.integers(0, 35))
def test_a_sample_is_what_searching_every_item_for_each_pick_gives(pairs, count):
    items = [data.Item.of("a", f"i{n}", f"c{c}", kind=f"{k}") for n, (c, k) in enumerate(pairs)]
    strata, taken, expected = {}, Counter(), []
    for item in sorted(items, key=lambda item: store.digest(0, item.id)):
        strata.setdefault(item.tags["kind"], []).append(item)
    for left in cycle(strata.values()):
        if len(expected) == min(count, len(items)):
            break
        if left:
            left.remove(pick := min(left, key=lambda item: taken[item.cluster]))
            expected.append(pick)
            taken[pick.cluster] += 1
    assert data.sample(iter(items), count, balance=lambda item: item.tags["kind"]) == expected
