"""The manual's examples. Each page's Python runs in order, with a tiny model for the real one."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pandas as pd
import pytest
from helpers import tiny
from helpers.machine import ROOT

from bailscope import cli, evals, study

PAGES = {page.stem: page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
REAL_MODELS = r'"(HuggingFaceTB/SmolLM2-1\.7B-Instruct|MY_MODEL)"'
PRINTS = {
    "README": r"rate_after +low +high\n0 +refusal .*\n1 +random ",
    "data": r"^30\n$",
    "methods": r"token.*\n(.*\n)*.*auc",
    "models": r"^Model\(.*20 blocks of width",
    "paired-effects": r"spread(.*\n)*.*equivalent",
    "study": r"\nshared: The same directions(.*\n)*.*swap",
    "patching": r"question +reply(.*\n)*.*strongest +fall",
    "scale": r"shuffled_auc",
    "scan": r"p_bail +p_stay +answer\n0 ",
    "scripting": r"ablate:refusal +refusal +-\d",
    "tutorial": r"0 +refusal +(1\.0|0\.9)\d* +0\.[0-4]",
    "statistics": r"friendly +156 +160",
    "your-own": r"2b/avoid +-?\d\.\d+(.*\n)*.*other",
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page].read_text("utf-8"), re.M | re.S)


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    tiny.module(num_hidden_layers=20, initializer_range=0.05).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")])
@pytest.mark.slow
def test_a_pages_python_runs(page, stand_in, tmp_path, monkeypatch, capsys, request):
    script = "\n".join(blocks(page, "python"))
    if "data.fetch" in script:
        request.getfixturevalue("public_sets")
    monkeypatch.chdir(tmp_path)
    # From a file, as nnsight reads the source of a trace.
    Path("page.py").write_text(re.sub(REAL_MODELS, lambda _: repr(stand_in), script), "utf-8")
    runpy.run_path(str(tmp_path / "page.py"))
    printed = capsys.readouterr().out
    assert re.search(PRINTS[page], printed), printed


def test_every_command_in_the_manual_parses():
    text = "\n".join(page.read_text("utf-8") for page in PAGES.values())
    fenced = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    lines = [*fenced, *re.findall(r"^    (bailscope .*)", text, re.M)]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("bailscope ")]
    assert len(commands) > 30
    assert all(cli._parser().parse_args(words[1:]).run for words in commands)


def test_the_settings_files_are_read(tmp_path):
    for page, name in ("study", "study.toml"), ("evals", "wording.toml"):
        (tmp_path / name).write_text(*blocks(page, "toml"))
    assert study.read_config(tmp_path / "study.toml")["preset"].guard.kl == 0.1
    assert evals.read_wording(tmp_path / "wording.toml").bail["labels"] == ["STOP", "GO"]
    plans = [study.read_config(path) for path in ROOT.glob("examples/*.toml")]
    assert plans and all("model" in each for each in plans)


@pytest.mark.parametrize("page", PAGES)
def test_every_link_leads_somewhere(page):
    text = re.sub(r"```.*?```", "", PAGES[page].read_text("utf-8"), flags=re.S)
    for name, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / name if name else PAGES[page]
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


def run_example(name, monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", [name, *arguments])
    return runpy.run_path(str(ROOT / "examples" / name))


@pytest.mark.slow
def test_the_example_scripts_run(stand_in, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summaries = map(str, ROOT.glob("examples/*b.summary.json"))
    assert len(run_example("paths_figure.py", monkeypatch, *summaries, "a.png")["rows"]) >= 10
    names = run_example("gpu_study.py", monkeypatch, tiny.save("tiny"), "--preset", "smoke")
    assert names["studies"][0].report.is_file()
    small = str(names["studies"][0].folder), "--items", "2", "--max-new-tokens", "2"
    small += "--method", "prompt", "--method", "string"
    effects = run_example("bail_without_refusal.py", monkeypatch, *small)["effects"]
    rates = effects.pivot(index=["method", "arm"], columns="behaviour", values="rate_after")
    assert len(rates) == 2 * 2 and not (rates["bail without refusal"] > rates["bail"]).any()
    run_example("ablation_sweep.py", monkeypatch, stand_in, "--items", "6", "--every", "10")
    effects = pd.read_csv("runs/ablation-sweep/effects.csv")
    assert len(effects) == 2 * 2 * 2 and effects[["estimate", "kl"]].notna().all(axis=None)
