"""The kit's results file, to which each result is added as it comes. It is a pytest plugin too."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The variable that tells each of the kit's processes where the file is.
PATH = "GPU_KIT_RESULTS"


@contextmanager
def changing() -> Iterator[dict[str, Any]]:
    """The file is replaced whole, so a kill at any moment leaves one that can be read."""
    path = Path(os.environ[PATH])
    found = json.loads(path.read_text()) if path.exists() else {}
    yield found
    (partial := path.with_suffix(".partial")).write_text(json.dumps(found, indent=1) + "\n")
    partial.replace(path)


def pytest_runtest_logreport(report: Any) -> None:
    if report.when == "call" or not report.passed:
        with changing() as found:
            if report.passed:
                found["tests"]["passed"] += 1
            else:
                found["tests"][report.outcome][report.head_line] = report.longreprtext[-2000:]
