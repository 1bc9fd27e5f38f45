"""A run's folder: its plan, its results, and the cache that lets it resume."""

import hashlib
import platform
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.metadata import Distribution, distributions
from itertools import count, islice
from pathlib import Path
from typing import Any, cast

import pandas as pd

from bailscope.base import migrations, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import Summary, flaw_in

PLAN = "plan.json"
SUMMARY = "summary.json"
TRIALS = "trials.parquet"
PATHS = "paths.parquet"
REPORT = "report.html"
REPORT_FILES = "report-files"
DIRECTIONS = "directions"
LAYERS = "layers"
ITEMS = "study-items.jsonl"
PROBE = "probe.safetensors"
CACHE = "cache"

_ALWAYS_OURS = SUMMARY, TRIALS, PATHS, REPORT, REPORT_FILES, PLAN
_WRITTEN = "written"
_LIBRARIES = (
    *("bailscope", "torch", "transformers", "tokenizers", "transformer-lens", "nnsight"),
    *("numpy", "scipy", "pandas", "scikit-learn", "statsmodels"),
)


@dataclass(frozen=True)
class Run:
    folder: Path
    plan: Mapping[str, Any]
    call: Mapping[str, Any] | None = None
    had_cache: bool = True

    @property
    def cache(self) -> Path:
        return self.folder / CACHE

    @property
    def finished(self) -> bool:
        """Whether the folder holds the results of this very plan, undamaged."""
        if not (_holds_results(self.folder) and self._is_current()):
            return False
        return all(_digest(self.folder / n) == each for n, each in _written(self.folder).items())

    @property
    def has_report(self) -> bool:
        page = self.folder / REPORT
        is_whole = page.is_file() and page.read_bytes().rstrip().endswith(b"</html>")
        return is_whole and (self.folder / REPORT_FILES).is_dir()

    def begin(self, **decided: Any) -> None:
        """Record the plan, and what has been `decided` under it. Results that this run might not
        give again move to `earlier/`, so none is lost."""
        if not self._can_replace():
            _set_aside(self.folder)
        own = {"key": store.digest(self.plan), **self.plan, **decided, "call": self.call}
        store.write_json(self.folder / PLAN, own | {_WRITTEN: dict.fromkeys(_written(self.folder))})

    def claim(self, name: store.PathLike) -> Path:
        """Where to write a file whose name a user's own might have, once the run has begun."""
        path, plan = self.folder / name, _stored(self.folder / PLAN)
        if (own := Path(name).as_posix()) not in plan[_WRITTEN]:
            if path.exists():
                raise _in_the_way(path)
            store.write_json(self.folder / PLAN, plan | {_WRITTEN: plan[_WRITTEN] | {own: None}})
        return path

    def finish(self, trials: pd.DataFrame, summary: Summary) -> None:
        if not self._can_replace():
            self.begin()
        store.write_table(self.folder / TRIALS, trials)
        store.write_json(self.folder / SUMMARY, summary)
        names = *_written(self.folder), SUMMARY, TRIALS, PATHS
        digests = {name: each for name in names if (each := _digest(self.folder / name))}
        store.write_json(self.folder / PLAN, _stored(self.folder / PLAN) | {_WRITTEN: digests})

    def _can_replace(self) -> bool:
        """Not the results of another plan, a file that was edited, or what a server once said."""
        recorded = {name: each for name, each in _written(self.folder).items() if each}
        is_edited = any(_digest(self.folder / n) not in (None, e) for n, e in recorded.items())
        return self._is_current() and not is_edited and (self.had_cache or not recorded)

    def _is_current(self) -> bool:
        return _stored(self.folder / PLAN).get("key") == store.digest(self.plan)


@contextmanager
def opened(
    folder: store.PathLike, plan: Mapping[str, Any], call: Mapping[str, Any] | None = None
) -> Iterator[Run]:
    root = Path(folder)
    is_a_run = "key" in _stored(root / PLAN) or "kind" in _stored(root / SUMMARY)
    for path in () if is_a_run else filter(Path.exists, map(root.joinpath, _ALWAYS_OURS)):
        raise _in_the_way(path)
    with store.locked(root, CACHE, DIRECTIONS, LAYERS, REPORT_FILES):
        yield Run(root, plan, call, (root / CACHE).is_dir())


def _in_the_way(path: Path) -> BailscopeError:
    return BailscopeError(
        f"{path} is not part of a run that bailscope can read, and would be written over. Move it, "
        "or choose another --out."
    )


def _stored(path: Path) -> dict[str, Any]:
    """Nothing, if it is missing, damaged or someone else's."""
    try:
        return store.read_json(path)
    except BailscopeError:
        return {}


def _written(folder: Path) -> dict[str, str | None]:
    """The files that the run here has claimed, with their digests once it has finished."""
    if _WRITTEN in (plan := _stored(folder / PLAN)):
        return plan[_WRITTEN]
    return dict.fromkeys(migrations.written(_stored(folder / SUMMARY)))  # Or the plan is damaged.


def _digest(path: Path) -> str | None:
    if not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _holds_results(folder: Path) -> bool:
    return (folder / SUMMARY).is_file() and (folder / TRIALS).is_file()


def read_summary(folder: store.PathLike) -> Summary:
    if not _holds_results(Path(folder)):
        raise BailscopeError(f"{folder} holds no finished run; rerun the command that began it.")
    if flaw := flaw_in(summary := migrations.summary(store.read_json(Path(folder, SUMMARY)))):
        raise BailscopeError(f"Cannot read {Path(folder, SUMMARY)}: {flaw}.")
    return cast(Summary, summary)


def direction_path(folder: store.PathLike, name: str) -> Path:
    return Path(folder, DIRECTIONS, f"{name}.safetensors")


def layers_path(folder: store.PathLike, name: str) -> Path:
    return Path(folder, LAYERS, f"{name}.safetensors")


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
    claimed = (name for name in _written(folder) if ".." not in name and not Path(name).anchor)
    names = dict.fromkeys([*_ALWAYS_OURS[:-1], *claimed, PLAN])
    numbered = (folder / "earlier" / str(number) for number in count(1))
    target = next(path for path in numbered if not path.exists())
    for name in (name for name in names if (folder / name).exists()):
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).rename(target / name)
    for name in DIRECTIONS, LAYERS:
        with suppress(OSError):  # It goes only if nothing of the user's is left in it.
            (folder / name).rmdir()
