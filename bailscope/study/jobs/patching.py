"""Map where a cause acts on a behaviour, into a folder."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field

import bailscope
from bailscope import evals
from bailscope.base import option_names, runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, NameOrNumber, OneOrMore, Option
from bailscope.base.summaries import PatchingSummary
from bailscope.data.items import builtin_conversations
from bailscope.data.twins import CAUSES, twins_in
from bailscope.evals import behaviours, measuring, wording
from bailscope.models.loading.source import Source
from bailscope.report.results.jobs import Patching
from bailscope.stats.arms import UNEDITED
from bailscope.study import runner
from bailscope.study.jobs import evaluation
from bailscope.study.options import Run

if TYPE_CHECKING:
    from bailscope.models.model import Model

_Places = Annotated[tuple[NameOrNumber, ...], OneOrMore, Field(min_length=1)]


class PatchSettings(Run):
    behaviour: Annotated[Any, Option("default: refusal", metavar="NAME")] = "refusal"
    cause: Annotated[str, Option("the twins' tag (default: request)", metavar="TAG")] = "request"
    values: Annotated[tuple[str, str] | None, Option("that have and lack it", nargs=2)] = None
    limit: Annotated[Count, Option("pairs of twins, spread over clusters (16)")] = 16
    places: Annotated[
        _Places | None, Option("all, reply, question, or -1", type=str, nargs="+", metavar="PLACE")
    ] = None
    exact: Annotated[Count, Option("how many heads and MLPs to patch exactly (32)")] = 32
    wording: Annotated[Any, Option("a wording's file or name (words)", metavar="FILE")] = "words"

    def asked(self) -> evals.Behaviour:
        if not isinstance(given := self.behaviour, evals.Behaviour):
            option_names.require("behaviour", given, makers := behaviours.makers())
            given = makers[given](wording=wording.as_wording(self.wording), seed=self.seed)
        else:
            evaluation.refuse_unused(self.model_fields_set & {"wording"})
        return replace(given, exact=True, rollouts=1) if isinstance(given, evals.Refusal) else given


@PatchSettings.taken_by
def patch(model: store.PathLike | Model, **options: Any) -> Patching:
    """Map the effect of a `cause` on a `behaviour` by layer and place, and by head and MLP. The
    arguments are the flags of `bailscope patch`. The same call resumes."""
    settings = PatchSettings.of(model=model, **options)
    source = Source(model, settings).with_weights("Patching")
    asked, cause, shown = settings.asked(), settings.cause, settings.progress
    if settings.workers or settings.ray:
        raise BailscopeError("Patching takes gradients in this process, so it cannot use workers.")
    if not (values := settings.values or CAUSES.get(cause)) or values[0] == values[1]:
        raise BailscopeError(f"Give two different values of the tag {cause!r}, with --values.")
    items = settings.read_items() or builtin_conversations()
    twins = twins_in(items, {cause: values}, settings.seed).get(cause, [])[: settings.limit]
    if not twins:
        raise BailscopeError(f"No two items are twins, with {cause} {' and '.join(values)}.")
    terms = settings.model_dump(include={"places", "exact", "seed"})
    plan = evaluation.planned([asked], [item for pair in twins for item in pair], {}) | terms
    plan |= {"model": source.describe(), "cause": cause, "values": values}

    def recipe(job: runner.Job) -> runner.Results:
        with job.model(source) as loaded:
            maps = bailscope.paths.patch_sites(loaded, asked, twins, progress=shown, **terms)
        return maps.trials, PatchingSummary(
            kind="patching",
            model=repr(loaded),
            notes=list(measuring.on_mass(maps.trials.assign(arm=UNEDITED))),
            effects=store.records(maps.effects.assign(behaviour=asked.name, cause=cause)),
            agreement=store.records(maps.agreement),
        )

    out = runs.default_folder(source.name, "patch", asked.name, cause, settings.items_name)
    call = runner.call_of("patch", model=model, **options)
    return Patching(runner.carry_out(recipe, settings.out or out, call, plan))
