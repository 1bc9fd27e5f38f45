"""The kit is built and run as on a GPU node, but on the CPU and at toy size."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from helpers.machine import ROOT

# By the start of their folders' names.
NOT_ON_A_NODE = (
    *(
        "__editable__",
        "bailscope",
        "beartype",
        "cachetools",
        "concept_erasure",
        "datasets",
        "ijson",
    ),
    *("minisom", "nnsight", "openai", "openpyxl", "pooch", "pydantic", "pylatexenc", "ray"),
    *("transformer_lens", "transformers"),
)


def node_at(folder):
    venv.create(folder)
    (libraries,) = folder.glob("lib/*/site-packages")
    for each in Path(sysconfig.get_path("purelib")).iterdir():
        if not each.name.lower().startswith(NOT_ON_A_NODE):
            (libraries / each.name).symlink_to(each)
    return folder / "bin/python"


@pytest.mark.long
def test_the_kit_runs_on_a_node_that_lacks_libraries_and_peers(tmp_path):
    kit, version = tmp_path / "kit", "{}.{}".format(*sys.version_info)
    build = sys.executable, ROOT / "benchmarks/gpu_kit/build.py", "--python", version, "--out", kit
    subprocess.run(build, check=True)
    node = {"PYTHON": str(node_at(tmp_path / "node")), "OUT": str(tmp_path / "out")}
    node["CUDA_VISIBLE_DEVICES"] = ""
    done = subprocess.run([kit / "run"], env=os.environ | node, capture_output=True, text=True)
    assert not done.returncode, done.stdout[-2000:] + done.stderr[-3000:]
    results = json.loads((tmp_path / "out/results.json").read_text())
    assert {"transformers", "pydantic"} <= set(results["carried"])
    assert "accelerate" not in results["carried"]
    assert results["tests"]["skipped"] and not results["tests"]["failed"]
    rows = {name: each["rows"] for name, each in results["benchmarks"].items()}
    assert all(rows[name][-1]["seconds"] for name in ("capture", "scoring", "generation", "study"))
    skipped = {row["beside"] for row in rows["capture"] if "Skipped" in row["agreement"]}
    assert skipped == {"nnsight", "transformer_lens"}


def test_a_run_that_is_killed_keeps_the_results_so_far(tmp_path):
    tests = "import os\ndef test_a(): pass\ndef test_b(): assert 0\ndef test_c(): os._exit(9)\n"
    (tmp_path / "test_cut.py").write_text(tests)
    (record := tmp_path / "results.json").write_text('{"tests": {"passed": 0, "failed": {}}}')
    given = {"PYTHONPATH": str(ROOT / "benchmarks"), "GPU_KIT_RESULTS": str(record)}
    given["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    command = sys.executable, "-m", "pytest", "-p", "gpu_kit.results"
    assert subprocess.run(command, cwd=tmp_path, env=os.environ | given).returncode == 9
    found = json.loads(record.read_text())["tests"]
    assert (found["passed"], list(found["failed"])) == (1, ["test_b"])
