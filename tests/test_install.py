"""A wheel, built from a git address and installed in a new environment outside the checkout.

The environment borrows this one's libraries. `make test-install` has it fetch its own, which is
slow but shows that the declared dependencies are enough, and also installs from the address itself.
"""

import os
import subprocess
import sys
import sysconfig
import venv

import pytest
from helpers import tiny
from helpers.machine import ROOT, SMALL_MODEL, require

pytestmark = pytest.mark.slow

FROM_NOTHING = bool(os.environ.get("INSTALL_FROM_NOTHING"))


def run(*command, cwd):
    done = subprocess.run(list(map(str, command)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout


@pytest.mark.parametrize("route", ["wheel", "git"] if FROM_NOTHING else ["wheel"])
def test_the_smoke_study_runs_where_it_is_installed(route, tmp_path):
    require((ROOT / ".git").exists(), "this is not a git checkout")
    source, scripts = f"git+{ROOT.as_uri()}", tmp_path / "env/bin"
    if route == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", source, cwd=tmp_path)
        (source,) = tmp_path.glob("bailscope-*.whl")
    venv.create(tmp_path / "env")
    options = ["--constraint", ROOT / "tested-versions.txt"] if FROM_NOTHING else ["--no-deps"]
    pip = sys.executable, "-m", "pip", "--python", scripts / "python"
    run(*pip, "install", *options, source, cwd=tmp_path)
    if not FROM_NOTHING:
        (libraries,) = tmp_path.glob("env/lib/*/site-packages")
        (libraries / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    where = run(scripts / "python", "-c", "import bailscope as b; print(b.__file__)", cwd=tmp_path)
    assert where.startswith(str(tmp_path))
    model = SMALL_MODEL if FROM_NOTHING else tiny.save(tmp_path / "model")
    printed = run(
        scripts / "bailscope", "study", "--model", model, "--preset", "smoke", cwd=tmp_path
    )
    (page,) = tmp_path.glob("runs/*/report.html")
    assert "Verdict: " in printed and "Ablating and adding" in page.read_text(encoding="utf-8")
