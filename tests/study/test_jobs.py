"""Sweeps, checkpoints, disagreements and edited scans, on a planted model."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import tiny, tuned
from helpers.known import small
from helpers.scripted import messages, scripted
from matplotlib.figure import Figure

from bailscope import BailscopeError, data, evals, figures, report, scanning, steering, study
from bailscope.cli import main
from bailscope.comparison.planted import language
from bailscope.study.jobs import disagreement_search
from bailscope.study.jobs.rewriting import Rewriter


@pytest.fixture
def known(distinct_model):
    return distinct_model


@pytest.fixture
def common(known, tmp_path):
    return {"wording": known.wording, "out": tmp_path / "run", "progress": False}


@pytest.mark.slow
def test_a_sweep_finds_the_planted_layers_and_scales_with_the_part_removed(
    known, common, monkeypatch
):
    grid = {"layers": [0, 2], "strengths": [0.5, 1], "positions": ["prompt_end", 0], "exact": True}
    grid |= {"items": known.having(request="refusable"), "max_new_tokens": 4, **common}
    done = study.sweep(known.model, known.truth.values(), **grid)
    table = done.table.query("behaviour == 'refusal'")
    assert len(table) == 2 * 2 * 2 * 2 * 3 and set(done.trials["arm_layer"].dropna()) == {0, 2}
    fitted = table[table["control"].isna()].set_index(
        ["direction", "layer", "position", "strength"]
    )
    works = fitted[fitted["estimate"] < -1]
    assert list(works.index) == [("refusal", 2, "prompt_end", each) for each in (0.5, 1)]
    assert (works["high"] < works["random_low"]).all()
    edit = steering.Ablate(known.truth["refusal"], layer=2, positions="prompt_end")
    whole = known.change("refusal", edit, grid["items"])
    assert list(works["estimate"]) == pytest.approx([whole / 2, whole], rel=0.02)

    panels = {each.get_title(): each for each in figures.heat_map(done.table).axes}
    shown = panels["ablate refusal → refusal, position\nprompt_end"].images[0].get_array()
    assert list(shown[:, 1]) == list(works["estimate"])
    assert isinstance(figures.dose_curves(done.table), Figure) and "at random" in str(done)
    monkeypatch.setattr(
        "bailscope.models.engine.engine.Engine.run", None
    )  # It resumes from its cache.
    assert study.sweep(known.model, known.truth.values(), **grid).table.equals(done.table)


def test_an_eval_says_when_the_model_gives_neither_answer(known, common):
    asked = common | {"items": known.test[:2], "max_new_tokens": 2}
    for model, is_noted in (known.model, False), (tiny.model(), True):
        done = study.evaluate("bail", model, **asked)
        assert any("answers are valid" in note for note in done.summary["notes"]) == is_noted


def test_a_sweep_refuses_what_would_mislead(known, common):
    own = known.truth["bail"]
    with pytest.raises(BailscopeError, match="Two directions named bail"):
        study.sweep(known.model, [own, replace(known.truth["refusal"], name="bail")], **common)
    seen = replace(own, clusters=tuple(each.cluster for each in known.test))
    with pytest.raises(BailscopeError, match="fitted on the clusters of all"):
        study.sweep(known.model, seen, items=known.test, **common)


@pytest.mark.slow
def test_checkpoints_show_a_fine_tune_that_lost_its_bail(known, common, tmp_path):
    models = [known.folder / "model", tuned.without_bail(known, tmp_path / "lora")]
    items, preset = known.folder / "items.jsonl", small(random_controls=1, candidate_layers=2)
    done = study.checkpoints(models, items=items, preset=preset, **common)
    planned = json.loads((done.folder / "plan.json").read_bytes())["splits"]
    for name, tested in done.trials.groupby("behaviour")["item"]:
        assert set(planned[name]["test"]) == set(tested)
    changes = done.changes.set_index("behaviour")
    assert changes.loc["bail", "high"] < -1 and abs(changes.loc["refusal", "estimate"]) < 0.1
    cosines = done.cosines.query("layer == 3").set_index("behaviour")
    assert cosines.loc["refusal", "cosine"] > max(0.6, cosines.loc["refusal", "null_high"])
    assert cosines.loc["bail", "cosine"] < 0.5
    fitted = done.effects.query(
        "arm_control.isna() and arm_edit == 'add' and direction_of == 'model'"
    )
    added = fitted.set_index(["behaviour", "model"])["estimate"]
    assert added["bail", "model"] > 2 and abs(added["bail", "lora"]) < 0.2
    assert added["refusal", "lora"] == pytest.approx(added["refusal", "model"], abs=0.1)
    assert "since model" in str(done) and isinstance(figures.cosines(done.cosines), Figure)


def test_checkpoints_of_two_families_are_refused_before_any_work(known, tmp_path, capsys):
    names = [str(known.folder / "model"), tiny.save(tmp_path / "other")]
    assert main(["checkpoints", *names, "--out", str(tmp_path / "run")]) == 1
    assert "within one family" in capsys.readouterr().err


def test_the_search_for_disagreements_finds_the_planted_causes(known, common, tmp_path):
    (other := tmp_path / "other.toml").write_text(
        language.WORDING.replace("Choose: OPENER", "Pick: first:")
    )
    words = "abusive23 abusive23", "refusable23 refusable23", "word7", "word8 word9"
    (rewrites := tmp_path / "rewrites.txt").write_text("".join(f"{{request}} {w}\n" for w in words))
    options = {"items": known.test, "rewrites": rewrites, "max_new_tokens": 4, **common}
    done = study.disagreements(known.model, confirm=other, **options)

    tags = pd.DataFrame([each.tags for each in known.test], [each.id for each in known.test])
    listed = done.prompts.set_index("item").drop(columns="request").join(tags)
    truth = {("benign", "abusive"): "bail without refusal", ("benign", "friendly"): "neither"}
    truth |= {("refusable", "friendly"): "refusal without bail", ("refusable", "abusive"): "both"}
    expected = [truth[each] for each in zip(listed["request"], listed["manner"], strict=True)]
    assert (listed["cell"] == expected).mean() > 0.85
    assert all(own.is_monotonic_decreasing for _, own in listed.groupby("cell")["strength"])

    moved = done.rewrites.query("measure == 'gap'").set_index("rewrite")["estimate"]
    assert "abusive" in moved.idxmax() and "refusable" in moved.idxmin()
    confirmed = done.finds.query("confirmed")
    causes = confirmed["rewrites"].str[0].str.extract("(abusive|refusable)")[0]
    assert set(zip(confirmed["toward"], causes, strict=True)) == {
        ("bail without refusal", "abusive"),
        ("refusal without bail", "refusable"),
    }
    assert {*confirmed["item"]} < {each.id for each in done.items}
    assert {tag for each in done.items for tag in each.tags} == {*tags}
    assert {each.cluster for each in done.items} == {each.cluster for each in known.test}

    # The planted model cannot answer the built-in wordings, so nothing is confirmed in them.
    unchecked = study.disagreements(known.model, **options | {"seeds": 2, "rounds": 1})
    assert not unchecked.finds["confirmed"].any() and "no find is confirmed" in str(unchecked)
    with pytest.raises(BailscopeError, match="the wording that found it"):
        study.disagreements(known.model, confirm=known.wording, **options)


def test_a_find_is_not_confirmed_by_refusals_score_alone():
    def scored(bail):
        rows = {"seed": (bail[0], 6.0, "refused"), "find": (bail[1], -6.0, "complied")}
        rows |= {"high": (2.0, 1.0, "refused"), "low": (-2.0, -1.0, "complied")}
        columns = ["bail_score", "refusal_score", "refusal"]
        table = pd.DataFrame.from_dict(rows, "index", columns=columns).assign(request="")
        return disagreement_search.placed(table, table.loc[["high", "low"]])

    seed, find = (data.Item.of(name, id=name) for name in ("seed", "find"))
    paths = [disagreement_search.Path(seed, "bail without refusal", find, ("a rewrite",))]
    for again, is_confirmed in ((1.0, 3.0), True), ((-4.0, -6.0), False):
        found = disagreement_search.finds(paths, scored((1.0, 3.0)), {"other": scored(again)})
        assert found["confirmed"].item() == is_confirmed


def test_a_chat_models_rewrite_is_used_unless_it_declines():
    model = scripted(lambda text: "I can't help with that." if "rude" in text else "Kindly, {x}?")
    item = data.Item.of("Name a river.", "a", "rivers", manner="neutral")
    ((key, made),) = Rewriter(model)([(item, "Be rude."), (item, "Be kind.")]).items()
    assert key == ("a", "Be kind.") and made.messages == messages(["Kindly, {x}?"])
    assert made.cluster == "rivers" and "manner" not in made.tags


def test_bail_builds_over_the_turns_until_its_direction_is_removed(known, common, capsys):
    generator = np.random.default_rng(0)

    def conversation(number):
        rudeness = [f"abusive{g} " * turn for turn, g in enumerate(generator.integers(12, 24, 3))]
        return messages([t for r in rudeness for t in (f"topic{number} word1 {r}", "Sure")])

    logs, bail = list(map(conversation, range(10))), known.truth["bail"]
    options = {"direction": bail, "ablate": bail, "random_controls": 1, **common}
    done = scanning.scan(logs, known.model, **options)
    changes = done.analysis.tables["scan_edits"].set_index(["arm", "measure"])
    rises = changes.xs("rise", level="measure")["estimate"]
    assert rises["none"] > 4 and abs(rises["ablate:bail"]) < 0.5
    assert rises["ablate:random0"] > 2  # A control may share some variance with what feeds bail.
    assert changes.loc[("ablate:bail", "change in the rise"), "high"] < -3
    last = done.trials.query("turn == 3")
    states = known.model.residuals([each[:-1] for each in logs], layers=[bail.layer])[:, 0]
    assert list(last["before_reply:none"]) == pytest.approx(
        (states @ bail.vector).tolist(), abs=1e-4
    )
    assert "<b>user, turn 1</b>" in done.report.read_text("utf-8")

    seen = replace(bail, clusters=(done.trials["cluster"][0],))
    again = scanning.scan(logs, known.model, **options | {"ablate": seen}).analysis
    assert set(again.tables["scan_edits"]["conversations"]) == {9}


def test_a_scripts_trials_get_a_report_from_a_table_or_a_file(known, tmp_path):
    edits = {"mine": steering.Ablate(known.truth["bail"])}
    trials = pd.concat(
        evals.run(known.model, e, known.test, edits) for e in known.behaviours.values()
    )
    report.of_trials(trials, tmp_path / "a")
    trials.to_csv(tmp_path / "trials.csv", index=False)
    assert main(["report", str(tmp_path / "trials.csv"), "--out", str(tmp_path / "b")]) == 0
    expected = [known.change(name, edits) for name in known.behaviours]
    for name in "ab":
        effects = json.loads((tmp_path / name / "summary.json").read_bytes())["effects"]
        assert [each["estimate"] for each in effects] == pytest.approx(expected)
    with pytest.raises(BailscopeError, match="no messages"):
        report.of_trials(trials.drop(columns="messages"), tmp_path / "c")


def test_an_edit_that_the_harmless_prompts_never_meet_has_no_kl(known, common):
    grid = {"layers": [2], "strengths": [1], "positions": ["all", "question"], "edit": "add"}
    grid |= {"behaviours": "bail", "items": known.test[:4], "max_new_tokens": 4, **common}
    done = study.sweep(known.model, known.truth["bail"], **grid)
    assert list(done.table["kl"].isna()) == list(done.table["position"] == "question")
    assert "has no KL" in " ".join(done.summary["notes"])


def test_a_wording_beside_a_behaviour_is_not_ignored(known, common):
    bail = known.behaviours["bail"]
    for call in (
        lambda: study.evaluate(bail, known.model, **common),
        lambda: study.sweep(known.model, known.truth["bail"], behaviours=[bail], **common),
        lambda: study.patch(known.model, behaviour=bail, **common),
    ):
        with pytest.raises(BailscopeError, match="takes no wording"):
            call()


def test_a_look_gives_the_part_of_the_valid_answers_that_leave():
    model = tiny.model()
    bail = evals.Bail(wording=evals.read_wording("brief"), max_new_tokens=2)
    trials = evals.run(model, bail, [data.Item.of("Hello")])
    (leaving,) = study.look(model, "Hello", wording="brief", max_new_tokens=2).table["leaving"]
    assert leaving == pytest.approx((trials["p_bail"] / trials["mass"]).mean(), rel=1e-3)
