"""The settings of the jobs that fit directions. Unlike their recipes, they need no torch."""

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Option
from bailscope.study.options import Comparing, Pair, require_two
from bailscope.study.settings import Settings

if TYPE_CHECKING:
    from bailscope.data.items import Item
    from bailscope.evals import Behaviour

_RANKED = option_names.METHODS + option_names.LAYER_EDITS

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
        require_two(list(self.asked))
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
