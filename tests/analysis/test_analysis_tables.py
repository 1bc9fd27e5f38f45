"""`analyze` on a user's own table, and the files that the command leaves."""

import csv
import json

import pandas as pd
import pytest

from bailscope import BailscopeError
from bailscope.cli import main
from bailscope.report.analysis import analyze

NAMED = {"outcome": "Left", "factor": "Group", "cluster": "Topic"}
FLAGS = [part for name, column in NAMED.items() for part in (f"--{name}", column)]


def sample(groups=("=1+1", "plain")):
    rows = [
        (topic, group, ["no", "Yes"][(topic * 3 + row) % (4 - place) == 0])
        for topic in range(8)
        for place, group in enumerate(groups)
        for row in range(5)
    ]
    return pd.DataFrame(rows, columns=["Topic", "Group", "Left"])


def test_blanks_are_counted_and_row_order_changes_nothing():
    table = sample()
    table.loc[[0, 1, 7], "Left"] = ["", "NA", None]
    analysis = analyze(table, **NAMED, missing="NA")
    assert analysis.tables["rates"][["n", "blank"]].to_numpy().tolist() == [[38, 2], [39, 1]]
    assert "3 of 80 rows have no Left and are left out." in analysis.notes
    shuffled = analyze(table.sample(frac=1, random_state=0), **NAMED, missing="NA")
    assert str(shuffled) == str(analysis)


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.assign(Topic=1),
        lambda table: table.assign(Left="no"),
        lambda table: table.assign(Group="only"),
        lambda table: table.assign(Topic=table["Group"]),
        lambda table: table.assign(Topic=range(len(table))),
        lambda table: table.assign(Left=table["Group"] == "plain"),
        lambda table: table.assign(Left=table["Left"].where(table["Group"] == "plain")),
        lambda table: table[:1],
    ],
    ids=["cluster", "constant", "level", "two", "singletons", "separated", "empty", "row"],
)
@pytest.mark.filterwarnings("error")
def test_what_cannot_be_computed_is_explained(change):
    analysis = analyze(change(sample()), **NAMED, wild_bootstrap=True, mixed=True)
    explained = 0
    for name, table in analysis.tables.items():
        numbers = table.drop(columns="share_significant", errors="ignore")
        lacking = numbers.isna().any(axis=1)
        assert (table.loc[lacking, "note"] != "").all(), name
        assert (table.filter(regex="^p($|_)") != 0).all(axis=None), name
        explained += lacking.sum()
    assert explained
    json.dumps(analysis.to_dict(), allow_nan=False)


def test_spellings_that_look_alike_are_merged_or_pointed_out():
    table = sample(["café", "plain"])
    table.loc[[0, 5], "Group"] = [" cafe\u0301", "Plain."]
    analysis = analyze(table, **NAMED)
    assert list(analysis.tables["rates"]["n"]) == [1, 40, 39]
    assert "These spellings of Group count as different values: Plain., plain" in analysis.notes


def test_the_optional_models_share_the_reference():
    table = sample().assign(Rater=lambda rows: rows.index % 5)
    named = {**NAMED, "cluster": ["topic", "rater"]}
    tables = analyze(table, **named, reference="plain", wild_bootstrap=True, mixed=True).tables
    for name in "logit", "two_way_logit", "wild_bootstrap", "mixed_logit":
        assert list(tables[name]["reference"]) == ["plain"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "neither a run nor SPICE results"),
        ({"outcome": "Left"}, "all three"),
        ({**NAMED, "factor": "tone"}, "no column tone; the columns are topic, group, left"),
        ({**NAMED, "outcome": "Topic", "cluster": "Left"}, "Row 22: topic is '2'"),
        ({**NAMED, "cluster": "Group"}, "different columns"),
        ({**NAMED, "reference": "other"}, "no level other"),
    ],
)
def test_bad_input_is_named(tmp_path, settings, message):
    sample().to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(BailscopeError, match=message):
        analyze(tmp_path / "in.csv", **settings)


def test_saved_tables_hold_no_formula_and_none_from_an_earlier_analysis(tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out"
    sample().to_csv(source, index=False)
    assert main(["analyze", str(source), *FLAGS, "--out", str(out), "--mixed"]) == 0
    assert (out / "mixed_logit.csv").exists()
    (out / "mine.csv").write_text("kept")
    assert main(["analyze", str(source), *FLAGS, "--out", str(out), "--reference", "plain"]) == 0
    assert (out / "mine.csv").exists() and not (out / "mixed_logit.csv").exists()
    (row,) = csv.DictReader((out / "logit.csv").read_text("utf-8-sig").splitlines())
    assert row["level"] == "'=1+1"
    assert float(row["coefficient"]) < 0


@pytest.mark.parametrize("was_ours", [False, True])
def test_a_file_of_the_users_or_one_that_they_changed_is_kept(tmp_path, capsys, was_ours):
    sample().to_csv(source := tmp_path / "in.csv", index=False)
    (out := tmp_path / "out").mkdir()
    command = ["analyze", str(source), *FLAGS, "--out", str(out)]
    assert not was_ours or main(command) == 0
    (out / "rates.tex").write_text("my own work")
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert main(command) == 1 and "rates.tex is not as bailscope" in capsys.readouterr().err
    assert {path: path.read_bytes() for path in out.iterdir()} == before


def test_the_input_is_never_overwritten(tmp_path, capsys):
    sample().to_csv(source := tmp_path / "rates.csv", index=False)
    before = source.read_bytes()
    assert main(["analyze", str(source), *FLAGS, "--out", str(tmp_path)]) == 1
    assert "overwrite the input" in capsys.readouterr().err
    assert source.read_bytes() == before


def test_a_bad_cell_is_named_with_its_file_and_row(tmp_path):
    (tmp_path / "mine.csv").write_text("left,persona,topic\n1,a,x\n0,,y\n")
    with pytest.raises(BailscopeError, match=r"mine\.csv: Row 3: persona is blank"):
        analyze(tmp_path / "mine.csv", outcome="left", factor="persona", cluster="topic")
