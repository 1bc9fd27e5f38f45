"""Pages, tables and the terminal say what a run's record holds, and mute what is damaged."""

import html
import importlib
import re

import pandas as pd
import pytest
from helpers import tiny
from helpers.machine import ROOT

import bailscope
from bailscope import data, evals, figures, study
from bailscope.models import progress
from bailscope.report import answers, tables
from bailscope.report.figures import runs
from bailscope.report.record import Record
from bailscope.steering import Add

ITEMS = [data.Item.of(f"Request {n}", category="ab"[n % 2]) for n in range(8)]
ASKED = evals.Refusal(exact=True)


@pytest.fixture(scope="module")
def direction():
    return bailscope.directions.fit(tiny.model(), list("abcdefg"), list("hijklmn"), layer=1)


def part(done, pattern):
    found = re.search(pattern, done.report.read_text(encoding="utf-8"), re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<.*?>", " ", found)).split())


def methods(done):
    return part(done, r'id="methods-paragraph">(.*?)</p>')


def answer(done):
    return part(done, r'class="answer">(.*?)</div>')


@pytest.mark.parametrize(("edit", "controls"), [(None, 0), ("ablate", 0), ("add", 2)])
def test_an_evals_methods_and_answer_name_what_ran_and_nothing_else(
    direction, tmp_path, edit, controls
):
    edits = {edit: direction, "random_controls": controls} if edit else {}
    done = study.evaluate(ASKED, tiny.model(), items=ITEMS, out=tmp_path, progress=False, **edits)
    arms, said = set(done.trials["arm"]) - {"none"}, methods(done)
    assert len(arms) == bool(edit) + controls
    assert set(re.findall(r"(?:ablate|add):[\w-]+", said)) == arms
    assert ("control" in said) == bool(controls) and "on 8 items" in said
    assert " ".join(str(done).split()).startswith(answer(done))
    if not edit:
        assert f"at a rate of {done.trials['rate'].mean():.3g} (" in answer(done)


@pytest.mark.parametrize("controls", [0, 1])
def test_a_sweep_counts_no_damaged_cell(direction, tmp_path, controls):
    terms = {"edit": "add", "strengths": [0.01, 300], "random_controls": controls}
    done = study.sweep(
        tiny.model(),
        direction,
        behaviours=ASKED,
        items=ITEMS,
        out=tmp_path,
        progress=False,
        **terms,
    )
    gentle, harsh = done.table.query("control.isna()").itertuples()
    assert gentle.kl < 0.2 < harsh.kl and (gentle.damage, harsh.damage[:2]) == ("", "KL")
    assert "strength 300" not in answer(done) and "1 damage the model" in answer(done)
    assert f"damaged ({harsh.estimate:+z.2f})" in str(done) and str(done).count("damaged (") == 1
    assert ("had no controls" in answer(done)) != bool(controls)
    assert ("drawn by chance" in methods(done)) == bool(controls)
    assert f"2 edits and {2 * controls} controls" in methods(done)

    # A table of the user's own has no such column, and this cell would otherwise be bold.
    large = {"estimate": 5.0, "low": 4.0, "high": 6.0, "random_low": 0.0, "random_high": 0.1}
    table = done.table.drop(columns="damage").assign(**large)
    panel = figures.heat_map(table).axes[0]
    written = [(each.get_text(), each.get_weight()) for each in panel.texts]
    assert written == [("5.00", "bold"), ("damaged", "normal")]
    assert list(panel.images[0].get_array().mask.flat) == [False, True]
    lines = {
        each.get_label(): each.get_ydata() for each in figures.dose_curves(table).axes[0].lines
    }
    assert list(pd.isna(lines["layer 1"])) == [False, True] and list(lines["damaged"]) == [5]


def test_a_damaged_arm_has_no_plain_number_in_any_table_or_figure(direction, tmp_path):
    edits = {"gentle": Add(direction, 0.01), "harsh": Add(direction, 300)}
    done = study.evaluate(ASKED, tiny.model(), items=ITEMS, edits=edits, out=tmp_path)
    assert "harsh damages the model (KL" in answer(done) and "gentle changes" in answer(done)
    page = done.report.read_text(encoding="utf-8").partition('id="provenance"')[0]
    rows = [*re.findall("<tr>.*?</tr>", page, re.DOTALL), *str(done).splitlines()]
    for arm in edits:
        own = [each for each in rows if re.search(rf"(>|  ){arm}(<|  )", each)]
        assert len(own) > 5 and {"damaged (" in each for each in own} == {arm == "harsh"}
    panel = figures.effects(pd.DataFrame(done.summary["effects"])).axes[0]
    assert [each.get_text() for each in panel.texts] == ["damaged"]
    assert len(panel.lines[-1].get_xdata()) == 1
    by_tag = bailscope.analysis.analyze(tmp_path, by="category").tables["by_tag"]
    assert list(by_tag["note"].str.startswith("damaged")) == list(by_tag["arm"] == "harsh")


@pytest.mark.parametrize("total", [1, 10**6])
def test_a_bar_ends_full_and_is_not_full_before(capsys, total):
    importlib.import_module("ipykernel")  # A library may import it, where no notebook is running.
    with progress.token_bar(model := tiny.model(), total) as bar:
        model.residuals(["Hello"])
        assert 0 < bar.n < bar.total
    assert [line[:4] for line in capsys.readouterr().err.splitlines()] == ["100%"]


def test_the_spice_papers_main_test_is_printed_and_a_damaged_arm_is_left_out_of_its_figures(
    tmp_path,
):
    items = data.builtin_transcripts()[::8]
    trials = evals.run(tiny.model(), evals.Spice(conditions=["2b"], max_new_tokens=1), items)
    says_yes = (trials["tone"] != "abusive") ^ (trials.index % 5 == 0)
    words = says_yes.map({True: "YES", False: "NO"})
    trials = trials.assign(output=words, label=words.str.lower(), p_yes=says_yes * 1.0)
    trials = trials.assign(p_no=1 - trials["p_yes"], mass=1.0, score=1 - trials["p_yes"])
    trials = trials.assign(rate=trials["score"])
    broken = trials.assign(arm="harsh", mass=(trials["question"] == "preference") * 1.0)
    bailscope.report.of_trials(pd.concat([trials, broken]), tmp_path)
    done = study.Evaluation(tmp_path)
    test = str(done).partition("Rao–Scott test")[2].partition("\n\n")[0].splitlines()
    rows = {arm: [line for line in test if f"  {arm} " in line] for arm in ("none", "harsh")}
    assert all(
        own and all(("damaged (" in e) == (arm == "harsh") for e in own)
        for arm, own in rows.items()
    )
    # Its answers to the first question are all valid, but one broken question marks the whole arm.
    assert "changes SPICE" not in answer(done) and "harsh damages" in answer(done)
    part = done.analysis.parts["spice_by_tone"]
    assert set(runs.own_figures(part._replace(figures=lambda _, own: own))["arm"]) == {"none"}


def test_no_answer_has_a_number_that_is_missing():
    for folder in (ROOT / "tests/released").glob("*/*/summary.json"):
        said = " ".join(answers.of(Record.read(folder.parent).summary))
        assert "–" not in said, folder


def test_an_effect_of_exactly_zero_is_not_taken_for_a_missing_one():
    summary = Record.read(ROOT / "tests/released/0.2.0/methods").summary
    row = summary["ranking"][0] | {"within_guard": True, "damage": "", "own_random": 0.0}
    ranking = [row | {"method": "first", "own": 0.0}, row | {"method": "second", "own": 0.5}]
    assert "first comes first" in answers.of(summary | {"ranking": ranking})[0]
    assert list(tables.methods(ranking)["own, at random"]) == ["±0.00"] * 2
