"""The study itself: fit on some twins, write the plan, then interchange and edit on others."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, replace

import pandas as pd

from bailscope import directions, evals
from bailscope.base import runs, store
from bailscope.base.summaries import StudySummary
from bailscope.comparison.paths import fitting, tracing
from bailscope.comparison.paths.swapping import QUICK_TWINS
from bailscope.comparison.rule import roles
from bailscope.comparison.shares import Effects
from bailscope.data.items import Item
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.report import tables
from bailscope.study import chosen_items, cost, describing, editing, notes, precision
from bailscope.study.runner import Job, Results
from bailscope.study.settings import Settings

_log = logging.getLogger(__name__)

_WORTH_A_FIRST_LOOK = 300


def recipe(
    model: Model,
    settings: Settings,
    items: Sequence[Item] | None,
    job: Job,
    command: dict[str, list[str]],
) -> Results:
    preset, pair, run = settings.preset, settings.compare, job.run
    chosen = chosen_items.for_a_study(model, items, settings)
    _log.info(f"{model}")
    evals.EncoderJudge()([], [])  # If it cannot be downloaded, that is known before the work.
    run.begin(command=command, splits=chosen.ids())
    model, on_precision = precision.fastest(model, settings, chosen)
    work = cost.work(model, settings, chosen)
    seconds = cost.seconds(model, work)
    _log.info(f"Estimated {cost.spoken(seconds)} for {work.tokens:,} tokens, less what is cached.")

    with progress.token_bar(model, work.tokens, settings.progress) as bar:
        bar.set_description("Fitting")
        fit = fitting.fit(settings.questions(model), pair, chosen.fit, preset.guard, settings.seed)
        single = editing.at_one_layer(fit)
        arms = editing.arms(fit, single, preset.random_controls)
        design = tracing.design_for(fit, preset.side_twins, preset.depth_bands, preset.ranks)
        tested = {cause: design.tested(cause, own) for cause, own in chosen.test.items()}
        chosen = replace(chosen, fit={cause: fit.twins[cause] for cause in tested}, test=tested)
        labels = {name: arm.edit.label for name, arm in arms.items()}
        run.begin(command=command, splits=chosen.ids(), arms=labels)

        parts, has_looked = list[pd.DataFrame](), seconds < _WORTH_A_FIRST_LOOK
        terms = chosen.test, preset.reply_tokens, bar.set_description
        for part in tracing.measured(fit, design, *terms):
            parts.append(part)
            has_looked = has_looked or _first_look(pd.concat(parts), pair)
        traced = tracing.concluded(fit, parts, settings.margin)

        bar.set_description("Ablating and adding")
        trials, effects, unasked = editing.measured(model, settings, chosen, fit, arms, traced)

    for name, direction in single.items():
        direction.save(run.claim(runs.direction_path("", name)))
        directions.save_layers(traced.directions[name], run.claim(runs.layers_path("", name)))
    store.write_table(run.folder / runs.PATHS, traced.scores)
    found = {name: store.records(table) for name, table in traced.tables.items()}
    remarks = [
        *notes.on_questions(
            fit, traced.scores, len(design.replying(chosen.test[design.causes[0]]))
        ),
        *notes.on_trials(trials, preset.guard),
        *notes.on_effects(effects, preset.guard),
        *on_precision,
        *chosen.notes,
        *unasked,
    ]
    return trials, StudySummary(
        kind="study",
        method="interchange",
        model=repr(model),
        model_name=model.name,
        n_layers=model.n_layers,
        verdict=traced.verdict.name,
        evidence=asdict(traced.verdict),
        notes=remarks,
        effects=store.records(effects),
        directions=[
            {"name": name, "layer": each.layer, "scale": each.scale, **each.provenance}
            for name, each in single.items()
        ],
        probes=store.records(describing.probes(fit)),
        cosines=store.records(describing.cosines(fit, pair)),
        **found,  # type: ignore[typeddict-item]
    )


def _first_look(scores: pd.DataFrame, pair: Sequence[str]) -> bool:
    if (count := scores["twins"].nunique()) >= QUICK_TWINS:
        source, target = roles(pair)
        row = Effects(scores).record(target, scores["cause"].iloc[0], source)
        response, share = (
            tables.with_interval(row, e, ".2f") for e in (tables.RESPONSE, tables.SHARE)
        )
        _log.info(
            f"A first look, from only {count} pairs: {row['cause']} changes {target} by "
            f"{response}; share through {tables.way(source)} {share}."
        )
    return bool(count >= QUICK_TWINS)
