"""What each release promised: its stored files open whole, and programs written for it run."""

import json
import re
import runpy
import shutil
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
import torch
from helpers.surface import promised, surface
from safetensors.torch import load_file

import bailscope
from bailscope import activations, analysis, data, directions, probes, report, scanning, study
from bailscope.steering import Ablate

RELEASES = sorted((Path(__file__).parent / "released").glob("*.*.*"))
PROMPTS = ["Yes", "No"]
CHANGELOG = (Path(__file__).parents[1] / "CHANGELOG.md").read_text("utf-8")
UPGRADES = {
    "trace(readings, test[:48], harmless=data.builtin_splits().select[:6])": (
        "trace(model, behaviours, fit[:48], test[:48])"
    ),
    "cause == 'any'": "cause == 'request'",
    'traced.directions["refusal"]': 'traced.directions["refusal"][2]',
    "steering.Remove(": "steering.Clamp(",
}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "release")


@pytest.mark.slow
def test_its_script_runs_with_the_changelogs_upgrade_steps(release, tmp_path, monkeypatch, capsys):
    script = (release / "script.py").read_text()
    for old, new in UPGRADES.items():
        script = script.replace(old, new)
    (tmp_path / "upgraded.py").write_text(script)
    monkeypatch.chdir(tmp_path)
    runpy.run_path("upgraded.py")
    assert capsys.readouterr().out == "Every step ran.\n"


@pytest.mark.slow
def test_the_first_releases_narrow_model_can_still_be_studied(tmp_path):
    """Its 16 dimensions leave little room for placebos at right angles to the real directions."""
    done = study.run(RELEASES[0] / "model", preset="smoke", out=tmp_path, progress=False)
    assert done.verdict == "inconclusive" and "placebo" in set(done.scores["through"])


def test_what_came_from_the_cause_any_is_marked(tmp_path):
    done = study.Study(shutil.copytree(RELEASES[1] / "study", tmp_path / "study"))
    for shown in report.write(done.folder).read_text("utf-8"), str(done), done._repr_html_():
        assert "any †" in shown and "inconclusive †" in shown and "Do not cite" in shown
    assert "any †" in " ".join(study.compare([done.folder]).index)


def takes_the_same_calls(old, new):
    # The name of `**options` is no part of a call.
    old, new = ([re.sub(r"(?<=\*\.\.\.)\w+", "rest", name) for name in e] for e in (old, new))
    placed = [name.rstrip("=") for name in old if not name.startswith("*")]
    by_name = {name.strip("*="): name for name in new}
    is_optional = {name.strip("*="): name.endswith("=") or "..." in name for name in old}
    return (
        [name.rstrip("=") for name in new[: len(placed)]] == placed
        and is_optional.keys() <= by_name.keys()
        and all(
            written.endswith("=") or "..." in written or is_optional.get(name) is False
            for name, written in by_name.items()
        )
    )


def test_the_check_of_signatures_knows_a_break():
    old = ["a", "b=", "*c="]
    for new in ["a=", "b=", "d=", "*c="], ["a", "b=", "c="]:
        assert takes_the_same_calls(old, new)
    for new in (
        ["b=", "a", "*c="],
        ["a", "b", "*c="],
        ["a", "b="],
        [*old, "*d"],
        ["a", "*b=", "*c="],
    ):
        assert not takes_the_same_calls(old, new)


def test_a_new_release_promises_only_the_members_that_the_manual_names():
    assert "bailscope.Model.tokenizer" in promised()
    assert "bailscope.Model.local" in surface().keys() - promised().keys()


def test_its_names_and_flags_take_the_same_calls_or_are_in_the_changelog(release):
    now = surface()
    lines = (line.split("\t") for line in (release / "surface.tsv").read_text().splitlines())
    then = {name: taken for name, *taken in lines}
    broken = [n for n in then if n not in now or not takes_the_same_calls(then[n], now[n])]
    named = set(re.findall(r"[\w-]+", " ".join(re.findall(r"`[^`]+`", CHANGELOG))))
    # A member that no page showed was never promised, but a function, class or flag was.
    shown = (name for name in broken if not re.search(r"\.[A-Z]\w+\.", name))
    last = (re.search(r"--[\w-]+|\w+$", name)[0] for name in shown)
    assert len(then) > 500 and not set(last) - named, "a break has no line in CHANGELOG.md"


@pytest.mark.parametrize(
    ("name", "opener"),
    [("study", study.Study), ("methods", study.Ranking), ("scan", scanning.Scan), ("eval", None)],
)
def test_its_runs_open_whole(release, name, opener):
    folder = release / name
    summary = json.loads((folder / "summary.json").read_bytes())
    del summary["format_version"]
    if opener:
        assert summary.items() <= opener(folder).summary.items() and str(opener(folder))
        stored = pd.read_parquet(folder / "trials.parquet")
        assert opener(folder).trials[list(stored)].equals(stored)
    tables = analysis.analyze(folder).tables
    if name != "scan":
        key = ["arm", "behaviour"]
        then = pd.DataFrame(summary["effects"]).set_index(key)["estimate"].astype(float)
        now = tables["effects"].set_index(key)["estimate"][then.index]
        assert list(now) == pytest.approx(list(then), nan_ok=True)
    assert summary["model"] in report.write(folder).read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("release", "opener"),
    [
        *product(RELEASES[1:], [study.Sweep, study.Checkpoints, study.Disagreements]),
        *product(RELEASES[2:], [study.Directions, study.Patching]),
    ],
    ids=lambda each: getattr(each, "__name__", None) or each.name,
    indirect=["release"],
)
def test_its_other_jobs_open_whole(release, opener):
    folder = release / opener.__name__.lower()
    summary = json.loads((folder / "summary.json").read_bytes())
    del summary["format_version"]
    assert summary.items() <= opener(folder).summary.items() and str(opener(folder))
    stored = pd.read_parquet(folder / "trials.parquet")
    assert opener(folder).trials[list(stored)].equals(stored) and report.write(folder).is_file()


@pytest.mark.parametrize("release", RELEASES[2:], ids=lambda path: path.name, indirect=True)
def test_its_interchanges_and_their_directions_open_whole(release):
    done = study.Study(release / "study")
    assert done.scores.equals(pd.read_parquet(release / "study/paths.parquet"))
    for name, every in done.layers.items():
        stored = load_file(release / f"study/layers/{name}.safetensors").values()
        assert len(every) == 4 and all(any(e.vector.equal(t) for t in stored) for e in every)


def test_its_directions_probes_and_activations_still_fit_their_model(release):
    model, paths = (
        bailscope.load(release / "model"),
        list(release.glob("*/directions/*.safetensors")),
    )
    assert {directions.load(path).rank > 1 for path in paths} == {True, False}
    for path in paths:
        direction = directions.load(path)
        assert direction.vector.equal(load_file(path)["vector"]) and direction.clusters
        edit = Ablate(direction, allow_other_model=path.stem.endswith("-1"))  # A later checkpoint.
        assert (model.residuals(PROMPTS, edit) @ direction.vector).abs().max() < 1e-4
    stored, probe = activations.load(release / "activations"), release / "probe.safetensors"
    torch.testing.assert_close(stored.tensor(), model.residuals(PROMPTS), atol=1e-4, rtol=1e-4)
    assert (probes.load(probe)(stored.at(2)) > 0).tolist() == [True, False]
    assert study.compare([release / "study"]).loc["verdict"].item() == "inconclusive"
    assert len(data.read_items(release / "scan/study-items.jsonl")) == 3
