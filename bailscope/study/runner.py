"""The one loop of every job: open its folder, resume, count, run its recipe, save, and report."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import pandas as pd

import bailscope
from bailscope import report
from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import Summary
from bailscope.models import progress
from bailscope.models.loading.options import Loading
from bailscope.models.loading.source import Source
from bailscope.report.results.estimate import duration

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.study.settings import Settings

_log = logging.getLogger(__name__)

Done = TypeVar("Done")
Results = tuple[pd.DataFrame, Summary]

_REPEATABLE = (
    *("run", "evaluate", "sweep", "rank_methods", "checkpoints", "disagreements", "scan"),
    *("find_directions", "patch"),
)
# A folder from a colleague can neither run a model's own code nor name a machine to reach.
_NEVER_STORED = {name for name, option in Loading.declared().items() if not option.in_file}


class Watch(NamedTuple):
    """How work under way names its step, says a line, and adds to the plan."""

    announce: Callable[[str], object]
    say: Callable[[str], object]
    decide: Callable[..., object]


UNWATCHED = Watch(lambda step: None, lambda line: None, lambda **decided: None)


@dataclass
class Job:
    """What a recipe works with. Its `notes` go before those of the summary."""

    run: runs.Run
    notes: list[str] = field(default_factory=list)
    _decided: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def model(self, source: Source, exact: bool = True) -> Iterator[Model]:
        """It keeps its work in the run's cache. For `exact` scores, it does not think first."""
        with source.loaded() as loaded:
            model = loaded.resumable(self.run.cache)
            model, notes = unthinking(model) if exact else (model, [])
            self.notes += notes
            yield model

    def counted(
        self, model: Model, settings: Settings, work: Callable[[Settings, Model, Watch], Done]
    ) -> Done:
        """Do the `work`. If progress is shown, a rehearsal first gives its size and time."""
        from bailscope.study import cost  # A finished job never waits for torch.

        tokens, shown = 0, settings.progress
        if shown:
            _log.info(f"{model}")
        # A user's own object might remember the stand-in's answers, and use them in the real run.
        if shown and not settings.has_objects:
            with suppress(BailscopeError):  # If anything is wrong, the work itself will say so.
                size = cost.count(model, lambda other: work(settings.unjudged(), other, UNWATCHED))
                tokens, taken = size.tokens, duration(cost.seconds(model, size))
                _log.info(f"Estimated {taken} for {tokens:,} tokens, less what is cached.")
        with progress.token_bar(model, tokens, shown) as bar:
            return work(settings, model, Watch(bar.set_description, _log.info, self.decide))

    def decide(self, **decided: Any) -> None:
        """Write the plan, with all that has been decided so far."""
        self._decided |= decided
        self.run.begin(**self._decided)

    def settle(self, plan: Mapping[str, Any]) -> None:
        """For a job whose plan is known only once its model is loaded."""
        self.run = replace(self.run, plan={**plan, "versions": runs.versions()})

    def save_items(self, items: Iterable[Mapping[str, Any]]) -> None:
        self.run.begin()
        lines = "".join(json.dumps(each) + "\n" for each in items)
        store.write_text(self.run.claim(runs.ITEMS), lines)


def carry_out(
    recipe: Callable[[Job], Results],
    folder: store.PathLike,
    call: Mapping[str, Any],
    plan: Mapping[str, Any] | None = None,
) -> store.PathLike:
    """A folder that holds the results of this very `plan` is not run again, unless the model is
    served, as it may have changed since."""
    whole = {**plan, "versions": runs.versions()} if plan else {}
    with runs.opened(folder, whole, call) as run:
        is_done = bool(plan) and "endpoint" not in whole["model"] and run.finished
        if not is_done:
            trials, summary = recipe(job := Job(run))
            summary["notes"] = list(dict.fromkeys([*job.notes, *summary["notes"]]))
            job.run.finish(trials, summary)
        if not (is_done and run.has_report):
            report.write(folder)
    return folder


def call_of(function: str, /, **given: Any) -> dict[str, Any]:
    """A call as its plan records it. The arguments that a file cannot hold are only `missing`."""
    arguments, missing = {}, []
    for name, value in given.items():
        if name in ("out", "progress") or value is None or (name in _NEVER_STORED and not value):
            continue
        is_bulk = name in ("items", "logs", "positive", "negative") and not isinstance(
            value, str | os.PathLike
        )
        with suppress(TypeError, ValueError):
            if not (is_bulk or name in _NEVER_STORED):
                arguments[name] = json.loads(json.dumps(value, default=os.fspath, allow_nan=False))
        missing += [name] * (name not in arguments)
    return {"function": function, "arguments": arguments, "missing": missing}


def repeat(folder: store.PathLike, out: store.PathLike | None = None, **changes: Any) -> Any:
    """Run a job again with the arguments that its folder records, there or in `out`.

    `changes` replace some of them, and supply any that a file cannot hold, such as a loaded model
    or an endpoint.
    """
    match store.read_json(Path(folder, runs.PLAN)).get("call"):
        case {"function": str(name), "arguments": dict(given), "missing": list(missing)} if (
            name in _REPEATABLE and not given.keys() & _NEVER_STORED
        ):
            if lacking := [each for each in missing if each not in changes]:
                raise BailscopeError(f"{folder} does not record its {lacking[0]}; give it again.")
        case _:
            raise BailscopeError(f"{folder} does not record the call that made it.")
    function = getattr(bailscope.scanning if name == "scan" else bailscope.study, name)
    return function(**given | changes, out=out or folder)


def unthinking(model: Model) -> tuple[Model, list[str]]:
    """Exact scores need a reply that starts with its answer. A user's own choice stands."""
    if model.thinks_first and model.local.chat.thinking is None:
        with suppress(BailscopeError):  # The template has no switch.
            note = "This model thinks by default, and was studied with thinking off."
            return type(model)(model.local.without_thinking()), [note]
    return model, []
