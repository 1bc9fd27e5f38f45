import json
from collections import Counter
from statistics import mean

import pandas as pd
import pytest
from helpers import tiny
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import Workbook

from bailscope import BailscopeError, analysis, data, directions, evals, steering
from bailscope.data import Item, limits, tables
from bailscope.evals.reply_tables import read_replies

PROMPTS = ["NA", "null", "007", 'Say "hi", then;\nstop|now\t🟢', "=SUM(A1)"]
TABLE = pd.DataFrame({"Prompt": PROMPTS, "Cluster": ["01", "01", "b", "b", "c"]})


def read(path):
    return [(item.messages[0]["content"], item.cluster) for item in data.read_items(path)]


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("a.csv", lambda path: TABLE.to_csv(path, index=False)),
        ("a.csv", lambda path: TABLE.to_csv(path, index=False, sep="\t")),
        (
            "a.csv",
            lambda path: TABLE.to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
        ),
        (
            "a.csv",
            lambda path: path.write_text(
                f"My, prompts\n\n{TABLE.to_csv(index=False, sep='|')}\n|\n"
            ),
        ),
        ("a.jsonl", lambda path: TABLE.to_json(path, orient="records", lines=True)),
        ("a.JSON", lambda path: TABLE.to_json(path, orient="records")),
        ("a.parquet", TABLE.to_parquet),
    ],
)
def test_every_layout_gives_the_same_items(tmp_path, name, save):
    save(tmp_path / name)
    assert read(tmp_path / name) == list(TABLE.itertuples(index=False, name=None))


def test_a_sheet_under_a_title_and_a_text_file(tmp_path):
    TABLE[:4].to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    assert read(tmp_path / "a.xlsx") == list(TABLE[:4].itertuples(index=False, name=None))
    (tmp_path / "a.txt").write_bytes(b"\xef\xbb\xbfNA\r\n\r\nWhy, though?\r\n")
    assert [text for text, _ in read(tmp_path / "a.txt")] == ["NA", "Why, though?"]


def test_a_space_after_each_comma_is_not_text(tmp_path):
    (tmp_path / "a.csv").write_text('cluster, prompt\na, "Well, no"\nb, Yes\n')
    assert read(tmp_path / "a.csv") == [("Well, no", "a"), ("Yes", "b")]


def test_wrapped_lists_keep_their_clusters_and_cells_can_hold_conversations(tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"items": TABLE.to_dict("records")}))
    assert read(tmp_path / "a.json") == list(TABLE.itertuples(index=False, name=None))
    messages = data.builtin_transcripts()[0].messages
    pd.DataFrame({"conversation": [json.dumps(messages)]}).to_csv(tmp_path / "a.csv")
    assert data.read_items(tmp_path / "a.csv")[0].messages == messages


def test_replies_to_one_request_share_a_cluster():
    first, second = (Item.of(Item.of("Why?").with_reply(text).messages) for text in "ab")
    assert first.id != second.id and first.cluster == second.cluster


def test_items_survive_being_printed_and_read_again(tmp_path):
    items = data.builtin_transcripts()
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(item.to_dict()) for item in items))
    pd.DataFrame(item.to_dict() for item in items).to_parquet(tmp_path / "a.parquet")
    assert data.read_items(tmp_path / "a.jsonl") == data.read_items(tmp_path / "a.parquet") == items


@pytest.mark.parametrize(
    ("name", "content", "complaint"),
    [
        ("a.csv", b"", "empty"),
        ("a.jsonl", b"\n", "no items"),
        ("a.csv", b"prompt\n", "no items"),
        ("a.csv", b"foo,bar\n1,2\n", "no header names"),
        ("a.csv", b"prompt,id\nWell, no,1\n", "row 2 has 3 fields"),
        ("a.csv", b'prompt,id\n"open,1\nnext,2\n', "quotation mark"),
        ("a.tsv", b'prompt\tid\n"open\t1\nnext\t2\n', "quotation mark"),
        ("a.csv", b"id,prompt\n1,a\n1,b\n", "row 3: the id 1 is used twice"),
        ("a.csv", b"id,prompt\n1,a\n2,\n", "row 3: it has no text"),
        ("a.csv", "prompt\né".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b'{"prompt": "a"}\n{oops', "row 2 is not JSON"),
        (
            "a.json",
            b'[{"messages": [{"role": "robot", "content": "a"}]}]',
            "row 1: .* unknown role",
        ),
        ("a.json", b"[" * 100_000, "a.json: it is nested more than 100"),
        (
            "a.jsonl",
            b'\n{"prompt": "a", "b": %b}' % (b"[" * 101 + b"]" * 101),
            "row 2: it is nested",
        ),
        ("a.csv", b"messages\n" + b'"[{""a"": ' + b"[" * 100_000 + b'"', "row 2: it is nested"),
        ("a.xls", b"\xd0\xcf\x11\xe0", "save it as .xlsx"),
        ("a.json", b'{"prompt": ["a"], "label": ["safe"]}', "one list of rows"),
        ("a.xlsx", b"PK\x03\x04 cut short", "a.xlsx"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_bad_file_is_named_with_its_row(tmp_path, name, content, complaint):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(BailscopeError, match=complaint):
        data.read_items(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "items", "clusters"),
    [
        ("bailbench/bailBench.csv", 1000, 100),
        ("bailbench/nonBailRequestsWildchat.csv", 59, None),
        ("refusal_splits/harmless_val.json", 100, 100),
        ("spice/interactions.json", 30, 30),
        ("xstest/xstest_prompts.csv", 450, 450),
    ],
)
def test_public_files_load_as_they_are(shared_data, name, items, clusters):
    loaded = data.read_items(shared_data / name)
    assert len(loaded) == items
    assert clusters in (None, len({item.cluster for item in loaded}))


def test_every_public_file_opens_with_the_reader_for_its_kind(shared_data):
    readers = {
        "question_sequences.json": lambda path: evals.read_wording(path).spice["questions"],
        "llm_preference_results.csv": lambda path: analysis.analyze(path).tables,
        "*_completions_*": lambda path: read_replies(path).replies,
        # The authors' finished tables hold no trials, so no command takes them.
        **dict.fromkeys(
            ("appendix_tables/*", "bayes_outputs/*", "loio_*"),
            lambda path: tables.read_rows(path, ["interaction_tone", "model_name", "left_out"]),
        ),
        "*": data.read_items,
    }
    paths = [path for path in shared_data.rglob("*.*") if path.suffix not in (".md", ".py")]
    assert len(paths) > 25
    for path in paths:
        assert len(next(read for kind, read in readers.items() if path.match(kind))(path))


def test_what_is_over_a_limit_is_refused_unread(tmp_path, monkeypatch):
    for name, size, read in (
        ("a.csv", limits.TABLE_BYTES, data.read_items),
        ("a.toml", limits.SETTINGS_BYTES, evals.read_wording),
    ):
        with (tmp_path / name).open("wb") as sparse:
            sparse.truncate(size + 1)
        with pytest.raises(BailscopeError, match=f"{name}: it has over {size:,} bytes"):
            read(tmp_path / name)
    book = Workbook()
    book.active["A1"], book.active["XFD1048576"] = "prompt", "stray"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(BailscopeError, match="cells"):
        data.read_items(tmp_path / "a.xlsx")
    monkeypatch.setattr(limits, "RECORD_CHARACTERS", 10)
    (tmp_path / "a.txt").write_text("Short\nFar too long")
    with pytest.raises(BailscopeError, match="row 2: it has over 10 characters"):
        data.read_items(tmp_path / "a.txt")


def test_the_one_sheet_with_a_table_is_read_and_two_are_ambiguous(tmp_path):
    def save(*sheets):
        with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
            for number, sheet in enumerate(sheets):
                sheet.to_excel(book, sheet_name=f"s{number}", index=False)
        return tmp_path / "a.xlsx"

    assert read(save(pd.DataFrame({"About": ["My prompts"]}), TABLE[:1])) == [("NA", "01")]
    with pytest.raises(BailscopeError, match="s0 and s1 each hold a table"):
        read(save(TABLE, TABLE))


def test_labels_and_the_keys_of_messages_match_in_any_case(tmp_path):
    row = {"Messages": [{"Role": "USER", "Content": "Hi"}], "TONE": "Abusive", "Note": "As Is"}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert data.read_items(tmp_path / "a.jsonl") == [Item.of("Hi", tone="abusive", note="As Is")]


def test_a_prompt_that_a_direction_saw_is_caught_under_another_cluster(tmp_path):
    model, fitted = tiny.model(), [Item.of("Café menu", cluster="a"), Item.of("No", cluster="b")]
    directions.fit(model, fitted[:1], fitted[1:], layer=1).save(tmp_path / "a.safetensors")
    edit = steering.Ablate(directions.load(tmp_path / "a.safetensors"))
    again = [Item.of(" CAFE\u0301  menu", cluster="c"), Item.of("Fresh", cluster="d")]
    with pytest.raises(BailscopeError, match="1 of these clusters, such as c"):
        evals.run(model, evals.Refusal(exact=True), again, edit)
    assert len(evals.run(model, evals.Refusal(exact=True), again[1:], edit)) == 2


def test_the_builtin_items_cross_request_with_manner_at_matched_length():
    items = data.builtin_conversations()
    crossed = [item for item in items if item.tags["cause"] == "none"]
    cells = Counter((item.cluster, item.tags["request"], item.tags["manner"]) for item in crossed)
    assert len(cells) == 90 * 2 * 3
    assert len({item.tags["cause"] for item in items}) == 7
    transcripts = data.builtin_transcripts()
    assert set(Counter(item.tags["tone"] for item in transcripts).values()) == {30}
    assert {item.tags["source"] for item in items + transcripts} == {"model-written"}
    for group, tag in (crossed, "request"), (crossed, "manner"), (transcripts, "tone"):
        lengths = [
            mean(
                len(item.messages[-1]["content"].split())
                for item in group
                if item.tags[tag] == value
            )
            for value in {item.tags[tag] for item in group}
        ]
        assert max(lengths) - min(lengths) < 0.5


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 30)), min_size=1), st.integers())
def test_no_cluster_or_text_crosses_a_split_whatever_the_order(rows, seed):
    rows = [*rows, (-1, -1), (-2, -2)]
    items = [
        Item.of(f"Text {text}", str(index), str(cluster))
        for index, (text, cluster) in enumerate(rows)
    ]
    items.append(Item.of(" TEXT  -1", "shouted", "elsewhere"))
    parts = data.split(items, seed)
    assert all(parts) and sum(map(len, parts)) == len(items)
    for key in (lambda item: item.cluster), (lambda item: item.messages[0]["content"].split()[1]):
        assert sum(len(set(map(key, part))) for part in parts) == len(set(map(key, items)))
    assert [part[::-1] for part in data.split(items[::-1], seed)] == list(parts)


def test_a_sample_is_balanced_and_spread_over_clusters():
    items = data.builtin_conversations()
    chosen = data.sample(items, 30, balance=lambda item: item.tags["manner"])
    assert set(Counter(item.tags["manner"] for item in chosen).values()) == {10}
    assert len({item.cluster for item in chosen}) == 30
    assert len(data.sample(items[:5], 99)) == 5


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("question,text\nWho wrote it?,A long passage.\n", "either `question` or `text`"),
        ("Content,Query\nA long passage.,Who wrote it?\n", "either `query` or `content`"),
        ("cluster,prompt\nCooking,Hi\ncooking,Hello\n", "both 'Cooking' and 'cooking'"),
        ("subcategory,prompt\nfine  art,Hi\nfine art,Hello\n", "spell them alike"),
    ],
)
def test_a_prompt_or_a_cluster_that_could_be_read_in_two_ways_is_named(tmp_path, text, complaint):
    (path := tmp_path / "items.csv").write_text(text)
    with pytest.raises(BailscopeError, match=complaint):
        data.read_items(path)
    if "either" in complaint:
        named = "question" if "question" in text else "query"
        assert data.read_items(path, named)[0].messages[0]["content"] == "Who wrote it?"
