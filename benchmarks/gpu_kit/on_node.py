"""Run the GPU tests, then the benchmarks, and write all results to one JSON file.

It changes nothing outside the kit's folder but that file, and uses no network.
"""

import argparse
import json
import os
import platform
import shutil
import subprocess
import sys
import time
from importlib.metadata import distributions
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

KIT = Path(__file__).resolve().parents[2]
SITE = KIT / "site"
# The tests may take this much of the time.
_TESTS_SHARE = 0.4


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
    results: dict[str, Any] = {"format_version": 1, "python": platform.python_version()}
    results["carried"] = _unpack()
    if not options.work or "tests" in options.work:
        results["tests"] = _tests(options.seconds * (1 if options.work else _TESTS_SHARE))
        _save(options.out, results)
    work = [name for name in options.work if name != "tests"]
    if work or not options.work:
        chosen = [f"--{key}={value}" for key in ("size", "preset") if (value := vars(options)[key])]
        results |= _benchmarks([*work, *chosen], options.seconds - (time.monotonic() - start))
    results["seconds"] = time.monotonic() - start
    _save(options.out, results)
    print(f"The results are in {options.out}.")
    failed = [name for name, each in results.get("benchmarks", {}).items() if "error" in each]
    return int(bool(failed or results.get("error") or results.get("tests", {}).get("error")))


def _unpack() -> dict[str, str]:
    """Bailscope, and each wheel that the node lacks or has too old."""
    made_for, *lines = (KIT / "wanted.txt").read_text().splitlines()
    if made_for != (here := "# Python {}.{}".format(*sys.version_info)):
        version = here.split()[-1]
        raise SystemExit(
            f"This kit is for {made_for[2:]}. Use `make gpu-kit NODE_PYTHON={version}`."
        )
    lacking = {"bailscope"} | {
        canonicalize_name(each.name)
        for each in map(Requirement, lines)
        if not any(
            each.specifier.contains(own.version, True) for own in distributions(name=each.name)
        )
    }
    if "pydantic" in lacking:  # It needs exactly its own core.
        lacking.add("pydantic-core")
    shutil.rmtree(SITE, ignore_errors=True)
    carried = {}
    for wheel in sorted((KIT / "wheels").glob("*.whl")):
        name, version, *_ = parse_wheel_filename(wheel.name)
        if name in lacking:
            shutil.unpack_archive(wheel, SITE, "zip")
            carried[str(name)] = str(version)
    return carried


def _tests(seconds: float) -> dict[str, Any]:
    record = SITE / "tests.xml"
    chosen = "tests/engine/test_gpu.py", "-q", "-p", "no:cacheprovider", f"--junitxml={record}"
    found: dict[str, Any] = {"passed": 0, "failed": {}, "skipped": {}}
    if error := _python(["-m", "pytest", *chosen], seconds):
        found["error"] = error
    for case in ElementTree.parse(record).iter("testcase") if record.exists() else ():
        if (problem := next(iter(case), None)) is None:
            found["passed"] += 1
        else:
            kind = "skipped" if problem.tag == "skipped" else "failed"
            found[kind][case.get("name")] = problem.get("message")
    return found


def _benchmarks(arguments: list[str], seconds: float) -> dict[str, Any]:
    """What has been measured is kept if the time runs out."""
    record = SITE / "benchmarks.json"
    error = _python(["-m", "gpu_kit.measure", str(record), *arguments], seconds)
    found = json.loads(record.read_text()) if record.exists() else {}
    return found | ({"error": error} if error else {})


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


def _save(path: Path, results: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    sys.exit(main())
