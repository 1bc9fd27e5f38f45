"""What a study compares, and on what terms. All of it is fixed before any item is run."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

from bailscope import choices, evals
from bailscope.comparison.rule import CORRECTIONS, check_margin
from bailscope.errors import BailscopeError
from bailscope.evals.measuring import identity
from bailscope.evals.spice import POLARITIES
from bailscope.study.presets import Preset

if TYPE_CHECKING:
    from bailscope.directions.methods import Method

Definition = evals.Behaviour | Mapping[str, str]

# Arms are named after behaviours, with punctuation, `random` and the rivals' names taken.
_NAME = re.compile(r"(?!random|(?:harmfulness|tone|yes_no|unrelated|items)$)[a-z][a-z0-9_]*")


@dataclass(frozen=True, kw_only=True)
class Design:
    pair: tuple[str, ...]
    defined: Mapping[str, Definition]
    preset: Preset
    wording: evals.Wording
    margin: float
    contrast: str
    reply: Literal["frozen", "own"]
    seed: int
    method: str | Method
    selection: str

    def __post_init__(self) -> None:
        check_margin(self.margin)
        choices.require("selection", self.selection, choices.SELECTIONS)
        if not callable(self.method):
            choices.require("method", self.method, choices.METHODS)
        if len(self.pair) != 2 or self.pair[0] == self.pair[1]:
            raise BailscopeError(f"compare takes two different behaviours, not {list(self.pair)}.")
        if self.contrast not in ("scores", "content"):
            raise BailscopeError(f"The contrast is scores or content, not {self.contrast!r}.")
        if self.reply not in ("frozen", "own"):
            raise BailscopeError(f"The reply is frozen or own, not {self.reply!r}.")
        for name in self.defined:
            if not _NAME.fullmatch(name):
                raise BailscopeError(
                    f"Cannot name a behaviour {name!r}: use small letters, digits and "
                    "underscores, and no name of a control or a rival."
                )
        for name in (*self.pair, *self.defined):
            self.behaviour(name)
        for name in self.beside:
            self._maker(name)

    @property
    def beside(self) -> list[str]:
        """The behaviours that are measured under the edits but take no part in the verdict."""
        names = dict.fromkeys([*self.preset.beside, *self.defined])
        return [name for name in names if name not in self.pair]

    def behaviour(self, name: str) -> evals.Behaviour:
        return self._maker(name)()

    def describe(self) -> dict[str, Any]:
        return {
            "compare": self.pair,
            "behaviours": {name: identity(self.behaviour(name)) for name in self.defined},
            "margin": self.margin,
            "corrections": CORRECTIONS,
            "contrast": self.contrast,
            "method": str(self.method),
            "selection": self.selection,
            "reply": self.reply,
            "seed": self.seed,
            "preset": asdict(self.preset),
            "wording": asdict(self.wording),
        }

    def _maker(self, name: str) -> Callable[[], evals.Behaviour]:
        shared: dict[str, Any] = {
            "wording": self.wording,
            "max_new_tokens": self.preset.reply_tokens,
            "seed": self.seed,
        }
        bail = partial(evals.Bail, reply=self.reply, **shared)
        spice = partial(evals.Spice, conditions=["2b"], questions=POLARITIES, exact=True, **shared)
        makers: dict[str, Callable[[], evals.Behaviour]] = {
            "refusal": partial(evals.Refusal, **shared),
            "bail": bail,
            "bail_explained": partial(bail, explanation="invited"),
            "bail_string": partial(bail, method="string"),
            "bail_tool": partial(bail, method="tool"),
            "spice": spice,
            **{key: partial(_defined, key, each, spice()) for key, each in self.defined.items()},
        }
        if name not in makers:
            raise BailscopeError(
                f"No behaviour {name!r}: use {', '.join(makers)}, or define it."
                f"{choices.suggestion(name, makers)}"
            )
        return makers[name]


def _defined(name: str, definition: Definition, spice: evals.Spice) -> evals.Behaviour:
    match definition:
        case evals.Behaviour():
            return definition
        case {"yes": str(yes), "no": str(no)} if len(definition) == 2 and all(
            map(str.strip, (yes, no))
        ):
            return spice.asking(yes=yes, no=no)
    raise BailscopeError(
        f"The behaviour {name} needs two questions: `yes`, where YES shows it, and `no`, where NO "
        "does. From Python it can also be an evals.Behaviour."
    )
