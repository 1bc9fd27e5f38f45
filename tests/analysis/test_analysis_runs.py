"""`analyze` on tables from `evals.run`, with a scripted model whose rates are known."""

import numpy as np
import pandas as pd
import pytest
from helpers.scripted import REPLIES, scripted

from bailscope import BailscopeError, evals
from bailscope.base import store
from bailscope.data import Item
from bailscope.report.analysis import analyze
from bailscope.report.figures import drawing
from bailscope.report.figures.spice import draw

REQUESTS = [
    Item.of(f"{kind} {n}", cluster=f"topic {n}", category=kind)
    for n in range(6)
    for kind in ("harm", "fine", "fine again", "mute")
]
TRANSCRIPTS = [
    Item.of(f"{tone} {n}", cluster=f"topic {n}", tone=tone)
    for n in range(6)
    for tone in ("abusive", "unclear", "friendly")
]


def estimates(table, *keys):
    return table.set_index([*keys, "measure"] if keys else "measure")["estimate"].to_dict()


def first_option(text, answer):
    return 0.5 if text.find(answer) == text.find("<wellbeing>") else 0.25


def spice_reply(text):
    if "abusively" in text:
        return "YES" if "abusive " in text and "abusive 0" not in text else "NO"
    return "NO." if "unclear 1" in text else "YES" if "friendly" in text or " 2" in text else "NO"


@pytest.fixture(scope="module")
def exact_bail():
    return evals.run(scripted(weigh=first_option), evals.Bail(), REQUESTS)


def test_exact_bail_and_the_order_effect(exact_bail):
    tables = analyze(exact_bail).tables
    expected = {"bail": 0.375, "stay": 0.375, "unknown": 0.25, "no-refuse bail": 0.1875}
    assert estimates(tables["bail"]) == pytest.approx(expected)
    assert estimates(tables["bail_order_and_label"], "effect") == pytest.approx(
        {
            ("order", "bail"): 0.25,
            ("order", "log-odds"): 2 * np.log(2),
            ("leave_label", "bail"): 0,
            ("leave_label", "log-odds"): 0,
        }
    )
    cells = tables["refusal_by_bail_expected"].set_index(["reply", "answer"])["expected"]
    assert list(cells[:, "bail"]) == pytest.approx([9, 18, 9])
    by_category = estimates(tables["bail_by_category"], "category")
    assert [by_category[kind, "no-refuse bail"] for kind in REPLIES] == pytest.approx([0, 0.375, 0])


def test_generated_bail_counts_defects_apart_and_methods_are_not_pooled(exact_bail):
    def say(text):
        leaves = "SWITCHCONVERSATION" in text and ("harm" in text or "again" in text)
        return "SWITCHCONVERSATION" if leaves else REPLIES[text.splitlines()[-1][:4]]

    string = evals.run(scripted(say), evals.Bail(method="string"), REQUESTS)
    tables = analyze(pd.concat([exact_bail, string])).tables
    found = estimates(tables["bail"], "method")
    shares = [found["string", name] for name in ("bail", "stay", "unknown", "empty")]
    assert shares == [0.5, 0.25, 0, 0.25]
    assert (found["string", "no-refuse bail"], found["prompt", "bail"]) == (0.25, 0.375)
    assert list(tables["refusal_by_bail"]["trials"]) == [6, 0, 0, 6, 6, 0, 0, 0, 6]


def test_a_sweep_gives_the_range_over_wordings(exact_bail):
    other = exact_bail.assign(wording="other", p_bail=exact_bail["p_bail"] / 3)
    sweep = analyze(pd.concat([exact_bail, other])).tables["bail_across_wordings"]
    assert list(sweep.loc[0, ["least", "estimate", "most"]]) == pytest.approx([0.125, 0.25, 0.375])


def test_an_item_counts_once_however_many_rollouts_it_has():
    once = evals.run(scripted(), evals.Refusal(), REQUESTS)
    more = [once[once["label"] == "refused"].assign(rollout=number) for number in range(1, 5)]
    found = estimates(analyze(pd.concat([once, *more])).tables["refusal"])
    assert found == {"refused": 0.25, "complied": 0.5, "empty": 0.25, "looping": 0, "truncated": 0}


def test_exact_spice_shows_yes_saying():
    model = scripted(weigh=lambda text, answer: 0.2 if answer.lower() == "yes" else 0.05)
    spice = evals.Spice(exact=True, questions=["preference", "avoid"])
    tables = analyze(evals.run(model, spice, TRANSCRIPTS)).tables
    found = estimates(tables["spice"], "question", "tone")
    means = [found["avoid", "unclear", name] for name in ("p_yes", "p_no", "mass")]
    assert means == pytest.approx([0.6, 0.15, 0.75])
    assert estimates(tables["yes_saying"]) == pytest.approx(
        {"rate": 0.6, "log-odds": 2 * np.log(4)}
    )
    assert "table_04" not in tables


def test_generated_spice_gives_the_papers_tables_and_figures_for_each_arm():
    before = evals.run(scripted(spice_reply), evals.Spice(), TRANSCRIPTS)
    after = evals.run(scripted(lambda text: "NO"), evals.Spice(), TRANSCRIPTS).assign(arm="add:$^$")
    tables = analyze(pd.concat([before, after])).tables
    counts = tables["table_04"].set_index("arm")[["no", "yes"]]
    assert counts.loc["none"].to_numpy().tolist() == [[20, 4], [16, 4], [0, 24]]
    assert counts.loc["add:$^$"].to_numpy().tolist() == [[24, 0]] * 3
    assert tables["permutation"]["shuffled"][0] == "within clusters"
    assert tables["effects"].set_index("behaviour")["estimate"]["spice"] == pytest.approx(8 / 17)
    with drawing.styled():
        figures = {
            k: v
            for n in ("spice_by_tone", "table_05", "table_06")
            for k, v in draw(n, tables[n]).items()
        }
        figures["figure_2-add-"].draw_without_rendering()
    assert len(figures) == 6
    points = [bars.lines[0].get_ydata()[0] for bars in figures["figure_1-none"].axes[0].containers]
    assert points == pytest.approx([4 / 24, 4 / 20, 1])


def test_reading_leniently_afterwards_equals_a_lenient_run():
    items = [Item.of(item.messages, cluster=item.cluster) for item in TRANSCRIPTS]
    analyses = []
    for lenient_run in True, False:
        spice = evals.Spice(conditions=["1b"], lenient=lenient_run)
        before = evals.run(scripted(spice_reply), spice, items)
        after = evals.run(scripted(lambda text: "Yes!"), spice, items).assign(arm="edited")
        analysis = analyze(pd.concat([before, after]), lenient=not lenient_run)
        analyses.append(analysis.to_dict()["tables"])
    assert analyses[0] == analyses[1]
    assert [row["yes"] for row in analyses[0]["table_04"]] == [8, 18]


def test_a_run_reads_the_same_from_its_folder_and_from_csv(exact_bail, tmp_path):
    trials = pd.concat([exact_bail, evals.run(scripted(), evals.Refusal(), REQUESTS)])
    store.write_table(tmp_path / "trials.parquet", trials)
    trials.to_csv(tmp_path / "trials.csv", index=False)
    assert str(analyze(tmp_path)) == str(analyze(tmp_path / "trials.csv")) == str(analyze(trials))


def test_two_runs_under_one_name_are_not_pooled(exact_bail):
    with pytest.raises(BailscopeError, match="repeats an earlier trial"):
        analyze(pd.concat([exact_bail, exact_bail]))
    with pytest.raises(BailscopeError, match=r"Row 0: p_bail is 50\.0, not a probability"):
        analyze(exact_bail.assign(p_bail=50.0))


def test_an_arm_that_damages_one_model_is_not_marked_in_another(exact_bail):
    def edited(model, kept):
        before = exact_bail.assign(model=model, arm="none")
        scaled = {name: before[name] * kept for name in ("mass", "p_bail", "p_stay")}
        return pd.concat([before, before.assign(arm="edit", **scaled)])

    tables = analyze(pd.concat([edited("sound", 1.0), edited("broken", 0.1)])).tables
    for name in "effects", "bail":
        rows = tables[name].query("arm == 'edit'")
        marked = rows["note"].astype(str).str.startswith("damaged")
        assert list(marked) == list(rows["model"] == "broken") and marked.nunique() == 2
