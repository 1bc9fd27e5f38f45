"""A run's folder: its plan, its results, and the cache that lets it resume."""

import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from itertools import count, islice
from pathlib import Path
from typing import Any, cast

import pandas as pd

from bailscope import store
from bailscope.errors import BailscopeError
from bailscope.summaries import Summary, flaw_in

PLAN = "plan.json"
SUMMARY = "summary.json"
TRIALS = "trials.parquet"
PATHS = "paths.parquet"
REPORT = "report.html"
REPORT_FILES = "report-files"
DIRECTIONS = "directions"
ITEMS = "study-items.jsonl"
PROBE = "probe.safetensors"
CACHE = "cache"

_LIBRARIES = (
    *("bailscope", "torch", "transformers", "tokenizers", "transformer-lens", "nnsight"),
    *("numpy", "scipy", "pandas", "scikit-learn", "statsmodels"),
)


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Mapping[str, Any]

    @property
    def cache(self) -> Path:
        return self.folder / CACHE

    @property
    def finished(self) -> bool:
        """Whether the folder holds the results of this very plan."""
        return _holds_results(self.folder) and self._is_current()

    def begin(self, **decided: Any) -> None:
        """Record the plan, and what has been `decided` under it. Results of any other plan move
        to `earlier/`, so none is lost."""
        if not self._is_current():
            _set_aside(self.folder)
        key = store.digest(self.plan)
        store.write_json(self.folder / PLAN, {"key": key, **self.plan, **decided})

    def finish(self, trials: pd.DataFrame, summary: Summary) -> None:
        if not self._is_current():
            self.begin()
        store.write_table(self.folder / TRIALS, trials)
        store.write_json(self.folder / SUMMARY, summary)

    def _is_current(self) -> bool:
        stored = self.folder / PLAN
        return stored.is_file() and store.read_json(stored).get("key") == store.digest(self.plan)


@contextmanager
def opened(folder: store.PathLike, plan: Mapping[str, Any]) -> Iterator[Run]:
    with store.locked(Path(folder), CACHE, DIRECTIONS, REPORT_FILES):
        yield Run(Path(folder), plan)


def _holds_results(folder: Path) -> bool:
    return (folder / SUMMARY).is_file() and (folder / TRIALS).is_file()


def read_summary(folder: store.PathLike) -> Summary:
    if not _holds_results(Path(folder)):
        raise BailscopeError(f"{folder} holds no finished run; rerun the command that began it.")
    if flaw := flaw_in(summary := store.read_json(Path(folder, SUMMARY))):
        raise BailscopeError(f"Cannot read {Path(folder, SUMMARY)}: {flaw}.")
    return cast(Summary, summary)


def direction_path(folder: store.PathLike, name: str) -> Path:
    return Path(folder, DIRECTIONS, f"{name}.safetensors")


def default_folder(*parts: str) -> Path:
    """`runs/` and the last component of each part, such as a model's or a file's name."""
    return Path("runs") / "-".join(Path(part).name for part in parts if part)


def _installed(name: str) -> Iterator[Distribution]:
    """A backend may be missing where packages were carried in by hand."""
    return islice(distributions(name=name), 1)


def versions() -> dict[str, str]:
    libraries = {name: each.version for name in _LIBRARIES for each in _installed(name)}
    return {"python": platform.python_version(), **libraries, "sources": store.digest_sources()}


def _set_aside(folder: Path) -> None:
    # The summary goes first and the plan last, so a kill never leaves either vouching for the rest.
    names = SUMMARY, TRIALS, PATHS, REPORT, REPORT_FILES, DIRECTIONS, ITEMS, PROBE, PLAN
    numbered = (folder / "earlier" / str(number) for number in count(1))
    target = next(path for path in numbered if not path.exists())
    for path in filter(Path.exists, map(folder.joinpath, names)):
        target.mkdir(parents=True, exist_ok=True)
        path.rename(target / path.name)
