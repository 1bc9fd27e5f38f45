"""Run a grid of edits, each beside matched random ones, into a folder."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import product
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple, Self

import pandas as pd
from pydantic import Field, model_validator

import bailscope
from bailscope import evals, stats
from bailscope.base import option_names, runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, NameOrNumber, OneOrMore, Option
from bailscope.base.summaries import SweepSummary
from bailscope.comparison.edit_options import Controlled, as_direction
from bailscope.data.items import Item, builtin_conversations
from bailscope.evals import behaviours, measuring, wording
from bailscope.models.loading.source import Source
from bailscope.report.results.jobs import Sweep
from bailscope.stats.arms import Arm, Role
from bailscope.study import runner
from bailscope.study.jobs import evaluation
from bailscope.study.options import Sampled
from bailscope.study.runner import Job, Results

if TYPE_CHECKING:
    from bailscope.directions import Direction
    from bailscope.models.model import Model
    from bailscope.steering import Edit

_MOST_ARMS = 100_000
_SEVERAL: dict[str, Any] = {"nargs": "+", "group": "the grid"}
_AFTER_THE_PROMPT = "reply", "question", "answer"
_NO_KL = (
    "An edit of a reply, question or answer touches no token of the harmless prompts, so it has no "
    "KL. Only its share of valid answers can show damage."
)


class SweepSettings(Controlled, Sampled):
    directions: Annotated[
        tuple[Any, ...],
        OneOrMore,
        Field(min_length=1, description="one or more directions"),
        Option("saved directions", metavar="FILE", required=True, **_SEVERAL),
    ] = ()
    edit: Annotated[
        tuple[str, ...],
        OneOrMore,
        Field(min_length=1),
        Option("default: ablate", among=("ablate", "add"), **_SEVERAL),
    ] = ("ablate",)
    layers: Annotated[
        tuple[int, ...],
        OneOrMore,
        Option("where to edit (default: the direction's own)", **_SEVERAL),
    ] = ()
    positions: Annotated[
        tuple[NameOrNumber, ...],
        OneOrMore,
        Field(min_length=1),
        Option("such as all (default) or prompt_end", type=str, metavar="NAME", **_SEVERAL),
    ] = ("all",)
    strengths: Annotated[
        tuple[Annotated[float, Field(allow_inf_nan=False)], ...],
        OneOrMore,
        Field(min_length=1),
        Option("the fraction to ablate, or the dose to add (default: 1)", **_SEVERAL),
    ] = (1.0,)
    behaviours: Annotated[
        tuple[Any, ...],
        OneOrMore,
        Field(min_length=1),
        Option("default: refusal bail", nargs="+", metavar="NAME"),
    ] = ("refusal", "bail")
    wording: Annotated[Any, Option("a wording's file or name (words)", metavar="FILE")] = "words"
    exact: Annotated[bool, Option("score refusal by its first token, which is far quicker")] = False
    max_new_tokens: Annotated[Count, Option("the longest reply (32)")] = 32

    @model_validator(mode="after")
    def _can_end(self) -> Self:
        grid = self.directions, self.edit, self.layers or [0], self.positions, self.strengths
        if (arms := math.prod(map(len, grid)) * (1 + self.random_controls)) > _MOST_ARMS:
            raise BailscopeError(
                f"This sweep has {arms:,} arms with its controls, and the most is {_MOST_ARMS:,}. "
                "Give fewer layers, positions or strengths."
            )
        return self

    def asked(self) -> Iterator[evals.Behaviour]:
        if all(isinstance(each, evals.Behaviour) for each in self.behaviours):
            evaluation.refuse_unused(self.model_fields_set & {"wording", "exact", "max_new_tokens"})
        words = wording.as_wording(self.wording)
        for each in self.behaviours:
            if not isinstance(each, evals.Behaviour):
                option_names.require("behaviour", each, makers := behaviours.makers())
                own = {"exact": self.exact} if each == "refusal" else {}
                terms = {"wording": words, "seed": self.seed, "max_new_tokens": self.max_new_tokens}
                each = makers[each](**terms, **own)
            yield each


class Cell(NamedTuple):
    direction: str
    edit: str
    layer: int
    position: str | int
    strength: float


@SweepSettings.taken_by
def sweep(model: store.PathLike | Model, directions: Any, **options: Any) -> Sweep:
    """Edit along each of the `directions`, at every one of the `layers`, `positions` and
    `strengths`. The other arguments are the flags of `bailscope sweep`. The same call resumes."""
    settings = SweepSettings.of(model=model, directions=directions, **options)
    source, asked = Source(model, settings).with_weights("A sweep"), list(settings.asked())
    items = settings.read_items() or builtin_conversations()
    described = source.describe()
    fitted = list(map(as_direction, settings.directions))
    guarded = {f"{n}": Arm(bailscope.steering.Ablate(each)) for n, each in enumerate(fitted)}
    items, notes = evaluation.narrowed(items, guarded, settings, settings.allow_seen_clusters)

    def recipe(job: Job) -> Results:
        with job.model(source) as model:
            arms, cells = _arms(model, _grid(model, fitted, settings), items, settings)
            job.settle({"model": described, **evaluation.planned(asked, items, arms)})
            trials, kl = evaluation.measured(model, asked, items, arms, settings.progress)
        effects = cells.merge(stats.effects(trials)).assign(kl=lambda rows: rows["arm"].map(kl))
        effects["kl"] = effects["kl"].mask(effects["position"].isin(_AFTER_THE_PROMPT))
        places = cells.set_index("arm")[["layer", "position"]].add_prefix("arm_")
        remarks = [*notes, *measuring.on_unscored(trials), *measuring.on_mass(trials)]
        remarks += [_NO_KL] * bool(set(settings.positions) & set(_AFTER_THE_PROMPT))
        records = store.records(_with_reach(effects))
        summary = SweepSummary(kind="sweep", model=repr(model), notes=remarks, effects=records)
        return trials.join(places, on="arm"), summary

    out = settings.out or runs.default_folder(source.name, "sweep", settings.items_name)
    call = runner.call_of("sweep", model=model, directions=directions, **options)
    return Sweep(runner.carry_out(recipe, out, call))


def _grid(
    model: Model, directions: Sequence[Direction], settings: SweepSettings
) -> dict[Cell, Direction]:
    grid: dict[Cell, Direction] = {}
    for each in directions:
        layers = model.local.stream.layers(settings.layers or [each.layer])
        for place in product(settings.edit, layers, settings.positions, settings.strengths):
            if grid.setdefault(Cell(each.name, *place), each) is not each:
                raise BailscopeError(
                    f"Two directions named {each.name} would be used at layer {place[1]}. Give "
                    "each its own name, with name= when you fit it."
                )
    return grid


def _arms(
    model: Model, grid: dict[Cell, Direction], items: Sequence[Item], settings: SweepSettings
) -> tuple[dict[str, Arm], pd.DataFrame]:
    """A control is the same at every position and strength."""

    @cache
    def controls(direction: Direction, layer: int) -> list[Direction]:
        return bailscope.directions.controls_for(
            model, direction, settings.random_controls, seed=settings.seed, layer=layer, items=items
        )

    arms, rows = {}, []
    for cell, direction in grid.items():
        for control, along in (None, direction), *enumerate(controls(direction, cell.layer)):
            role = Role(cell.edit, cell.direction, cell.strength)
            if control is not None:
                role = replace(role, direction="", control=control, control_for=cell.direction)
            name = f"{role.name}, layer {cell.layer}, {cell.position}, ×{cell.strength}"
            arms[name] = Arm(_edit(cell, along, settings.allow_other_model), role=role)
            rows.append((*cell, control, name))
    cells = pd.DataFrame(rows, columns=[*Cell._fields, "control", "arm"])
    return arms, cells.astype({"position": str, "control": "Int64"})


def _edit(cell: Cell, along: Direction, allow_other_model: bool) -> Edit:
    steering = bailscope.steering
    where: dict[str, Any] = {"layer": cell.layer, "positions": cell.position}
    if cell.edit == "add":
        return steering.Add(along, cell.strength, **where, allow_other_model=allow_other_model)
    whole = steering.Ablate(along, **where, allow_other_model=allow_other_model)
    return steering.Partly(whole, cell.strength)


def _with_reach(effects: pd.DataFrame) -> pd.DataFrame:
    """Each row with the least and the most that its cell's random directions did."""
    asked = effects.filter(["behaviour", "method", "explanation", "wording", "unit"])
    random = effects["estimate"].where(effects["control"].notna())
    cells = random.groupby([effects[name] for name in (*Cell._fields, *asked)], dropna=False)
    return effects.assign(random_low=cells.transform("min"), random_high=cells.transform("max"))
