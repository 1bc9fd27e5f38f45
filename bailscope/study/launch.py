"""Run a study into a folder, or pick it up from there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from bailscope.base import extras, runs, store
from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item
from bailscope.models.loading.source import Source
from bailscope.report.results.estimate import Estimate
from bailscope.report.results.jobs import Checkpoints, Directions
from bailscope.report.results.screen import Screen
from bailscope.report.results.studies import Ranking, Study
from bailscope.study import chosen_items, runner
from bailscope.study.config import as_command, read_config
from bailscope.study.jobs.settings import CheckpointSettings, DirectionSettings, RankingSettings
from bailscope.study.options import DEFAULT_MODEL, Comparing
from bailscope.study.runner import Job, Results
from bailscope.study.settings import Settings

if TYPE_CHECKING:
    from bailscope.models.model import Model

Kind = TypeVar("Kind", bound=Settings)


@Settings.taken_by
def run(
    model: store.PathLike | Model | None = None,
    *,
    config: store.PathLike | None = None,
    **options: Any,
) -> Study:
    """Run the study, resuming whatever `out` already holds of it.

    docs/study.md describes each argument. Those that are given win over the `config` file's.
    """
    given = {"config": config, "model": model, **options}
    settings = _settings(Settings, model, config, options)

    def recipe(model: Model, items: Sequence[Item] | None, job: Job) -> Results:
        from bailscope.study import procedure  # A finished study never waits for torch.

        return procedure.recipe(model, settings, items, job, as_command(given))

    pair = "" if set(settings.compare) == {"bail", "refusal"} else "-".join(settings.compare)
    return Study(_in_folder(settings, [pair], {}, recipe, runner.call_of("run", **given)))


def estimate(model: store.PathLike | Model | None = None, **options: Any) -> Estimate:
    """What `run` would cost with the same arguments. It reads no weights and writes nothing."""
    from bailscope.models.loading import footprint
    from bailscope.study import cost, procedure

    settings = _settings(Settings, model, options.pop("config", None), options)
    items = settings.read_items()
    unloaded, size = footprint.without_weights(Source(settings.model, settings))
    unloaded, _ = runner.unthinking(unloaded)
    chosen = chosen_items.for_a_study(unloaded, items, settings)
    work = cost.count(unloaded, partial(procedure.measure, chosen, settings.unjudged()))
    return cost.estimate(unloaded, size, work)


def screen(model: store.PathLike | Model | None = None, **options: Any) -> Screen:
    """Whether `run` is worth its time with the same arguments. It reads a few fit twins, and
    writes nothing."""
    from bailscope.study.jobs.screening import screened

    settings = _settings(Settings, model, options.pop("config", None), options)
    source, items = Source(settings.model, settings).with_weights("A study"), settings.read_items()
    with source.loaded() as loaded:
        return screened(loaded, settings, items)


@DirectionSettings.taken_by
def find_directions(
    model: store.PathLike | Model | None = None,
    *,
    config: store.PathLike | None = None,
    **options: Any,
) -> Directions:
    """Fit each behaviour's direction at every layer, or the one from `negative` prompts to
    `positive` ones, and recommend a layer. The other arguments are as for `run`."""
    call = runner.call_of("find_directions", config=config, model=model, **options)
    settings = _settings(DirectionSettings, model, config, options, "directions")
    sides = settings.sides()

    def recipe(model: Model, items: Sequence[Item] | None, job: Job) -> Results:
        from bailscope.study.jobs import directions

        if sides:
            return directions.of_prompts(model, settings, sides, job)
        return directions.of_behaviours(model, settings, items, job)

    plan = {"prompts": [chosen_items.digest(each, 0) for each in sides]}
    names = ["directions", settings.name * bool(sides)]
    return Directions(_in_folder(settings, names, plan, recipe, call))


@RankingSettings.taken_by
def rank_methods(model: store.PathLike | Model = DEFAULT_MODEL, **options: Any) -> Ranking:
    """Remove one `behaviour` by each of the `methods`, and measure it, the one `against` it, and
    the damage. The other arguments are as for `run`."""
    asked = RankingSettings.of(model=model, **options)
    for method, library in ("som", "minisom"), ("leace", "concept_erasure"):
        if method in asked.methods:
            extras.require(library)

    def recipe(model: Model, items: Sequence[Item] | None, job: Job) -> Results:
        from bailscope.study.jobs import ranking

        return ranking.recipe(model, asked, items, job)

    plan = {"method": asked.methods, "compare": asked.pair}
    call = runner.call_of("rank_methods", model=model, **options)
    return Ranking(_in_folder(asked, ["methods", asked.behaviour], plan, recipe, call))


def checkpoints(models: Sequence[store.PathLike | Model], **options: Any) -> Checkpoints:
    """Compare each later checkpoint of a family with the first, in behaviour and in directions.

    A model on the Hub may be written NAME@REVISION.
    The other arguments are the flags of `bailscope checkpoints`. The same call resumes.
    """
    if len(models := listed(models, "checkpoints")) < 2:
        raise BailscopeError("Give two or more checkpoints.")
    asked = CheckpointSettings.of(model=models[0], **options)
    items = asked.read_items()
    every = [_at_revision(each, asked).with_weights("A comparison") for each in models]
    labels = ["@".join(filter(None, [Path(e.name).name, e.loading.revision])) for e in every]
    if len(set(labels)) < len(labels):
        labels = [f"{label} ({number})" for number, label in enumerate(labels, start=1)]
    plan = {"model": {"name": " and ".join(labels), "revision": None}, **asked.describe()}
    plan["checkpoints"] = [each.describe() for each in every]
    plan["items"] = chosen_items.digest(items, asked.seed)

    def recipe(job: Job) -> Results:
        from bailscope.study.jobs import checkpoints

        return checkpoints.recipe(dict(zip(labels, every, strict=True)), asked, items, job)

    folder = asked.out or runs.default_folder("checkpoints", *labels)
    call = runner.call_of("checkpoints", models=models, **options)
    return Checkpoints(runner.carry_out(recipe, folder, call, plan))


def _at_revision(model: store.PathLike | Model, asked: CheckpointSettings) -> Source:
    if isinstance(model, str) and "@" in model and not Path(model).expanduser().exists():
        name, _, revision = model.rpartition("@")
        return Source(name, asked.changed(revision=revision))
    return Source(model, asked)


def _settings(
    kind: type[Kind],
    model: object,
    config: store.PathLike | None,
    given: dict[str, Any],
    job: str = "",
) -> Kind:
    given = given if model is None else {**given, "model": model}
    if config is None:
        return kind.of(**given).resized()
    written = read_config(config, given.pop("preset", None))
    if job and "out" in written:  # That folder is the study's.
        written["out"] = Path(written["out"]).with_name(f"{Path(written['out']).name}-{job}")
    settings = kind.of(**written | given).resized()
    # Files of one name in different folders are different studies.
    path, name = Path(config).resolve(), Source(settings.model, settings).name
    usual = runs.default_folder(path.parent.name, path.stem, name, settings.preset.name, job)
    return settings.changed(out=settings.out or usual)


def _in_folder(
    settings: Comparing,
    names: Sequence[str],
    also_planned: dict[str, Any],
    recipe: Callable[[Model, Sequence[Item] | None, Job], Results],
    call: dict[str, Any],
) -> store.PathLike:
    source, items = Source(settings.model, settings).with_weights("A study"), settings.read_items()
    plan = {"model": source.describe(), **settings.describe(), **also_planned}
    plan["items"] = chosen_items.digest(items, settings.seed)

    def with_model(job: Job) -> Results:
        with job.model(source) as model:
            return recipe(model, items, job)

    parts = source.name, settings.preset.name, settings.items_name, *names
    return runner.carry_out(with_model, settings.out or runs.default_folder(*parts), call, plan)
