import json
import re
import shlex
from importlib.metadata import version

import httpx2
import pytest
from helpers import tiny
from huggingface_hub import errors

from bailscope import cli
from bailscope.cli import main

COMMANDS = [
    *("study", "compare", "methods", "planted", "eval", "scan", "analyze", "judge", "data"),
    *("items", "report", "eval refusal", "eval bail", "eval spice", "eval preference"),
]


def run(capsys, *arguments):
    try:
        code = main(list(map(str, arguments)))
    except SystemExit as stop:
        code = stop.code
    return code, *capsys.readouterr()


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"))


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_every_help_has_examples_that_parse(command, capsys):
    code, out, _ = run(capsys, *command.split(), "--help")
    examples = re.findall(r"^  bailscope (.*)", out.partition("examples:")[2], re.M)
    assert code == 0 and examples[0].startswith(command)
    for example in examples:
        assert cli._parser().parse_args(shlex.split(example.removesuffix(" --help"))).run


def test_the_version_and_the_bare_command(capsys):
    assert run(capsys, "--version") == (0, f"bailscope {version('bailscope')}\n", "")
    assert run(capsys) == run(capsys, "--help")


@pytest.mark.parametrize(
    ("line", "meant"),
    [
        ("studdy", "study"),
        ("analyse a.csv", "analyze"),
        ("eval refusel --model m", "refusal"),
        ("eval bail --modle m", "--model"),
        ("study --pre=smoke --presets smoke", "--preset"),
        ("study --preset quik", "quick"),
        ("study --compare bale refusal", "bail"),
        ("study --wording breif", "brief"),
        ("study --items bailbnch", "bailbench"),
        ("study --config typo.toml", "margin"),
        ("data xstests", "xstest"),
        ("items promts.csv", "prompts.csv"),
        ("analyze prompts.csv --outcome left --factor persona --cluster topik", "topic"),
    ],
)
def test_a_wrong_name_gets_the_nearest_right_one(line, meant, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "prompts.csv").write_text("left,persona,topic\n1,a,x\n0,b,y\n")
    (tmp_path / "typo.toml").write_text("margn = 0.1")
    code, out, err = run(capsys, *line.split())
    assert code and not out and f"Did you mean {meant}?" in err and err.count("\n") == 1


@pytest.mark.parametrize(
    ("line", "key"),
    [
        ("study --preset smoke", "verdict"),
        ("study --dry-run", "tokens"),
        ("eval refusal --limit 2 --max-new-tokens 2", "tables"),
        ("methods --preset smoke --methods mean", "ranking"),
    ],
)
@pytest.mark.slow
def test_json_is_all_that_goes_to_stdout(line, key, checkpoint, tmp_path, capsys):
    code, out, err = run(capsys, *line.split(), "--model", checkpoint, "--out", tmp_path, "--json")
    assert code == 0 and json.loads(out)[key]
    assert "tokens" in err or "--dry-run" in line


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        (errors.GatedRepoError, "accept its terms at https://huggingface.co/some/model"),
        (errors.RepositoryNotFoundError, "for a private model, `hf auth login`"),
    ],
)
def test_a_gated_or_missing_model_says_what_to_do(error, advice, monkeypatch, capsys):
    def refuse(*_, **__):
        raise error("no", response=httpx2.Response(403, request=httpx2.Request("GET", "http://a")))

    monkeypatch.setattr("bailscope.models.loading.locating.hf_hub_download", refuse)
    code, _, err = run(capsys, "study", "--model", "some/model")
    assert code == 1 and advice in err and err.count("\n") == 1
