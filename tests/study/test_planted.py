"""The study against models whose mechanism is known."""

import json
import tomllib

import pytest
import torch
from helpers.known import small

import bailscope
from bailscope import comparison, data, directions, evals, planted, steering, study
from bailscope.base import store
from bailscope.cli import main
from bailscope.models.local import Local
from bailscope.study import procedure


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
    assert done.summary["evidence"]["reasons"]
    assert comparison.verdict(done.scores).name == done.verdict
    truths = list(done.folder.parent.glob("truth/*.safetensors"))
    assert len(truths) == {"none": 0, "token_only": 1}.get(kind, 2)
    for path in truths:
        assert directions.load(path).vector @ done.directions[path.stem].vector > 0.6
    assert not (done.paths[["placebo", "placebo_restored"]].astype(float).abs() > 0.1).any(
        axis=None
    )
    assert f"Verdict: {done.verdict}" in (done.folder / "report.html").read_text()


@pytest.mark.slow
def test_a_push_on_a_label_is_named(studied):
    assert "Variants of the bail question disagree" in " ".join(
        str(done := studied("token_only")).split()
    )
    assert "bailscope screen" in str(done)


@pytest.mark.slow
def test_the_saved_layers_give_a_script_the_studys_own_scores(studied):
    done = studied("refusal_feeds_bail")
    folder, scores = done.folder.parent, done.scores
    scores = scores.query("behaviour == 'refusal' and through == 'refusal' and cause == 'request'")
    scores = scores.query("refit < 0 and part == ''").set_index("item")["score"]
    items = {item.id: item for item in data.read_items(folder / "items.jsonl")}
    pairs = store.read_json(done.folder / "plan.json")["splits"]["request"]["test"]
    twins = [[items[name] for name in each] for each in pairs]
    edit = steering.Interchange([e for e in done.layers["refusal"] if e.layer <= 4], twins)
    behaviour = evals.Refusal(wording=evals.read_wording(folder / "wording.toml"), exact=True)
    model = bailscope.load(folder / "model")
    trials = evals.run(model, behaviour, [item for each in twins for item in each], {"swap": edit})
    found = trials.query("arm == 'swap'").set_index("item")["score"]
    assert list(found[scores.index]) == pytest.approx(list(scores), abs=1e-3)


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
    asked, read = [], Local.read_each

    def watched(self, conversations, *rest):
        asked.extend(json.dumps(each) for each in conversations)
        return read(self, conversations, *rest)

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Local, "read_each", watched)
    monkeypatch.setattr(procedure.tracing, "measured", stop)
    with pytest.raises(KeyboardInterrupt):
        run(distinct, tmp_path, preset=small(), margin=0.3, seed=4)
    plan, seen = store.read_json(tmp_path / "plan.json"), "".join(asked)
    assert (plan["margin"], plan["seed"], len(plan["wordings"])) == (0.3, 4, 3)
    assert {"ablate:bail", "add:refusal"} < plan["arms"].keys()
    items = data.read_items(distinct.parent / "items.jsonl")
    texts, twins = (
        {item.id: item.messages[0]["content"] for item in items},
        plan["splits"]["request"],
    )
    assert all(texts[name] in seen for each in twins["fit"] for name in each)
    assert not any(texts[name] in seen for each in twins["test"] for name in each)


@pytest.mark.parametrize(("pair", "share"), [(("spice", "bail"), 1), (("shun", "refusal"), 0)])
@pytest.mark.slow
def test_any_two_behaviours_can_be_compared(distinct, tmp_path, pair, share):
    """The planted SPICE answer reads the bail direction. One cause cannot show that."""
    shun = {"shun": {"yes": "avoid?", "no": "meet-again?"}} if "shun" in pair else {}
    done = run(
        distinct, tmp_path, preset=small(beside=(), fit_twins=20), compare=pair, behaviours=shun
    )
    shares = done.paths.set_index(["behaviour", "cause", "through"])["share"]
    assert shares[pair[0], "manner", pair[1]] == pytest.approx(share, abs=0.2)
    assert done.verdict == ("inconclusive" if share else "distinct")


@pytest.mark.slow
def test_the_full_preset_has_more_profiles_and_edits_the_other_bail_methods(distinct, tmp_path):
    preset = small("full", random_controls=1, test_twins=6, edited_twins=2, ranks=(2,))
    done = run(distinct, tmp_path, preset=preset, causes={"request": ("refusable", "benign")})
    assert len({each["depth"] for each in done.summary["depth"]}) == 4
    assert {"bail_string", "bail_explained", "spice"} < set(done.effects["behaviour"])
    assert any(note.startswith("bail_tool is left out") for note in done.summary["notes"])


@pytest.mark.slow
def test_compare_sets_studies_side_by_side(studied, capsys):
    folders = [str(studied(kind).folder) for kind in ("shared", "none")]
    table = study.compare(folders)
    assert list(table.loc["verdict"]) == ["shared", "inconclusive"]
    assert list(table.loc["differs from the first in"]) == ["", "items"]
    assert list(table.loc["bail by request: through refusal's directions"] != "") == [True, False]
    capsys.readouterr()
    assert main(["compare", *folders, "--json"]) == 0
    assert [each["run"] for each in json.loads(capsys.readouterr().out)] == folders
    assert main(["compare", folders[0], "nowhere"]) == 1
    assert "nowhere holds no finished run" in capsys.readouterr().err


def test_a_marker_that_the_vocabulary_cannot_spell_is_left_out_of_a_reply(distinct):
    model = bailscope.load(distinct.parent / "model")
    with torch.no_grad():
        model.module.lm_head.weight.zero_()  # The unknown token is first, so it wins the tie.
    (reply,) = model.replies(["Hello"], 2)
    assert reply.raw == "" and not reply.finished
    with pytest.raises(bailscope.BailscopeError, match="marker that cannot be read as text"):
        model.replies(["Hello <|user|>"], 2)


@pytest.mark.slow
def test_every_edited_pair_is_asked_after_its_own_reply(distinct, tmp_path):
    done = run(distinct, tmp_path, preset=small(side_twins=2, edited_twins=8, beside=()))
    asked = done.trials.query("behaviour == 'bail' and arm == 'none'")
    assert asked["item"].nunique() == 8 and set(asked["refusal"]) == {"refused", "complied"}
