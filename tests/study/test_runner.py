"""What every job gets from the one runner."""

import json
import subprocess
import sys
import tomllib

import pytest
from helpers import tiny
from helpers.machine import ROOT

import bailscope
from bailscope import BailscopeError, cli, study
from bailscope.base import extras

OPTIONS = {"limit": 2, "conditions": ["2b"], "exact": True, "progress": False}


def test_a_run_is_repeated_from_its_folder(tmp_path):
    first = study.evaluate("spice", tiny.save(tmp_path / "model"), out=tmp_path / "a", **OPTIONS)
    assert not cli.main(["repeat", str(tmp_path / "a"), "--out", str(tmp_path / "b")])
    assert study.Evaluation(tmp_path / "b").trials.equals(first.trials)
    assert study.repeat(tmp_path / "b", tmp_path / "c", limit=1).trials["item"].nunique() == 1


def test_what_a_file_cannot_hold_must_be_given_again(tmp_path):
    first = study.evaluate("spice", model := tiny.model(), out=tmp_path, **OPTIONS)
    with pytest.raises(BailscopeError, match="does not record its model"):
        study.repeat(tmp_path)
    assert study.repeat(tmp_path, tmp_path / "again", model=model).trials.equals(first.trials)


@pytest.mark.parametrize("given", [{"trust_remote_code": True}, {"endpoint": "http://localhost"}])
def test_a_colleagues_folder_can_neither_run_code_nor_name_a_server(tmp_path, given):
    call = {"function": "run", "arguments": given, "missing": []}
    (tmp_path / "plan.json").write_text(json.dumps({"format_version": 2, "call": call}))
    with pytest.raises(BailscopeError, match="does not record the call"):
        study.repeat(tmp_path)


def test_a_missing_library_names_the_extra_that_has_it(monkeypatch):
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for library, extra in extras.EXTRAS.items():
        listed = " ".join(declared["optional-dependencies"][extra])
        assert library.replace("_", "-") in listed
    monkeypatch.setitem(sys.modules, "nnsight", None)
    with pytest.raises(BailscopeError, match=r'pip install "\.\[nnsight\]"'):
        bailscope.load(tiny.module(), tiny.tokenizer(), backend="nnsight")


def test_a_part_of_a_package_is_one_module_under_its_short_name():
    script = "import bailscope.analysis as a, bailscope.report.analysis as b; assert a is b"
    subprocess.run([sys.executable, "-c", script], check=True)
    from bailscope.paths import trace

    assert trace is bailscope.paths.trace
