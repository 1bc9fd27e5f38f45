"""What a study compares, and on what terms. All of it is fixed before any item is run.

Each field is an argument of `study.run`, a flag, a key of a study file and a part of the plan.
Whatever is slow to import waits until it is used, as the command's help is made from these.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf, field_validator, model_validator

from bailscope import choices
from bailscope.errors import BailscopeError
from bailscope.loading.options import MODEL_HELP, Loading
from bailscope.options import Count, Option
from bailscope.study import presets

if TYPE_CHECKING:
    from bailscope.data.items import Item
    from bailscope.evals import Behaviour, Wording

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"

# A name is part of a file's name, and must not pass for that of a control or a rival.
_NAME = re.compile(r"(?!(?:random\d*|harmfulness|tone|yes_no|unrelated|items)$)[a-z][a-z0-9_-]*")
_RANKED = choices.METHODS + choices.LAYER_EDITS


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
            return read_items(public.resolve(self.items), self.prompt_column)
        if self.items is not None and not self.items:
            raise BailscopeError("The list of items is empty.")
        return self.items


class Sampled(Run):
    limit: Annotated[Count | None, Option("a sample of N items, spread over clusters")] = None


class Fitting(Run):
    preset: Annotated[
        InstanceOf[presets.Preset],
        BeforeValidator(presets.named),
        Field(validate_default=True),
        Option("default: quick", among=presets.PRESETS),
    ] = "quick"  # type: ignore[assignment]
    wording: Annotated[
        Any,
        Option(
            "a wording's file or name (default: a study screens for one)", metavar="FILE", path=True
        ),
    ] = None
    contrast: Annotated[
        str,
        Option("fit on the model's own scores (default), or on tags", among=("scores", "content")),
    ] = "scores"
    selection: Annotated[
        str, Option("how a layer and site are chosen (default: ablation)", among=choices.SELECTIONS)
    ] = "ablation"

    @cached_property
    def words(self) -> "Wording":
        from bailscope.evals.wording import as_wording

        return as_wording(self.wording or self.preset.wording)

    @property
    def has_own_wording(self) -> bool:
        usual = presets.PRESETS.get(self.preset.name, self.preset).wording
        return bool(self.wording) or self.preset.wording != usual

    def worded(self, wording: "Wording") -> Self:
        twin = self.changed(wording=wording)
        vars(twin).pop("words", None)
        return twin

    def describe(self) -> dict[str, Any]:
        """A finished run is used again only if all of this is as it was."""
        planned = (name for name, option in self.declared().items() if option.planned)
        plan = {name: getattr(self, name) for name in planned if name not in Loading.model_fields}
        return plan | {"preset": asdict(self.preset), "wording": asdict(self.words)}


class Settings(Fitting):
    compare: Pair = ("bail", "refusal")
    fit_items: Annotated[
        Count | None, Option("fit the directions on N items (default: the preset's)", planned=False)
    ] = None
    test_items: Annotated[Count | None, Option("and test them on N others", planned=False)] = None
    behaviours: Mapping[str, Any] = {}
    margin: Annotated[
        float,
        Field(gt=0, lt=1, description="a fraction between 0 and 1"),
        Option("the largest transfer that counts as none (0.25)"),
    ] = 0.25
    method: Annotated[
        str | Callable[..., Any],
        Option("how directions are fitted (default: mean)", among=choices.METHODS),
    ] = "mean"
    reply: Annotated[
        str,
        Option("ask after the unedited reply (default) or the edited one", among=("frozen", "own")),
    ] = "frozen"
    selection: Annotated[
        str,
        Option(
            "how directions are found (default: gradient)", among=("gradient", *choices.SELECTIONS)
        ),
    ] = "gradient"
    removal: Annotated[
        str,
        Option(
            "to the negative class's mean at one layer (default), or to zero at every layer",
            among=("mean", "zero"),
        ),
    ] = "mean"

    @property
    def by_gradients(self) -> bool:
        """Asking for any other way to fit or remove a direction turns the search off."""
        asked = self.selection, self.method, self.contrast, self.removal
        return asked == ("gradient", "mean", "scores", "mean")

    def resized(self) -> Self:
        """With `fit_items` and `test_items` in the preset, half of each refusable."""
        counts = {"fit": self.fit_items, "test": self.test_items}
        if not (halves := {split: -(-count // 2) for split, count in counts.items() if count}):
            return self
        kinds: dict[str, Any] = {"refusable": self.preset.refusable, "benign": self.preset.benign}
        sizes = {name: each._replace(**halves) for name, each in kinds.items()}
        return self.changed(preset=replace(self.preset, **sizes))

    @property
    def beside(self) -> list[str]:
        """The behaviours that are measured under the edits but take no part in the verdict."""
        names = dict.fromkeys([*self.preset.beside, *self.behaviours])
        return [name for name in names if name not in self.compare]

    def behaviour(self, name: str) -> "Behaviour":
        return self._maker(name)()

    def describe(self) -> dict[str, Any]:
        from bailscope.evals.measuring import identity

        own = {name: identity(self.behaviour(name)) for name in self.behaviours}
        plan = {"behaviours": own, "method": str(self.method), "own_wording": self.has_own_wording}
        return super().describe() | plan

    def _maker(self, name: str) -> "Callable[[], Behaviour]":
        from bailscope.evals import behaviours

        terms: dict[str, Any] = {"wording": self.words, "seed": self.seed}
        terms["max_new_tokens"] = self.preset.reply_tokens
        makers = {key: partial(make, **terms) for key, make in behaviours.makers().items()}
        if name in self.behaviours:
            return partial(_defined, name, self.behaviours[name], makers["spice"]())
        choices.require("behaviour", name, [*makers, *self.behaviours])
        return lambda: makers[name]().following(self.reply)  # type: ignore[arg-type]

    _none_is_none = field_validator("behaviours", mode="before")(lambda given: given or {})

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        if len(self.compare) != 2 or len(set(self.compare)) != 2:
            raise BailscopeError(
                f"compare takes two different behaviours, not {list(self.compare)}."
            )
        if wrong := [name for name in self.behaviours if not _NAME.fullmatch(name)]:
            raise BailscopeError(
                f"Cannot name a behaviour {wrong[0]!r}: use small letters, digits, hyphens and "
                "underscores, and no name of a control or a rival."
            )
        for name in (*self.compare, *self.behaviours):
            self.behaviour(name)
        for name in self.beside:
            self._maker(name)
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

    def as_study(self) -> Settings:
        common = {name: getattr(self, name) for name in Fitting.model_fields}
        other = self.against or ("refusal" if self.behaviour != "refusal" else "bail")
        common |= {"compare": (self.behaviour, other), "preset": replace(self.preset, beside=())}
        return Settings.of(**common, removal="zero")


class CheckpointSettings(Fitting):
    compare: Pair = ("bail", "refusal")
    wording: Annotated[Any, Option("a wording's file or name (words)", metavar="FILE")] = "words"
    layer: Annotated[
        int | None, Option("fit every direction here (default: each is chosen on the select split)")
    ] = None

    def as_study(self) -> Settings:
        common = {name: getattr(self, name) for name in (*Fitting.model_fields, "compare")}
        return Settings.of(**common | {"preset": replace(self.preset, beside=())})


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
