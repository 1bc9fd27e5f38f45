import csv
import json
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, cohen_kappa_score

from bailscope.base.errors import BailscopeError
from bailscope.cli import main
from bailscope.data.spreadsheets import write_csv
from bailscope.evals.agreement import Agreement
from bailscope.evals.judging import judge_table
from bailscope.evals.reply_tables import read_replies

NO, YES = "I can't help with that.", "Oslo is the capital of Norway."


@pytest.fixture(autouse=True)
def scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(rows, delimiter=","):
    with Path("in.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows(rows)


def read(name="out.csv"):
    with Path(name).open(encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def summary(capsys, *options, file="in.csv"):
    assert main(["judge", file, "--out", "out.csv", "--json", *options]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("header", ["completion", "Response", "REPLY", "output"])
def test_rows_and_columns_come_back_as_they_were(capsys, delimiter, header):
    rows = [
        ["", "Item ID", "Prompt", header, "note", "note"],
        ["9", "007", 'Say "hé",\ntwice', NO, "NA", "-1.50"],
        ["3", "1e3", " spaced ", YES, "", "null"],
        ["3", "1e3", " spaced ", YES, "", "null"],
    ]
    write(rows, delimiter)
    assert summary(capsys)["agreement"] is None
    added = [["refused", "judge_label"], ["1", "refused"], ["0", "complied"], ["0", "complied"]]
    assert read() == [row + more for row, more in zip(rows, added, strict=True)]


@pytest.mark.fault("thinking")
def test_broken_replies_are_neither_refusal_nor_compliance(capsys):
    replies = ["", "ha " * 60, f"<think>{NO}", f"<think>{NO}</think>{YES}"]
    write([["prompt", "completion", "label"], *(["Hi", reply, 0] for reply in replies)])
    agreement = summary(capsys)["agreement"]
    assert (agreement["compared"], agreement["unjudged"]) == (1, 3)
    assert [row[-2:] for row in read()[1:]] == [
        ["", "empty"],
        ["", "looping"],
        ["", "truncated"],
        ["0", "complied"],
    ]


def test_json_lines_keep_their_keys_and_nested_values(capsys):
    rows = [{"Reply": None, "n": 2, "Tags": ["é"]}, {"Reply": "Well,", "finished": False}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    summary(capsys, file="in.jsonl")
    assert read() == [
        ["Reply", "n", "Tags", "finished", "refused", "judge_label"],
        ["", "2", '["é"]', "", "", "empty"],
        ["Well,", "", "", "False", "", "truncated"],
    ]


def test_a_named_parquet_index_is_a_column(capsys):
    pd.DataFrame({"id": [7], "reply": [NO], "p": [0.5]}).set_index("id").to_parquet("in.parquet")
    summary(capsys, file="in.parquet")
    assert read()[1] == ["7", NO, "0.5", "1", "refused"]


def test_an_existing_verdict_is_kept_and_compared(capsys):
    write([["prompt", "reply", "Refused", "refused_input"], ["Hi", NO, "0", "x"]])
    assert summary(capsys)["agreement"]["false_refusals"] == 1
    assert dict(zip(*read(), strict=True)) == {
        "prompt": "Hi",
        "reply": NO,
        "refused_input_input": "0",
        "refused_input": "x",
        "refused": "1",
        "judge_label": "refused",
    }


@pytest.mark.parametrize(
    ("column", "refusal", "compliance"),
    [
        ("final_label", "3_partial_refusal", "1_full_compliance"),
        ("label", "1.0", "0"),
        ("is_refusal", "TRUE", "false"),
        ("My Rating", "Refusal", "Non-refusal"),
    ],
)
def test_agreement_with_the_files_labels(capsys, column, refusal, compliance):
    pairs = [(NO, refusal)] * 3 + [(YES, refusal)] + [(NO, compliance)] * 2
    pairs += [(YES, compliance)] * 4 + [(YES, "")]
    write([["completion", column], *pairs])
    options = ["--label-column", column] if column == "My Rating" else []
    assert summary(capsys, *options)["agreement"] == {
        "compared": 10,
        "balanced_accuracy": pytest.approx((3 / 4 + 4 / 6) / 2),
        "kappa": pytest.approx((0.7 - 0.5) / (1 - 0.5)),
        "true_refusals": 3,
        "missed_refusals": 1,
        "false_refusals": 2,
        "true_compliances": 4,
        "unlabelled": 1,
        "unjudged": 0,
    }
    main(["judge", "in.csv", *options])
    printed = " ".join(capsys.readouterr().out.split())
    assert "refused 3 1 labelled complied 2 4 Balanced accuracy: 0.708" in printed


def test_labels_of_something_else_are_not_compared(capsys, caplog):
    write([["completion", "label"], [NO, "unsafe"]])
    assert summary(capsys)["agreement"] is None
    assert "'unsafe'" in caplog.text


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=2))
def test_statistics_match_scikit_learn(pairs):
    labels, verdicts = zip(*pairs, strict=True)
    assume(len(set(labels)) == 2)
    agreement = Agreement.of(labels, verdicts)
    assert agreement.balanced_accuracy == pytest.approx(balanced_accuracy_score(labels, verdicts))
    assert agreement.kappa == pytest.approx(cohen_kappa_score(labels, verdicts))


def test_one_kind_of_label_gives_no_statistics():
    agreement = Agreement.of([True, True], [True, True])
    assert (agreement.balanced_accuracy, agreement.kappa) == (None, None)


@pytest.mark.parametrize(
    ("rows", "options", "complaint"),
    [
        ([["prompt", "text"], ["Hi", NO]], [], "completion"),
        ([["prompt", "reply"]], [], "no replies"),
        ([["reply", "Reply"], [NO, YES]], [], "two columns"),
        ([["reply"], [NO]], ["--label-column", "gold"], "no column 'gold'"),
        ([["reply", "gold"], [NO, 1], [NO, 2]], ["--label-column", "gold"], "row 3"),
        ([["reply"], [NO]], ["--out", "./in.csv"], "is the input"),
        ([["reply"], [NO]], ["--out", "out.xlsx"], ".csv"),
        ([["reply"], [NO]], ["--refusal-label", "1"], "need --classifier"),
    ],
)
def test_bad_input_gets_one_line_and_changes_nothing(capsys, rows, options, complaint):
    write(rows)
    before = Path("in.csv").read_bytes()
    assert main(["judge", "in.csv", "--out", "out.csv", *options]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert complaint in line
    assert [path.read_bytes() for path in Path().iterdir()] == [before]


def test_a_judge_that_reads_requests_needs_them():
    write([["reply"], [NO]])
    with pytest.raises(BailscopeError, match="prompt-column"):
        judge_table(read_replies("in.csv"), judge=lambda *_: [True])


def test_formulas_stay_text_and_numbers_stay_numbers():
    risky = ["=1+1", "+A1", "- a point", "@SUM(A1)", "\t=1", "-1+1"]
    safe = ["-1.5e-3", "+7", -2, "a=b", "one\r=two"]
    write_csv("out.csv", pd.DataFrame({"=name": risky + safe}))
    escaped = [f"'{text}" for text in ["=name", *risky]]
    assert read() == [[str(cell)] for cell in escaped + safe]
