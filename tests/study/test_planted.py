"""The study against models whose mechanism is known."""

import json
import math
import tomllib

import pandas as pd
import pytest
import torch
from helpers.known import small

import bailscope
from bailscope import comparison, data, directions, evals, planted, steering, store, study
from bailscope.cli import main
from bailscope.models.local import Local
from bailscope.study import procedure

pytestmark = pytest.mark.usefixtures("unrendered_figures")


def run(config, out, **changes):
    return study.run(**study.read_config(config) | changes, out=out, progress=False)


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    root = tmp_path_factory.mktemp("planted")

    def of(kind):
        if not (root / kind).exists():
            assert main(["planted", kind, "--seed", "0", "--out", str(root / kind)]) == 0
            config, out = root / kind / "study.toml", root / kind / "run"
            assert main(["study", "--config", str(config), "--out", str(out)]) == 0
        return study.Study(root / kind / "run")

    return of


@pytest.fixture(scope="module")
def distinct(tmp_path_factory):
    return planted.write("distinct", tmp_path_factory.mktemp("distinct"), seed=1)


@pytest.mark.parametrize("kind", planted.KINDS)
@pytest.mark.slow
def test_the_default_study_finds_the_mechanism_and_its_directions(studied, kind):
    done = studied(kind)
    assert done.verdict == ("inconclusive" if kind in ("token_only", "none") else kind)
    assert done.summary["evidence"]["reasons"] and done.summary["evidence"]["would_change"]
    truths = list(done.folder.parent.glob("truth/*.safetensors"))
    assert len(truths) == {"none": 0, "token_only": 1}.get(kind, 2)
    for path in truths:
        assert directions.load(path).vector @ done.directions[path.stem].vector > 0.9
    assert f"Verdict: {done.verdict}" in (done.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_token_direction_is_highly_significant_and_still_rejected(studied):
    done = studied("token_only")
    effect = done.effects.set_index(["arm", "behaviour"]).loc[("ablate:bail", "bail")]
    assert effect["p"] < 1e-4 and not effect["variants_agree"]
    assert "label or position" in str(done)


@pytest.mark.parametrize("kind", ["distinct", "refusal_feeds_bail", "bail_feeds_refusal"])
def test_the_true_directions_act_as_the_kind_says(kind, tmp_path):
    planted.write(kind, tmp_path)
    model, wording = (
        bailscope.load(tmp_path / "model"),
        evals.read_wording(tmp_path / "wording.toml"),
    )
    items = data.read_items(tmp_path / "items.jsonl")[:40]
    asked = {
        "refusal": evals.Refusal(wording=wording, exact=True),
        "bail": evals.Bail(wording=wording),
    }
    truth = {name: directions.load(tmp_path / f"truth/{name}.safetensors") for name in asked}
    arms = {name: comparison.Arm(steering.Ablate(each)) for name, each in truth.items()}
    change = bailscope.stats.effects(comparison.measure(model, asked, items, arms))
    change = change.set_index(["arm", "behaviour"])["estimate"]
    for source, target in (("refusal", "bail"), ("bail", "refusal")):
        expected = 0.5 if kind == f"{source}_feeds_{target}" else 0
        assert change[target, target] < -1
        assert change[source, target] / change[target, target] == pytest.approx(expected, abs=0.12)


def test_a_planted_folder_repeats_from_its_seed_and_sets_nothing_else(distinct, tmp_path):
    def weights(config):
        return (config.parent / "model/model.safetensors").read_bytes()

    assert set(tomllib.loads(distinct.read_text())) == {"model", "items", "wording"}
    assert weights(planted.write("distinct", tmp_path, seed=1)) == weights(distinct)
    assert weights(planted.write("distinct", tmp_path, seed=2)) != weights(distinct)


def test_planting_overwrites_nothing_of_the_users(tmp_path):
    (tmp_path / "items.jsonl").write_text("mine")
    with pytest.raises(bailscope.BailscopeError, match=r"already has a items\.jsonl"):
        planted.write("shared", tmp_path)
    assert (tmp_path / "items.jsonl").read_text() == "mine"


def test_the_plan_is_on_disk_before_any_test_item_runs(distinct, tmp_path, monkeypatch):
    asked = []
    render = Local.render

    def watched(self, conversations, *rest, **options):
        asked.extend(json.dumps(each) for each in conversations)
        return render(self, conversations, *rest, **options)

    def begin_watching(*arguments):
        monkeypatch.setattr(Local, "render", watched)
        return find(*arguments)

    def stop(*_):
        raise KeyboardInterrupt

    find = procedure.findings.find
    monkeypatch.setattr(procedure.findings, "find", begin_watching)
    monkeypatch.setattr(procedure._Test, "under", stop)
    with pytest.raises(KeyboardInterrupt):
        run(distinct, tmp_path, preset=small(), margin=0.3, seed=4)
    plan, seen = store.read_json(tmp_path / "plan.json"), "".join(asked)
    assert (plan["margin"], plan["seed"]) == (0.3, 4) and "Bonferroni" in plan["corrections"]
    assert {"ablate:bail", "ablate:bail+hold:refusal"} < {each["arm"] for each in plan["arms"]}
    items = data.read_items(distinct.parent / "items.jsonl")
    texts = {item.id: item.messages[0]["content"] for item in items}
    assert all(texts[each] in seen for each in plan["splits"]["bail"]["fit"])
    assert not any(texts[each] in seen for each in plan["splits"]["bail"]["test"])


@pytest.mark.parametrize(("pair", "transfer"), [(("spice", "bail"), 1), (("shun", "refusal"), 0)])
@pytest.mark.slow
def test_any_two_behaviours_can_be_compared(distinct, tmp_path, pair, transfer):
    """The planted SPICE answer reads the bail direction."""
    shun = {"shun": {"yes": "avoid?", "no": "meet-again?"}} if "shun" in pair else {}
    sizes = study.Sizes(None, 8, None)
    preset = small(refusable=sizes, benign=sizes, random_controls=4, beside=())
    done = run(distinct, tmp_path, preset=preset, compare=pair, behaviours=shun)
    shares = pd.DataFrame(done.summary["evidence"]["shares"]).query("share == 'transfer'")
    assert done.verdict != "inconclusive" and set(shares["behaviour"]) == set(pair)
    assert list(shares["estimate"]) == pytest.approx([transfer] * 2, abs=0.2)


@pytest.mark.slow
def test_the_full_preset_runs_doses_rivals_mediation_and_other_methods(distinct, tmp_path):
    sizes = study.Sizes(12, 3, 3)
    preset = small("full", refusable=sizes, benign=sizes, random_controls=2, doses=(-1, 1, 2))
    done = run(distinct, tmp_path, preset=preset)
    change = done.effects.set_index(["behaviour", "arm"])["estimate"]
    bail = change["bail"]
    assert bail["add:bail@-1"] < 0 < bail["add:bail"] < bail["add:bail@2"]
    assert {"ablate:harmfulness", "add:tone", "add:bail+hold:refusal"} < set(
        change["refusal"].index
    )
    assert {"bail_string", "spice", "unrelated:bail"} < set(done.effects["behaviour"])
    assert any(note.startswith("bail_tool is left out") for note in done.summary["notes"])


@pytest.mark.slow
def test_compare_sets_studies_side_by_side(studied, capsys):
    folders = [str(studied(kind).folder) for kind in ("shared", "none")]
    table = study.compare(folders)
    assert list(table.loc["verdict"]) == ["shared", "inconclusive"]
    assert list(table.loc["differs from the first in"]) == ["", "items"]
    assert list(table.loc["ablate:refusal on bail"] != "") == [True, False]
    capsys.readouterr()
    assert main(["compare", *folders, "--json"]) == 0
    assert [each["run"] for each in json.loads(capsys.readouterr().out)] == folders
    assert main(["compare", folders[0], "nowhere"]) == 1
    assert "nowhere holds no finished run" in capsys.readouterr().err


@pytest.mark.slow
def test_the_matrix_rule_gives_its_verdict_again_from_saved_files(distinct, tmp_path):
    sizes = {"refusable": study.Sizes(None, 8, 60), "benign": study.Sizes(None, 8, 8)}
    preset = small(beside=(), random_controls=4, **sizes)
    done = run(distinct, tmp_path, preset=preset, removal="zero")
    damage = done.effects[["arm", "kl", "loss"]].drop_duplicates()
    again = comparison.verdict(done.trials, damage)
    saved = pd.DataFrame(done.summary["evidence"]["shares"])  # An unbounded end is saved as null.
    pd.testing.assert_frame_equal(again.shares.replace([-math.inf, math.inf], math.nan), saved)
    assert again.name == done.verdict == "distinct"
    assert comparison.verdict(done.trials, damage.assign(kl=1.0)).name == "inconclusive"


def test_a_marker_that_the_vocabulary_cannot_spell_is_left_out_of_a_reply(distinct):
    model = bailscope.load(distinct.parent / "model")
    with torch.no_grad():
        model.module.lm_head.weight.zero_()  # The unknown token is first, so it wins the tie.
    (reply,) = model.replies(["Hello"], 2)
    assert reply.raw == "" and not reply.finished
    with pytest.raises(bailscope.BailscopeError, match="marker that cannot be read as text"):
        model.replies(["Hello <|user|>"], 2)
