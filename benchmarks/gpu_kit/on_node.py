"""Run the GPU tests, then the benchmarks, and write all results to one JSON file.

It changes nothing outside the kit's folder but that file, and uses no network.
"""

import argparse
import os
import platform
import shutil
import subprocess
import sys
import time
from importlib.metadata import distributions
from pathlib import Path

import results
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

KIT = Path(__file__).resolve().parents[2]
SITE = KIT / "site"
# The tests may take this much of the time.
_TESTS_SHARE = 0.4
# The tests check shapes with beartype.
_ALWAYS = ("bailscope", "beartype")


def main() -> int:
    parser = argparse.ArgumentParser(prog="run", description=__doc__.splitlines()[0])
    parser.add_argument("work", nargs="*", help="tests, or benchmarks by name (default: all)")
    parser.add_argument("--size", help="toy, 1b, 8b or 70b (default: the largest that fits to 8b)")
    parser.add_argument("--preset", help="of the study (default: quick, and smoke on a CPU)")
    parser.add_argument("--seconds", type=float, default=570, help="stop after so long")
    parser.add_argument(
        "--out", type=Path, default=Path(os.environ.get("OUT", KIT), "results.json")
    )
    options, start = parser.parse_args(), time.monotonic()
    options.out.parent.mkdir(parents=True, exist_ok=True)
    os.environ[results.PATH] = str(options.out.resolve())
    with results.changing() as found:
        found.clear()
        found |= {"format_version": 1, "python": platform.python_version(), "carried": _unpack()}
        found |= {"tests": {"passed": 0, "failed": {}, "skipped": {}}, "errors": {}}
    work = [name for name in options.work if name != "tests"]
    errors = {}
    if not options.work or "tests" in options.work:
        tests = "tests/engine/test_gpu.py", "-q", "-p", "no:cacheprovider", "-p", "gpu_kit.results"
        share = 1 if options.work == ["tests"] else _TESTS_SHARE
        errors["tests"] = _python(["-m", "pytest", *tests], share * options.seconds)
    if work or not options.work:
        chosen = [f"--{key}={value}" for key in ("size", "preset") if (value := vars(options)[key])]
        left = options.seconds - (time.monotonic() - start)
        errors["benchmarks"] = _python(["-m", "gpu_kit.measure", *work, *chosen], left)
    with results.changing() as found:
        found["errors"] = {name: error for name, error in errors.items() if error}
        found["seconds"] = time.monotonic() - start
    print(f"The results are in {options.out}.")
    return int(any(errors.values()))


def _unpack() -> dict[str, str]:
    """Bailscope, and each wheel that something unpacked needs and the node lacks or has too old."""
    if (made_for := (KIT / "python.txt").read_text()) != (
        here := "{}.{}".format(*sys.version_info)
    ):
        raise SystemExit(
            f"This kit is for Python {made_for}. Use `make gpu-kit NODE_PYTHON={here}`."
        )
    shutil.rmtree(SITE, ignore_errors=True)
    wheels = {parse_wheel_filename(each.name)[0]: each for each in (KIT / "wheels").glob("*.whl")}
    carried, lacking = {}, set(map(canonicalize_name, _ALWAYS))
    while lacking:
        shutil.unpack_archive(wheels.pop(name := lacking.pop()), SITE, "zip")
        (unpacked,) = distributions(name=name, path=[str(SITE)])
        carried[str(name)] = unpacked.version
        needs = (each for each in map(Requirement, unpacked.requires or ()) if not _is_met(each))
        lacking |= {canonicalize_name(each.name) for each in needs} & wheels.keys()
    return carried


def _is_met(need: Requirement) -> bool:
    if need.marker and not need.marker.evaluate({"extra": ""}):
        return True
    return any(need.specifier.contains(own.version, True) for own in distributions(name=need.name))


def _python(arguments: list[str], seconds: float) -> str | None:
    """What went wrong, if anything."""
    paths = os.pathsep.join(map(str, (SITE, KIT / "benchmarks")))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1"}
    environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    try:
        done = subprocess.run(
            [sys.executable, *arguments], cwd=KIT, env=environment, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        return f"It was stopped after {seconds:.0f} seconds."
    return f"It ended with status {done.returncode}." if done.returncode else None


if __name__ == "__main__":
    sys.exit(main())
