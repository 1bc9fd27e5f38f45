"""The rules that keep the packages apart."""

import ast
import shutil
import subprocess
import sys

import pytest
from helpers.machine import ROOT

from bailscope.base import store
from bailscope.models.engine.runner import AFTER_THE_ENGINE

SOURCE = ROOT / "bailscope"
OF_OTHER_FEATURES = {
    *("concept_erasure", "datasets", "matplotlib", "minisom", "nnsight", "openai", "openpyxl"),
    *("pooch", "ray", "statsmodels", "transformer_lens", "unittest.mock"),
}
OF_LIBRARIES = {"_replace", "_module", "_get_source", "_version"}


def imported_by(code):
    script = f"import sys; {code}; print(*sys.modules)"
    return set(subprocess.check_output([sys.executable, "-c", script], text=True).split())


@pytest.mark.slow
def test_loading_steering_and_studying_import_no_other_features_library():
    unavoidable = imported_by("from transformers import AutoModelForCausalLM, PreTrainedModel")
    ours = imported_by("import bailscope as b; b.load, b.steering.Ablate, b.study.run")
    assert not (ours - unavoidable) & OF_OTHER_FEATURES


def private_uses(sources):
    """Those of a private name that only other packages define."""
    defined, used = {}, []
    for package, source in sources:
        for node in ast.walk(ast.parse(source)):
            name = (
                getattr(node, "attr", None)
                or getattr(node, "name", None)
                or getattr(node, "id", "")
            )
            if name.startswith("_") and not name.endswith("__"):
                reads = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load)
                if reads and (ast.unparse(node.value) == "self" or name in OF_LIBRARIES):
                    continue
                if isinstance(node, ast.alias) or reads:
                    used.append((package, name))
                elif not isinstance(getattr(node, "ctx", None), ast.Load):
                    defined.setdefault(name, set()).add(package)
    return {
        (package, name) for package, name in used if package not in defined.get(name, [package])
    }


def test_no_package_uses_anothers_private_members():
    assert private_uses([("a", "def _f(): ..."), ("b", "thing._f()")]) == {("b", "_f")}
    paths = SOURCE.rglob("*.py")
    assert not private_uses([(p.relative_to(SOURCE).parts[0], p.read_text("utf-8")) for p in paths])


def test_no_test_imports_another():
    texts = (path.read_text("utf-8") for path in (ROOT / "tests").rglob("*.py"))
    nodes = (node for text in texts for node in ast.walk(ast.parse(text)))
    modules = {node.module or "" for node in nodes if isinstance(node, ast.ImportFrom)}
    assert "helpers" in modules and not [m for m in modules if "test_" in m or m == "conftest"]


@pytest.mark.fault("stale results")
def test_the_caches_key_follows_all_code_that_takes_part_in_a_pass(tmp_path, monkeypatch):
    copy = shutil.copytree(SOURCE, tmp_path / "bailscope", ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(store, "__file__", str(copy / "base/store.py"))

    def key_after_changing(package):
        (copy / package).mkdir(exist_ok=True)
        (copy / package / "moved.py").write_text("x = 1")
        return store.digest_sources(but=AFTER_THE_ENGINE)

    packages = "models/engine", "models/chat", "models", "models/loading", "steering", "base", "new"
    keys = list(map(key_after_changing, packages))
    assert len(set(keys)) == len(packages) and key_after_changing("report") == keys[-1]
