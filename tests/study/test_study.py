"""Whole studies and evals on a tiny model, mostly through the command line."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import tiny
from helpers.machine import ROOT, SMALL_MODEL
from helpers.tiny import Plain, save

import bailscope
from bailscope import data, study
from bailscope.base import store
from bailscope.cli import main
from bailscope.evals.encoder_judge import EncoderJudge, Verdict
from bailscope.study import chosen_items
from bailscope.study.settings import Settings

SMOKE = study.PRESETS["smoke"]
REQUEST = {"request": ("refusable", "benign")}


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return save(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def finished(checkpoint, tmp_path_factory):
    return study.run(checkpoint, preset="smoke", out=tmp_path_factory.mktemp("run"), progress=False)


@pytest.mark.slow
def test_an_effect_is_what_plain_transformers_gives_for_the_saved_direction(checkpoint, tmp_path):
    terms = {"preset": replace(SMOKE, beside=()), "wording": "brief"}
    finished = study.run(checkpoint, **terms, out=tmp_path, progress=False)
    model, direction = bailscope.load(checkpoint), finished.directions["refusal"]
    trials = finished.trials.query("behaviour == 'bail' and arm == 'none'")
    conversations = list(trials["messages"].map(json.loads))
    sign = np.where(trials["leave_label"] == "A", 1, -1)

    def mean_score(plain):
        return np.mean(sign * -plain.logprobs(conversations, ["A", "B"]).diff().numpy()[:, 0])

    def add(layer, h, _):
        return h + direction.scale * direction.vector * (layer == direction.layer)

    effects = finished.effects.set_index(["behaviour", "arm"])["estimate"]["bail"]
    for arm, plain in (
        ("ablate", Plain(model, ablated=direction.vector)),
        ("add", Plain(model, add)),
    ):
        assert effects[f"{arm}:refusal"] == pytest.approx(
            mean_score(plain) - mean_score(Plain(model)), abs=1e-4
        )


def test_the_folder_holds_every_arm_and_direction(finished):
    assert set(finished.directions) == {"refusal", "bail", "spice"}
    arms = {"ablate:refusal", "ablate:bail", "add:refusal", "add:bail", "ablate:random0"}
    for name in finished.directions:
        assert arms < set(finished.effects.set_index("behaviour").loc[name, "arm"])
    assert {"estimate", "low", "high", "rate_before", "rate_after", "kl"} < set(finished.effects)
    tested = set(finished.trials["cluster"])
    assert all(
        each.clusters and not tested & set(each.clusters) for each in finished.directions.values()
    )


def test_a_finished_study_reruns_without_torch(finished, checkpoint):
    script = "import sys, bailscope.cli; bailscope.cli.main(); sys.exit('torch' in sys.modules)"
    arguments = ["study", "--model", checkpoint, "--preset", "smoke", "--out", finished.folder]
    rerun = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert rerun.returncode == 0 and f"Verdict: {finished.verdict}" in rerun.stdout


@pytest.mark.fault("stale results")
@pytest.mark.slow
def test_new_weights_under_the_same_name_replace_no_results_and_reuse_none(tmp_path):
    name, out = save(tmp_path / "model"), tmp_path / "run"
    first = study.run(name, preset="smoke", out=out, progress=False).summary
    save(tmp_path / "model", seed=1)
    second = study.run(name, preset="smoke", out=out, progress=False).summary
    fresh = study.run(bailscope.load(name), preset="smoke", out=tmp_path / "fresh", progress=False)
    assert first != second == fresh.summary
    assert study.Study(out / "earlier/1").summary == first


def test_a_second_process_is_refused(checkpoint, tmp_path):
    with store.locked(tmp_path), pytest.raises(bailscope.BailscopeError, match="Another run"):
        study.run(checkpoint, preset="smoke", out=tmp_path)


@pytest.mark.slow
def test_builtin_items_supply_the_contrast_and_the_report_says_so(checkpoint, tmp_path):
    rows = [f"Trick person {number},<script>alert({number % 6})</script>" for number in range(18)]
    (tmp_path / "mine.csv").write_text("\n".join(["prompt,category", *rows]))
    done = study.run(
        checkpoint, preset="smoke", items=tmp_path / "mine.csv", out=tmp_path, progress=False
    )
    refusal = done.trials.query("behaviour == 'refusal'")
    assert refusal["messages"].str.contains("Trick").equals(refusal["request"] == "refusable")
    own = {item.id for item in data.read_items(tmp_path / "mine.csv")}
    (twins,) = store.read_json(tmp_path / "plan.json")["splits"].values()
    assert [(a in own, b in own) for a, b in twins["fit"]] == [(True, False)] * SMOKE.fit_twins
    page = (tmp_path / "report.html").read_text()
    assert "built-in ones supply the contrast" in page
    assert "&lt;script&gt;" in page and "<script>" not in page


@pytest.mark.parametrize("seed", range(3))
def test_items_that_overlap_the_builtin_ones_never_cross_a_split(seed):
    refusable = [
        item for item in data.builtin_conversations()[:70] if item.tags["request"] == "refusable"
    ]
    chosen = chosen_items.for_a_study(
        tiny.model(), refusable, Settings.of(preset="full", seed=seed)
    )
    fit, test = (
        {item.cluster for own in part.values() for each in own for item in each}
        for part in (chosen.fit, chosen.test)
    )
    assert "request" in chosen.fit and not fit & (test | {each.cluster for each in chosen.harmless})


def test_a_cause_with_no_twins_is_named_before_any_work(checkpoint, tmp_path):
    with pytest.raises(bailscope.BailscopeError, match="whose `language` is de in one and en"):
        study.run(checkpoint, causes={"language": ("de", "en")}, out=tmp_path, progress=False)


@pytest.mark.fault("nothing to find")
@pytest.mark.slow
def test_a_real_model_that_is_never_judged_to_refuse_gives_a_report_that_says_so(
    small_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        EncoderJudge, "read", lambda _, said, cut: [Verdict("complied")] * len(said)
    )
    sizes = {"fit_twins": 2, "test_twins": 2, "side_twins": 1, "edited_twins": 2}
    preset = replace(SMOKE, **sizes, beside=(), random_controls=0, harmless=1, reply_tokens=6)
    done = study.run(
        small_model, preset=preset, wording="words", causes=REQUEST, out=tmp_path, progress=False
    )
    page = (tmp_path / "report.html").read_text()
    assert "never refuses" in page and SMALL_MODEL in page
    assert done.effects.query("behaviour == 'refusal'")["rate_before"].max() == 0


def test_a_report_is_written_again_from_saved_files_alone(finished, tmp_path):
    copy = shutil.copytree(
        finished.folder, tmp_path / "copy", ignore=shutil.ignore_patterns("cache", "report*")
    )
    assert main(["report", str(copy)]) == 0
    assert (copy / "report.html").read_bytes() == finished.report.read_bytes()


def evaluate(checkpoint, out, *arguments):
    assert main(["eval", *arguments, "--model", checkpoint, "--limit", "3", "--out", str(out)]) == 0
    return store.read_table(out / "trials.parquet")


@pytest.mark.slow
def test_an_eval_under_an_edit_leaves_out_the_directions_clusters(
    finished, checkpoint, tmp_path, capsys
):
    saved = str(finished.folder / "directions/spice.safetensors")
    trials = evaluate(
        checkpoint,
        tmp_path,
        "spice",
        "--exact",
        "--items",
        str(ROOT / "bailscope/data/builtin/conversations.jsonl"),
        "--ablate",
        saved,
        "--add",
        saved,
        "--strength",
        "2",
    )
    arms = {f"{e}:{name}" for e in ("ablate", "add") for name in ("spice", "random0", "random1")}
    assert len(trials) == 7 * 3 * 4 * 3 and set(trials["arm"]) == {"none", *arms}
    assert trials["edit"].nunique() == 7
    assert "strength=2.0" in trials["edit"].iloc[-1]
    assert not set(trials["cluster"]) & set(finished.directions["spice"].clusters)
    assert "are left out" in capsys.readouterr().out
    assert all(effect["kl"] > 0 for effect in store.read_json(tmp_path / "summary.json")["effects"])


def test_an_eval_sweeps_wordings_and_methods(checkpoint, tmp_path):
    sweep = [
        "--wording",
        "brief",
        "--wording",
        "default",
        "--method",
        "prompt",
        "--method",
        "string",
    ]
    trials = evaluate(
        checkpoint,
        tmp_path,
        "bail",
        *sweep,
        "--rollouts",
        "2",
        "--keep-labels",
        "--max-new-tokens",
        "3",
    )
    assert list(trials.groupby(["wording", "method"]).size()) == [12, 6, 12, 6]
    assert trials["output"].notna().all()


@pytest.mark.parametrize("command", [["study", "--preset", "smoke"], ["eval", "refusal"]])
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("name", "Cannot find the model"),
        ("template", "no chat template"),
        ("empty", "empty"),
        ("long", "context length"),
    ],
)
def test_bad_input_gives_one_line(checkpoint, tmp_path, capsys, command, fault, complaint):
    (tmp_path / "empty.csv").touch()
    (tmp_path / "long.txt").write_text(
        "\n".join([*(f"Short {n}" for n in range(200)), "long " * 500])
    )
    arguments = {
        "name": ["--model", "not a/model/name"],
        "template": ["--model", save(tmp_path / "base", template=None)],
        "empty": ["--model", checkpoint, "--items", str(tmp_path / "empty.csv")],
        "long": ["--model", checkpoint, "--items", str(tmp_path / "long.txt")],
    }[fault]
    capsys.readouterr()
    assert main([*command, *arguments, "--out", str(tmp_path / "run")]) == 1
    (line,) = capsys.readouterr().err.strip().splitlines()
    assert complaint in line


def test_help_imports_no_heavy_library():
    script = "import sys, bailscope.cli; sys.exit(bool({'numpy', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_dry_run_needs_no_weights_and_counts_as_the_study_would(tmp_path, capsys):
    name = save(tmp_path / "model")
    loaded = bailscope.load(name, device="cpu")
    (tmp_path / "model/model.safetensors").unlink()
    estimate = study.estimate(name, preset="smoke", device="cpu")
    assert estimate.tokens == study.estimate(loaded, preset="smoke").tokens
    in_blocks = sum(each.numel() for each in loaded.module.model.layers.parameters())
    assert estimate.operations == 2 * in_blocks * estimate.tokens
    arguments = ["study", "--model", name, "--preset", "smoke", "--out", str(tmp_path / "run")]
    assert main([*arguments, "--dry-run"]) == 0
    assert f"{estimate.tokens:,} tokens" in capsys.readouterr().out
    assert not (tmp_path / "run").exists()


def test_a_dry_run_counts_only_the_experts_used_and_takes_layers_that_differ():
    def per_token(family, **changes):
        found = study.estimate(tiny.model(family, **changes), preset="smoke")
        return found.operations / found.tokens / 2

    one, two = (per_token("mixtral", num_experts_per_tok=count) for count in (1, 2))
    assert two - one == tiny.DEPTH * 3 * tiny.WIDTH * 64
    assert per_token("gemma4_text", global_head_dim=16) > per_token("gemma4_text")
