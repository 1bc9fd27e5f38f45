"""Run a study into a folder, or pick it up from there."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from bailscope import choices, report, runs, store
from bailscope.data import public
from bailscope.data.items import Item, read_items
from bailscope.errors import BailscopeError
from bailscope.evals.wording import Wording, read_wording
from bailscope.loading.options import Loading
from bailscope.loading.source import Source
from bailscope.study import materials, presets
from bailscope.study.design import Definition, Design
from bailscope.study.finished import Ranking, Study

if TYPE_CHECKING:
    from bailscope.directions.methods import Method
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
    method: str | Method = "mean",
    selection: str = "ablation",
    reply: Literal["frozen", "own"] = "frozen",
    seed: int = 0,
    progress: bool = True,
    **loading: Any,
) -> Study:
    """Run the study, resuming whatever `out` already holds of it.

    `loading` is for `bailscope.load`, such as `device`, `backend` or `workers`.
    """
    terms = {"margin": margin, "contrast": contrast, "reply": reply, "seed": seed}
    design = _design(
        preset, compare, behaviours, wording, method=method, selection=selection, **terms
    )
    source, read = Source(model, Loading.of(**loading)), _read(items)
    pair_name = "" if set(compare) == {"bail", "refusal"} else "-".join(compare)
    unusual = [each for each in (method, selection) if each not in ("mean", "ablation")]
    named = [each if isinstance(each, str) else "own-method" for each in unusual]
    folder = out or _folder(source, design, items, pair_name, *named)
    with runs.opened(folder, _plan(source, design, read)) as current:
        if not current.finished:
            # Imported here so that a finished study never waits for torch.
            from bailscope.study.procedure import carry_out

            with source.loaded() as loaded:
                carry_out(loaded.resumable(current.cache), design, read, current, progress)
        if not (current.folder / runs.REPORT).exists():
            report.write(folder)
    return Study(folder)


def estimate(model: store.PathLike | Model = DEFAULT_MODEL, **options: Any) -> Estimate:
    """What `run` would cost with the same arguments. It reads no weights and writes nothing."""
    from bailscope.study.dry_run import dry_run

    call = inspect.signature(run).bind(model, **options)
    call.apply_defaults()
    given = call.arguments
    terms = "preset", "compare", "behaviours", "wording", "margin", "contrast", "reply", "seed"
    design = _design(**{name: given[name] for name in (*terms, "method", "selection")})
    return dry_run(Source(model, Loading.of(**given["loading"])), design, _read(given["items"]))


def rank_methods(
    model: store.PathLike | Model = DEFAULT_MODEL,
    *,
    behaviour: str = "refusal",
    against: str | None = None,
    methods: Sequence[str] = choices.METHODS + choices.LAYER_EDITS,
    preset: str | presets.Preset = "quick",
    items: store.PathLike | Sequence[Item] | None = None,
    out: store.PathLike | None = None,
    wording: store.PathLike | Wording | None = None,
    contrast: Literal["scores", "content"] = "scores",
    selection: str = "ablation",
    seed: int = 0,
    progress: bool = True,
    **loading: Any,
) -> Ranking:
    """Remove one behaviour by each method, and measure it, the one `against` it, and the damage.

    The other arguments are as for `run`.
    """
    methods = list(dict.fromkeys([methods] if isinstance(methods, str) else methods))
    for method in methods or [""]:
        choices.require("method", method, choices.METHODS + choices.LAYER_EDITS)
    pair = behaviour, against or ("refusal" if behaviour != "refusal" else "bail")
    terms = {"margin": 0.25, "contrast": contrast, "reply": "frozen", "seed": seed}
    sizes = replace(presets.named(preset), beside=())
    design = _design(sizes, pair, None, wording, method="mean", selection=selection, **terms)
    source, read = Source(model, Loading.of(**loading)), _read(items)
    folder = out or _folder(source, design, items, "methods", behaviour)
    with runs.opened(folder, _plan(source, design, read) | {"method": methods}) as current:
        if not current.finished:
            from bailscope.study.ranking import carry_out

            with source.loaded() as loaded:
                carry_out(loaded.resumable(current.cache), design, methods, read, current, progress)
        if not (current.folder / runs.REPORT).exists():
            report.write(folder)
    return Ranking(folder)


def _plan(source: Source, design: Design, items: Sequence[Item] | None) -> dict[str, Any]:
    if source.endpoint:
        raise BailscopeError(
            "A study reads and edits activations, so it cannot use a served model."
        )
    everything = materials.choose(items, replace(design, preset=presets.PRESETS["full"]))
    return {
        "model": source.describe(),
        **design.describe(),
        "items": everything.digest(),
        "versions": runs.versions(),
    }


def _folder(source: Source, design: Design, items: object, *names: str) -> Path:
    items_name = Path(items).stem if isinstance(items, str | os.PathLike) else ""
    return runs.default_folder(source.name, design.preset.name, items_name, *names)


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
