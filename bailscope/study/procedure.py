"""The study itself: fit on some twins, write the plan, then interchange and edit on others."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import NamedTuple

import pandas as pd

from bailscope import directions, evals
from bailscope.base import runs, store
from bailscope.base.summaries import StudySummary
from bailscope.comparison.paths import fitting, tracing
from bailscope.data.items import Item
from bailscope.models.model import Model
from bailscope.study import chosen_items, describing, editing, notes, precision
from bailscope.study.chosen_items import TwinMaterials
from bailscope.study.runner import UNWATCHED, Job, Results, Watch
from bailscope.study.settings import Settings


class Measured(NamedTuple):
    fit: fitting.Fit
    scores: pd.DataFrame
    pairs_replying: int
    edited: editing.Edited


def recipe(
    model: Model, settings: Settings, items: Sequence[Item] | None, job: Job, command: object
) -> Results:
    chosen = chosen_items.for_a_study(model, items, settings)
    evals.EncoderJudge()([], [])  # If it cannot be downloaded, that is known before the work.
    job.decide(command=command, splits=chosen.ids())
    model, on_precision = precision.fastest(model, settings, chosen)
    found = job.counted(model, settings, partial(measure, chosen))
    return found.edited.trials, _concluded(found, settings, job, [*on_precision, *chosen.notes])


def measure(
    chosen: TwinMaterials, settings: Settings, model: Model, watch: Watch = UNWATCHED
) -> Measured:
    """All that the model does in a study. A dry run does the same with a stand-in."""
    preset, pair = settings.preset, settings.compare
    watch.announce("Fitting")
    fit = fitting.fit(settings.questions(model), pair, chosen.fit, preset.guard, settings.seed)

    arms = editing.arms(fit, preset.random_controls)
    profiles = preset.depth_bands, preset.ranks
    design = tracing.design_for(fit, preset.side_twins, *profiles, preset.edited_twins)
    tested = {cause: design.tested(cause, own) for cause, own in chosen.test.items()}
    chosen = replace(chosen, fit={cause: fit.twins[cause] for cause in tested}, test=tested)
    watch.decide(splits=chosen.ids(), arms={name: arm.edit.label for name, arm in arms.items()})

    parts = tracing.measured(fit, design, tested, preset.reply_tokens, watch.announce)
    scores = pd.concat(notes.with_a_first_look(parts, pair, watch.say), ignore_index=True)

    watch.announce("Ablating and adding")
    edited = editing.measured(settings, chosen, fit, arms, scores)
    return Measured(fit, scores, len(design.replying(tested[design.causes[0]])), edited)


def _concluded(found: Measured, settings: Settings, job: Job, remarks: list[str]) -> StudySummary:
    fit, model, guard = found.fit, found.fit.questions.model, settings.preset.guard
    traced = tracing.concluded(fit, found.scores, settings.margin)
    effects, single = found.edited.effects(), editing.at_one_layer(fit)

    for name, direction in single.items():
        direction.save(job.run.claim(runs.direction_path("", name)))
        directions.save_layers(traced.directions[name], job.run.claim(runs.layers_path("", name)))
    store.write_table(job.run.folder / runs.PATHS, traced.scores)
    tables = {name: store.records(table) for name, table in traced.tables.items()}
    return StudySummary(
        kind="study",
        method="interchange",
        model=repr(model),
        model_name=model.name,
        n_layers=model.n_layers,
        verdict=traced.verdict.name,
        evidence=asdict(traced.verdict),
        notes=[
            *notes.on_questions(fit, traced.scores, found.pairs_replying),
            *notes.on_trials(found.edited.trials, guard),
            *notes.on_effects(effects, guard),
            *remarks,
            *found.edited.unasked,
        ],
        effects=store.records(effects),
        directions=[
            {"name": name, "layer": each.layer, "scale": each.scale, **each.provenance}
            for name, each in single.items()
        ],
        probes=store.records(describing.probes(fit)),
        cosines=store.records(describing.cosines(fit, settings.compare)),
        **tables,  # type: ignore[typeddict-item]
    )
