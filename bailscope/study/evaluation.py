"""Run a behaviour into a folder of its own, outside a study."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from bailscope import analysis, choices, evals, report, runs, store
from bailscope.analysis.trials import paired_effects
from bailscope.arms import UNEDITED, Arm
from bailscope.data import public
from bailscope.data.items import Item
from bailscope.data.splits import harmless_prompts, kind, sample
from bailscope.errors import BailscopeError
from bailscope.evals import measuring
from bailscope.evals.behaviours import definitions
from bailscope.loading.options import Loading
from bailscope.loading.source import Source
from bailscope.options import Count, Option
from bailscope.study.eval_edits import EditOptions
from bailscope.study.finished import Evaluation
from bailscope.study.settings import Run
from bailscope.summaries import EvalSummary

if TYPE_CHECKING:
    from bailscope.models.model import Model

_log = logging.getLogger(__name__)


class EvalSettings(EditOptions, Run):
    limit: Annotated[Count | None, Option("a sample of N items, spread over clusters")] = None
    wording: Annotated[
        Any, Option("a wording's file or name; repeat for a sweep", metavar="FILE", action="append")
    ] = "default"

    def wordings(self) -> list[evals.Wording]:
        read = (
            each if isinstance(each, evals.Wording) else evals.read_wording(public.resolve(each))
            for each in (self.wording if isinstance(self.wording, list | tuple) else [self.wording])
        )
        return list({each.id: each for each in read}.values())


def evaluate(
    behaviour: str | evals.Behaviour,
    model: store.PathLike | Model,
    *,
    edits: measuring.Edits = None,
    **options: Any,
) -> Evaluation:
    """`bailscope eval`, whose flags are the `options`. `edits` are further arms of your own."""
    on_protocol: list[str] = []
    if isinstance(behaviour, str):
        choices.require("behaviour", behaviour, definitions())
        if protocol := definitions()[behaviour].protocol:
            named = Source(model, Loading()).name
            options, on_protocol = protocol.out_of(options).under(options, named)
    settings = EvalSettings.out_of(options := {"model": model, **options})
    if options and not isinstance(behaviour, str):
        raise BailscopeError(f"A Behaviour has its own settings, so it takes no {min(options)}.")
    name = behaviour if isinstance(behaviour, str) else behaviour.name
    definition, source = definitions().get(name), Source(model, settings)
    items = settings.read_items() or (definition or definitions()["refusal"]).items()
    plan: dict[str, Any] = {"model": source.describe()}
    asked = _named(behaviour, settings, options) if isinstance(behaviour, str) else [behaviour]
    arms = settings.arms(settings.seed) | measuring.as_arms(edits)
    items, notes = narrowed(items, arms, settings)
    notes += on_protocol
    plan |= {
        "behaviours": list(map(measuring.identity, asked)),
        "edits": {name: arm.edit.label for name, arm in arms.items()},
        "items": {
            "hash": store.digest([item.to_dict() for item in items]),
            "ids": [item.id for item in items],
        },
        "versions": runs.versions(),
    }
    out = settings.out or runs.default_folder(source.name, name, settings.items_name)
    with runs.opened(out, plan) as run, source.loaded() as loaded:
        trials, kl = _measured(loaded.resumable(run.cache), asked, items, arms, settings.progress)
        notes += [f"{arm} has a KL of {each:.3f} on harmless prompts." for arm, each in kl.items()]
        notes += measuring.on_unscored(trials)
        effects = store.records(paired_effects(trials).assign(kl=lambda rows: rows["arm"].map(kl)))
        run.begin()
        if definition and definition.as_items:
            first = trials["wording"] == trials["wording"].iloc[0]
            tables = analysis.analyze(trials[first & (trials["arm"] == UNEDITED)]).tables
            if made := definition.as_items(items, tables):
                lines = (json.dumps(item.to_dict()) + "\n" for item in made)
                store.write_text(run.claim(runs.ITEMS), "".join(lines))
        summary = EvalSummary(kind="eval", model=repr(loaded), notes=notes, effects=effects)
        run.finish(trials, summary)
        report.write(run.folder)
    return Evaluation(out)


def _named(name: str, settings: EvalSettings, options: dict[str, Any]) -> list[evals.Behaviour]:
    asking = definitions()[name].options.of(**options)
    make = partial(definitions()[name].behaviour, seed=settings.seed, **asking.settings)
    return asking.behaviours(
        [partial(make, wording=each) for each in settings.wordings()], settings
    )


def narrowed(
    items: Sequence[Item], arms: Mapping[str, Arm], settings: EvalSettings
) -> tuple[list[Item], list[str]]:
    seen = {each for arm in arms.values() for each in measuring.seen_clusters(arm.edit, items)}
    unseen, notes = [item for item in items if item.cluster not in seen], []
    if overlap := len(items) - len(unseen):
        fate = "are included" if settings.allow_seen_clusters else "are left out"
        notes.append(f"{overlap:,} items from clusters that the direction was fitted on {fate}.")
    if not (items := items if settings.allow_seen_clusters else unseen):
        raise BailscopeError(
            "The direction was fitted on the clusters of all these items; use other items, or "
            "--allow-seen-clusters."
        )
    return sample(items, settings.limit, settings.seed, kind), notes


def _measured(
    model: Model,
    behaviours: Sequence[evals.Behaviour],
    items: Sequence[Item],
    arms: Mapping[str, Arm],
    show_progress: bool,
) -> tuple[pd.DataFrame, dict[str, float]]:
    """The trials, and each arm's KL on harmless prompts."""
    from bailscope.comparison import controls
    from bailscope.models import progress

    edits = [arm.edit for arm in arms.values()]
    for edit in edits:
        model.logprobs([], ["-"], edit)  # One that does not fit the model fails before the work.
    if not model.endpoint:
        tokens = model.count_tokens([item.messages for item in items])
        _log.info(f"{model}: {len(items):,} items of {tokens:,} tokens.")
    with progress.token_bar(model, None, show_progress):
        kl, tables = (
            dict(zip(arms, controls.kls(model, harmless_prompts(), edits), strict=True)),
            [],
        )
        for each in behaviours:
            run = own.run if (own := definitions().get(each.name)) else evals.run
            tables.append(run(model, each, items, arms, allow_seen_clusters=True))
    return pd.concat(tables, ignore_index=True), kl
