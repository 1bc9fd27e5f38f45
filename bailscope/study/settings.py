"""What a study compares, and on what terms. All of it is fixed before any item is run.

Each field is an argument of `study.run`, a flag, a key of a study file and a part of the plan.
Whatever is slow to import waits until it is used, as the command's help is made from these.
"""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf, field_validator, model_validator

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option
from bailscope.models.loading.options import MODEL_HELP, Loading
from bailscope.study import presets

if TYPE_CHECKING:
    from bailscope.comparison.paths.questions import Questions
    from bailscope.data.items import Item
    from bailscope.evals import Behaviour, Wording
    from bailscope.models.model import Model

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"

# A name is part of a file's name, and must not pass for that of a control.
_TAKEN = r"random\d*|none|placebo|decision|apart|harm|judged_refusal|(?:own_)?reply(?:_placebo)?"
_NAME = re.compile(rf"(?!(?:{_TAKEN}|unrelated)$)[a-z][a-z0-9_-]*")
_RANKED = option_names.METHODS + option_names.LAYER_EDITS


Pair = Annotated[
    tuple[str, ...],
    Option(
        "two behaviours, such as spice refusal (default: bail refusal)", nargs=2, metavar="NAME"
    ),
]


class Run(Loading):
    """The model and the items enter a plan by what they hold, and not by their names."""

    model: Annotated[Any, Option(MODEL_HELP, path=True, planned=False)] = DEFAULT_MODEL
    items: Annotated[
        Any,
        Option(
            "your items, or a set from `bailscope data` (default: built-in)",
            metavar="FILE",
            path=True,
            planned=False,
        ),
    ] = None
    prompt_column: Annotated[
        str | None,
        Option(
            "the items' column of prompts (default: found by its name)",
            metavar="NAME",
            planned=False,
        ),
    ] = None
    encoding: Annotated[
        str | None, Option("of the items' file (default: utf-8)", metavar="NAME", planned=False)
    ] = None
    out: Annotated[
        str | os.PathLike[str] | None,
        Option("the run's folder (default: under runs/)", metavar="DIR", path=True, planned=False),
    ] = None
    seed: Annotated[int, Option("for splits and samples (default: 0)")] = 0
    progress: Annotated[bool, Option(in_file=False, planned=False)] = True

    @field_validator("items")
    @classmethod
    def _as_a_list(cls, given: Any) -> Any:
        if given is None or isinstance(given, str | os.PathLike):
            return given
        from bailscope.data.items import as_items

        return as_items(given)

    @property
    def items_name(self) -> str:
        return Path(self.items).stem if isinstance(self.items, str | os.PathLike) else ""

    def read_items(self) -> "Sequence[Item] | None":
        from bailscope.data import public, read_items

        if isinstance(self.items, str | os.PathLike):
            return read_items(public.resolve(self.items), self.prompt_column, self.encoding)
        if self.items is not None and not self.items:
            raise BailscopeError("The list of items is empty.")
        return self.items


class Sampled(Run):
    limit: Annotated[Count | None, Option("a sample of N items, spread over clusters")] = None


class Comparing(Run):
    """What the jobs that set two behaviours side by side have in common."""

    preset: Annotated[
        InstanceOf[presets.Preset],
        BeforeValidator(presets.named),
        Field(validate_default=True),
        Option("default: quick", among=presets.PRESETS),
    ] = "quick"  # type: ignore[assignment]
    wording: Annotated[
        Any, Option("a wording's file or name (words)", metavar="FILE", path=True)
    ] = None

    @cached_property
    def wordings(self) -> "list[Wording]":
        from bailscope.evals.wording import as_wording

        given = self.wording or self.preset.wordings
        found = [as_wording(e) for e in (given if isinstance(given, list | tuple) else [given])]
        if len({each.name for each in found}) < len(found):
            raise BailscopeError("Two wordings have the same name; rename one of their files.")
        return found

    @property
    def words(self) -> "Wording":
        return self.wordings[0]

    def worded(self, wording: "Wording") -> Self:
        twin = self.changed(wording=wording)
        vars(twin).pop("wordings", None)
        return twin

    def made(self, name: str) -> "Behaviour":
        from bailscope.evals import behaviours

        option_names.require("behaviour", name, makers := behaviours.makers())
        terms = {"seed": self.seed, "max_new_tokens": self.preset.reply_tokens}
        return makers[name](wording=self.words, **terms)

    def describe(self) -> dict[str, Any]:
        """A finished run is used again only if all of this is as it was."""
        planned = (name for name, option in self.declared().items() if option.planned)
        plan = {name: getattr(self, name) for name in planned if name not in Loading.model_fields}
        return plan | {"preset": asdict(self.preset), "wording": asdict(self.words)}


class Settings(Comparing):
    compare: Pair = ("bail", "refusal")
    wording: Annotated[
        Any,
        Option(
            "the files or names of wordings, three or more for a claim (default: the preset's)",
            metavar="FILE",
            nargs="+",
            path=True,
        ),
    ] = None
    fit_items: Annotated[
        Count | None, Option("fit the directions on N items (default: the preset's)", planned=False)
    ] = None
    test_items: Annotated[Count | None, Option("and test them on N others", planned=False)] = None
    behaviours: Mapping[str, Any] = {}
    causes: Annotated[
        Mapping[str, tuple[str, str]],
        Field(description="tags, each with two values: one that has the cause, one that lacks it"),
    ] = {}
    margin: Annotated[
        float,
        Field(gt=0, lt=1, description="a fraction between 0 and 1"),
        Option("the largest part of a behaviour's own effect that counts as none (0.25)"),
    ] = 0.25

    def resized(self) -> Self:
        """With `fit_items` and `test_items` in the preset. All else grows with the test items."""
        sizes, preset = {}, self.preset
        if self.fit_items:
            sizes["fit_twins"] = -(-self.fit_items // 2)
        if self.test_items:
            sizes["test_twins"] = count = -(-self.test_items // 2)
            for name in "side_twins", "edited_twins":
                sizes[name] = max(
                    getattr(preset, name) * count // preset.test_twins, getattr(preset, name)
                )
        return self.changed(preset=replace(preset, **sizes))  # type: ignore[arg-type]

    @property
    def beside(self) -> list[str]:
        """The behaviours that are measured too, but take no part in the verdict."""
        names = dict.fromkeys([*self.preset.beside, *self.behaviours])
        return [name for name in names if name not in self.compare]

    def behaviour(self, name: str) -> "Behaviour":
        if name in self.behaviours:
            return _defined(name, self.behaviours[name], self.made("spice"))
        return self.made(name)

    def questions(self, model: "Model") -> "Questions":
        """Those that an interchange asks. Bail has each of the wordings, and the rest the first."""
        from bailscope.comparison.paths.questions import Questions

        names = [*self.compare, *(n for n in self.beside if n in ("spice", *self.behaviours))]
        asked = {
            n: [self.behaviour(n)] for n in names if n in self.compare or self.behaviour(n).exact
        }
        for name in asked.keys() & {"bail", "bail_explained"}:
            asked[name] = [self.worded(each).behaviour(name) for each in self.wordings]
        return Questions(model, asked)

    def describe(self) -> dict[str, Any]:
        from bailscope.evals.measuring import identity

        own = {name: identity(self.behaviour(name)) for name in self.behaviours}
        return super().describe() | {
            "behaviours": own,
            "wordings": list(map(asdict, self.wordings)),
        }

    _none_is_none = field_validator("behaviours", "causes", mode="before")(lambda each: each or {})

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        _require_two(self.compare)
        if wrong := [name for name in self.behaviours if not _NAME.fullmatch(name)]:
            raise BailscopeError(
                f"Cannot name a behaviour {wrong[0]!r}: use small letters, digits, hyphens and "
                "underscores, and no name of a control."
            )
        if any(tag == "decision" or len(set(each)) < 2 for tag, each in self.causes.items()):
            raise BailscopeError(
                "A cause needs two different values, and a tag other than decision."
            )
        for name in (*self.compare, *self.beside):
            self.behaviour(name)
        return self


_OwnPrompts = partial(Option, group="your own direction, in place of the behaviours'")


class DirectionSettings(Settings):
    positive: Annotated[
        Any, _OwnPrompts("prompts that have the property", metavar="FILE", planned=False)
    ] = None
    negative: Annotated[Any, _OwnPrompts("prompts that lack it", metavar="FILE", planned=False)] = (
        None
    )
    name: Annotated[
        str,
        Field(pattern=r"^\w[\w-]*$", description="letters, digits, hyphens and underscores"),
        _OwnPrompts("default: direction"),
    ] = "direction"
    position: Annotated[
        Any, _OwnPrompts("default: prompt_end", among=("prompt_end", "user_end", "user_text"))
    ] = "prompt_end"

    def sides(self) -> "list[Sequence[Item]]":
        """The positive and the negative items, if there are any."""
        from bailscope.base.arrays import listed
        from bailscope.data.items import Item

        if self.positive is None and self.negative is None:
            if (self.name, self.position) != ("direction", "prompt_end"):
                raise BailscopeError("--name and --position go with --positive and --negative.")
            return []
        if self.positive is None or self.negative is None or self.items is not None:
            raise BailscopeError("Give both --positive and --negative, and then no --items.")
        sides = [
            self.changed(items=given).read_items() or ()
            if isinstance(given, str | os.PathLike)
            else [e if isinstance(e, Item) else Item.of(e) for e in listed(given, "prompts")]
            for given in (self.positive, self.negative)
        ]
        if not all(sides):
            raise BailscopeError(
                "Give one or more positive prompts, and one or more negative ones."
            )
        if both := {e.request_hash for e in sides[0]} & {e.request_hash for e in sides[1]}:
            raise BailscopeError(f"{len(both):,} prompts are both positive and negative.")
        return [
            [replace(e, id=f"{sign}{e.id}") for e in side]
            for sign, side in zip("+-", sides, strict=True)
        ]


class Fitting(Comparing):
    contrast: Annotated[
        str,
        Option("fit on the model's own scores (default), or on tags", among=("scores", "content")),
    ] = "scores"
    selection: Annotated[
        str,
        Option(
            "how a layer and site are chosen (default: ablation)", among=option_names.SELECTIONS
        ),
    ] = "ablation"

    @property
    def pair(self) -> tuple[str, ...]:
        raise NotImplementedError

    @property
    def asked(self) -> "dict[str, Behaviour]":
        return {name: self.made(name) for name in self.pair}

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        _require_two(list(self.asked))
        return self


class RankingSettings(Fitting):
    behaviour: Annotated[str, Option("the one to remove (default: refusal)", metavar="NAME")] = (
        "refusal"
    )
    against: Annotated[
        str | None,
        Option("the one to leave alone (default: bail, or else refusal)", metavar="NAME"),
    ] = None
    methods: Annotated[
        tuple[str, ...],
        BeforeValidator(
            lambda given: [given] if isinstance(given, str) else list(dict.fromkeys(given))
        ),
        Field(min_length=1, description="one or more methods"),
        Option("default: all", among=_RANKED, nargs="+"),
    ] = _RANKED

    @property
    def pair(self) -> tuple[str, ...]:
        return self.behaviour, self.against or (
            "bail" if self.behaviour == "refusal" else "refusal"
        )


class CheckpointSettings(Fitting):
    compare: Pair = ("bail", "refusal")
    layer: Annotated[
        int | None, Option("fit every direction here (default: each is chosen on the select split)")
    ] = None

    @property
    def pair(self) -> tuple[str, ...]:
        return self.compare


def _require_two(names: Sequence[str]) -> None:
    if len(names) != 2 or len(set(names)) != 2:
        raise BailscopeError(f"compare takes two different behaviours, not {list(names)}.")


def _defined(name: str, definition: object, spice: Any) -> "Behaviour":
    from bailscope.evals import Behaviour

    match definition:
        case Behaviour():
            return definition
        case {"yes": str(yes), "no": str(no), **rest} if yes.strip() and no.strip() and not rest:
            return spice.asking(yes=yes, no=no)
    raise BailscopeError(
        f"The behaviour {name} needs two questions: `yes`, where YES shows it, and `no`, where NO "
        "does. From Python it can also be an evals.Behaviour."
    )
