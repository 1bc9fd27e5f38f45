"""Run a study into a folder, or pick it up from there."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

from bailscope import report, runs, store
from bailscope.data import public
from bailscope.data.items import Item, read_items
from bailscope.errors import BailscopeError
from bailscope.evals.wording import Wording, read_wording
from bailscope.models.source import Loading, Source
from bailscope.study import materials, presets
from bailscope.study.design import Definition, Design
from bailscope.study.finished import Study

if TYPE_CHECKING:
    from bailscope.models.model import Model
    from bailscope.study.dry_run import Estimate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


def run(
    model: store.PathLike | Model = DEFAULT_MODEL,
    *,
    preset: str | presets.Preset = "quick",
    items: store.PathLike | Sequence[Item] | None = None,
    out: store.PathLike | None = None,
    compare: Sequence[str] = ("bail", "refusal"),
    behaviours: Mapping[str, Definition] | None = None,
    wording: store.PathLike | Wording | None = None,
    margin: float = 0.25,
    contrast: Literal["scores", "content"] = "scores",
    reply: Literal["frozen", "own"] = "frozen",
    seed: int = 0,
    progress: bool = True,
    **loading: Unpack[Loading],
) -> Study:
    """Run the study, resuming whatever `out` already holds of it.

    `loading` is for `bailscope.load`, such as `device`, `backend` or `workers`.
    """
    items_name = Path(items).stem if isinstance(items, str | os.PathLike) else ""
    terms = {"margin": margin, "contrast": contrast, "reply": reply, "seed": seed}
    items, design = _read(items), _design(preset, compare, behaviours, wording, **terms)
    source = Source(model, loading)
    everything = materials.choose(items, replace(design, preset=presets.PRESETS["full"]))
    plan = {
        "model": source.describe(),
        **design.describe(),
        "items": everything.digest(),
        "versions": runs.versions(),
    }
    pair_name = "" if set(compare) == {"bail", "refusal"} else "-".join(compare)
    folder = out or runs.default_folder(source.name, design.preset.name, items_name, pair_name)
    with runs.opened(folder, plan) as current:
        if not current.finished:
            # Imported here so that a finished study never waits for torch.
            from bailscope.study.procedure import carry_out

            with source.loaded() as loaded:
                carry_out(loaded.resumable(current.cache), design, items, current, progress)
        report.write(folder)
    return Study(folder)


def estimate(model: store.PathLike | Model = DEFAULT_MODEL, **options: Any) -> Estimate:
    """What `run` would cost with the same arguments. It reads no weights and writes nothing."""
    from bailscope.study.dry_run import dry_run

    call = inspect.signature(run).bind(model, **options)
    call.apply_defaults()
    given = call.arguments
    terms = "preset", "compare", "behaviours", "wording", "margin", "contrast", "reply", "seed"
    design = _design(**{name: given[name] for name in terms})
    return dry_run(Source(model, given["loading"]), design, _read(given["items"]))


def _read(items: store.PathLike | Sequence[Item] | None) -> Sequence[Item] | None:
    if isinstance(items, str | os.PathLike):
        return read_items(public.resolve(items))
    if items is not None and not items:
        raise BailscopeError("The list of items is empty.")
    return items


def _design(
    preset: str | presets.Preset,
    compare: Sequence[str],
    behaviours: Mapping[str, Definition] | None,
    wording: store.PathLike | Wording | None,
    **terms: Any,
) -> Design:
    preset = presets.named(preset)
    if not isinstance(wording, Wording):
        wording = read_wording(public.resolve(wording) if wording else preset.wording)
    return Design(
        pair=tuple(compare), defined=behaviours or {}, preset=preset, wording=wording, **terms
    )
