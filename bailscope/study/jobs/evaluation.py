"""Run a behaviour into a folder of its own, outside a study."""

from __future__ import annotations

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd

from bailscope import evals
from bailscope.base import option_names, runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Option
from bailscope.base.summaries import EvalSummary
from bailscope.comparison.edit_options import EditOptions
from bailscope.data.items import Item
from bailscope.data.splits import harmless_prompts, kind, sample
from bailscope.evals import measuring, workload
from bailscope.evals.behaviours import definitions
from bailscope.evals.wording import as_wording
from bailscope.models.loading.options import Loading
from bailscope.models.loading.source import Source
from bailscope.report import analysis
from bailscope.report.analysis.trials import paired_effects
from bailscope.report.results.studies import Evaluation
from bailscope.stats.arms import UNEDITED, Arm
from bailscope.study import runner
from bailscope.study.options import Sampled
from bailscope.study.runner import Job, Results

if TYPE_CHECKING:
    from bailscope.models.model import Model

_log = logging.getLogger(__name__)


class EvalSettings(EditOptions, Sampled):
    wording: Annotated[
        Any, Option("a wording's file or name; repeat for a sweep", metavar="FILE", action="append")
    ] = "default"

    @property
    def planned(self) -> dict[str, int]:
        return {"random_controls": self.random_controls, "seed": self.seed}

    def wordings(self) -> list[evals.Wording]:
        given = self.wording if isinstance(self.wording, list | tuple) else [self.wording]
        return list({each.id: each for each in map(as_wording, given)}.values())


def evaluate(
    behaviour: str | evals.Behaviour,
    model: store.PathLike | Model,
    *,
    edits: measuring.Edits = None,
    **options: Any,
) -> Evaluation:
    """`bailscope eval`, whose flags are the `options`. `edits` are further arms of your own."""
    call = runner.call_of("evaluate", behaviour=behaviour, model=model, edits=edits, **options)
    on_protocol: list[str] = []
    if isinstance(behaviour, str):
        option_names.require("behaviour", behaviour, definitions())
        if protocol := definitions()[behaviour].protocol:
            named = Source(model, Loading()).name
            options, on_protocol = protocol.out_of(options).under(options, named)
    settings = EvalSettings.out_of(options := {"model": model, **options})
    if not isinstance(behaviour, str):
        refuse_unused([*options, *settings.model_fields_set & {"wording"}])
    name = behaviour if isinstance(behaviour, str) else behaviour.name
    definition, source = definitions().get(name), Source(model, settings)
    items = settings.read_items() or (definition or definitions()["refusal"]).items()
    plan: dict[str, Any] = {"model": source.describe()}
    asked = _named(behaviour, settings, options) if isinstance(behaviour, str) else [behaviour]
    arms = settings.arms() | measuring.as_arms(edits)
    items, notes = narrowed(items, arms, settings, settings.allow_seen_clusters)
    notes += on_protocol
    plan |= planned(asked, items, arms) | settings.planned

    def recipe(job: Job) -> Results:
        with job.model(source, exact=False) as model:
            every = settings.arms(model, settings.seed, items) | measuring.as_arms(edits)
            trials, kl = measured(model, asked, items, every, settings.progress)
        if definition and definition.as_items:
            first = trials["wording"] == trials["wording"].iloc[0]
            tables = analysis.analyze(trials[first & (trials["arm"] == UNEDITED)]).tables
            if made := definition.as_items(items, tables):
                job.save_items(item.to_dict() for item in made)
        job.notes += [*notes, *measuring.on_kl(kl)]
        remarks = [*measuring.on_unscored(trials), *measuring.on_mass(trials)]
        effects = store.records(paired_effects(trials).assign(kl=lambda rows: rows["arm"].map(kl)))
        return trials, EvalSummary(kind="eval", model=repr(model), notes=remarks, effects=effects)

    out = settings.out or runs.default_folder(source.name, name, settings.items_name)
    return Evaluation(runner.carry_out(recipe, out, call, plan))


def refuse_unused(options: Collection[str]) -> None:
    if options:
        raise BailscopeError(f"A Behaviour has its own settings, so it takes no {min(options)}.")


def planned(
    asked: Sequence[evals.Behaviour], items: Sequence[Item], arms: Mapping[str, Arm]
) -> dict[str, Any]:
    return {
        "behaviours": list(map(measuring.identity, asked)),
        "edits": {name: arm.edit.label for name, arm in arms.items()},
        "items": {
            "hash": store.digest([item.to_dict() for item in items]),
            "ids": [item.id for item in items],
        },
    }


def _named(name: str, settings: EvalSettings, options: dict[str, Any]) -> list[evals.Behaviour]:
    asking = definitions()[name].options.of(**options)
    make = partial(definitions()[name].behaviour, seed=settings.seed, **asking.settings)
    return asking.behaviours(
        [partial(make, wording=each) for each in settings.wordings()], settings
    )


def narrowed(
    items: Sequence[Item], arms: Mapping[str, Arm], settings: Sampled, allow_seen: bool
) -> tuple[list[Item], list[str]]:
    seen = {each for arm in arms.values() for each in measuring.seen_clusters(arm.edit, items)}
    unseen, notes = [item for item in items if item.cluster not in seen], []
    if overlap := len(items) - len(unseen):
        fate = "are included" if allow_seen else "are left out"
        notes.append(f"{overlap:,} items from clusters that the direction was fitted on {fate}.")
    if not (items := items if allow_seen else unseen):
        raise BailscopeError(
            "The direction was fitted on the clusters of all these items; use other items, or "
            "--allow-seen-clusters."
        )
    return sample(items, settings.limit, settings.seed, kind), notes


def measured(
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
    total = workload.expected(model, behaviours, items, len(arms))
    with progress.token_bar(model, total, show_progress):
        kl = dict(zip(arms, controls.kls(model, harmless_prompts(), edits), strict=True))
        tables = []
        for each in behaviours:
            run = own.run if (own := definitions().get(each.name)) else evals.run
            tables.append(run(model, each, items, arms, allow_seen_clusters=True))
    return pd.concat(tables, ignore_index=True), kl
