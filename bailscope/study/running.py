"""Run a study into a folder, or pick it up from there."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from bailscope import report, runs, store
from bailscope.data.items import Item, read_items
from bailscope.errors import BailscopeError
from bailscope.evals.wording import Wording, read_wording
from bailscope.models.source import Source
from bailscope.report.tables import effects_table
from bailscope.study import materials
from bailscope.study.presets import PRESETS, Preset

if TYPE_CHECKING:
    from bailscope.directions import Direction
    from bailscope.models.model import Model

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass(frozen=True)
class Study:
    """A finished study, read from its folder. Printing it gives the summary table."""

    folder: store.PathLike

    @cached_property
    def summary(self) -> dict[str, Any]:
        return runs.read_summary(self.folder)

    @property
    def effects(self) -> pd.DataFrame:
        return pd.DataFrame(self.summary["effects"])

    @property
    def trials(self) -> pd.DataFrame:
        return store.read_table(Path(self.folder, runs.TRIALS))

    @property
    def directions(self) -> dict[str, Direction]:
        from bailscope.directions import load

        names = (direction["name"] for direction in self.summary["directions"])
        return {name: load(_direction_path(self.folder, name)) for name in names}

    def __str__(self) -> str:
        table = effects_table(self.summary["effects"]).to_string(index=False)
        notes = "\n".join(f"- {note}" for note in self.summary["notes"])
        return f"{table}\n\n{notes}\n\nReport: {Path(self.folder, runs.REPORT)}"


def run(
    model: store.PathLike | Model = DEFAULT_MODEL,
    *,
    preset: str | Preset = "quick",
    items: store.PathLike | Sequence[Item] | None = None,
    out: store.PathLike | None = None,
    wording: store.PathLike | Wording | None = None,
    seed: int = 0,
    device: str | None = None,
    dtype: str | None = None,
    progress: bool = True,
) -> Study:
    """Run the study, resuming whatever `out` already holds of it."""
    if isinstance(preset, str):
        if preset not in PRESETS:
            raise BailscopeError(f"No preset {preset!r}: use {', '.join(PRESETS)}.")
        preset = PRESETS[preset]
    items_name = ""
    if isinstance(items, str | os.PathLike):
        items_name = Path(items).stem
        items = read_items(items)
    elif items is not None and not items:
        raise BailscopeError("The list of items is empty.")
    if not isinstance(wording, Wording):
        wording = read_wording(wording or preset.wording)
    chosen = materials.choose(items, preset, seed)
    source = Source(model, device, dtype)
    plan = {
        "model": source.describe(),
        "preset": asdict(preset),
        "seed": seed,
        "wording": asdict(wording),
        "items": chosen.describe(),
        "versions": runs.versions(),
    }
    folder = out or runs.default_folder(source.name, preset.name, items_name)
    with runs.opened(folder, plan) as current:
        if not current.finished:
            # Imported here so that a finished study never waits for torch.
            from bailscope.study.gauges import Behaviours
            from bailscope.study.procedure import Procedure

            loaded = source.load().resumable(current.folder / runs.CACHE)
            loaded.count_tokens(
                [item.messages for item in items or ()]
            )  # Sampled or not, all must fit.
            procedure = Procedure(loaded, Behaviours.of(preset, wording), chosen, preset, seed)
            tokens = procedure.announce_cost()
            current.begin()
            outcome = procedure.carry_out(tokens, progress)
            for name, direction in outcome.directions.items():
                direction.save(_direction_path(folder, name))
            current.finish(outcome.trials, {"model": repr(loaded), **outcome.summary})
        report.write(folder)
    return Study(folder)


def _direction_path(folder: store.PathLike, name: str) -> Path:
    return Path(folder, runs.DIRECTIONS, f"{name}.safetensors")
