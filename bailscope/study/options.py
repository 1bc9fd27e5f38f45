"""The settings that the jobs have in common.

Whatever is slow to import waits until it is used, as a command's help is made from these.
"""

import os
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, InstanceOf, field_validator

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option
from bailscope.models.loading.options import MODEL_HELP, Loading
from bailscope.study import presets

if TYPE_CHECKING:
    from bailscope.data.items import Item
    from bailscope.evals import Behaviour, Wording

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"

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


def require_two(names: Sequence[str]) -> None:
    if len(names) != 2 or len(set(names)) != 2:
        raise BailscopeError(f"compare takes two different behaviours, not {list(names)}.")
