"""Write a folder that tests and times bailscope on a GPU node with no network.

python benchmarks/gpu_kit/build.py [--python 3.12] [--out dist/gpu-kit]
"""

import argparse
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from packaging.requirements import Requirement

HERE = Path(__file__).parent
ROOT = HERE.parents[1]
MOST_BYTES = 50_000_000

_COPIED = ["benchmarks", "tests/helpers", "tests/engine/test_gpu.py", "tests/conftest.py"]
# They are pure Python, so a wheel that is built here suits any node.
_ONLY_AS_SOURCE = {"concept-erasure", "minisom"}
# Its next version needs an HTTP library that such a node lacks.
_OLDER = {"huggingface-hub": "1.33.0"}
_PLATFORMS = ("2_17", "2_28")
_PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--python", default="3.12", help="the node's version of Python")
    parser.add_argument("--machine", default="x86_64", help="the node's processor")
    parser.add_argument("--out", type=Path, default=ROOT / "dist/gpu-kit")
    options = parser.parse_args()
    if options.out.exists() and not (options.out / "python.txt").exists():
        parser.error(f"{options.out} exists, and is not a kit")
    with TemporaryDirectory() as scratch:
        kit = Path(scratch, "kit")
        _gather(kit, options.python, options.machine)
        if (size := sum(each.stat().st_size for each in kit.rglob("*"))) > MOST_BYTES:
            raise SystemExit(f"The kit is {size / 1e6:.0f} MB, past {MOST_BYTES / 1e6:.0f} MB.")
        shutil.rmtree(options.out, ignore_errors=True)
        shutil.copytree(kit, options.out)
    print(f"{options.out} ({size / 1e6:.0f} MB) is for Python {options.python}. There, start ./run")


def _gather(kit: Path, python: str, machine: str) -> None:
    _copy([*_COPIED, "pyproject.toml"], kit)
    shutil.copy(HERE / "run", kit)
    (kit / "python.txt").write_text(python)
    lines = (HERE / "carried.txt").read_text().splitlines()
    wanted = [line for line in lines if not line.startswith("#")]
    tested = (ROOT / "tested-versions.txt").read_text().splitlines()
    pins = [Requirement(line) for line in tested if not line.startswith("#")]
    versions = {_name(each): next(iter(each.specifier)).version for each in pins}
    versions |= _OLDER
    fetched = [f"{each.name}=={versions[_name(each)]}" for each in map(Requirement, wanted)]
    target = [f"--platform=manylinux_{each}_{machine}" for each in _PLATFORMS]
    target += [f"--platform=manylinux2014_{machine}", "--python-version", python]
    wheels = kit / "wheels"
    built = [each for each in fetched if Requirement(each).name in _ONLY_AS_SOURCE]
    fetched = [each for each in fetched if each not in built]
    source = kit.with_name("source")  # In the checkout, files of an earlier build would get in.
    _copy(["bailscope", "pyproject.toml", "README.md", "LICENSE"], source)
    subprocess.run([*_PIP, "wheel", "--no-deps", "-w", wheels, source, *built], check=True)
    download = "download", "--no-deps", "--only-binary=:all:", "--dest", wheels
    subprocess.run([*_PIP, *download, *target, *fetched], check=True)


def _copy(names: list[str], folder: Path) -> None:
    for name in names:
        (to := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, to, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, to)


def _name(requirement: Requirement) -> str:
    return requirement.name.lower().replace("_", "-")


if __name__ == "__main__":
    main()
