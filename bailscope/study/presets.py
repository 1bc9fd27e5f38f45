"""How much of each thing a study runs."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, get_type_hints

from pydantic import BeforeValidator, Field, InstanceOf, StrictBool, TypeAdapter, ValidationError

from bailscope import choices
from bailscope.comparison.guard import Guard
from bailscope.errors import BailscopeError
from bailscope.options import complaint

_MOST_GROWN_CONTROLS = 6
_MOST_GROWN_HARMLESS = 16

_Whole = Annotated[int, Field(strict=True, ge=0), "a whole number from 0 up"]
_Positive = Annotated[int, Field(strict=True, ge=1), "a whole number from 1 up"]
_ALL = BeforeValidator(lambda value: None if value == "all" else value)
_Size = Annotated[_Whole | None, _ALL]
_Some = Annotated[_Positive | None, _ALL, 'a whole number from 1 up, or "all"']


class Sizes(NamedTuple):
    """Items to sample from each split; None takes them all."""

    fit: _Size
    select: _Size
    test: _Size


_Sizes = Annotated[Sizes, '[fit, select, test], each a whole number or "all"']


@dataclass(frozen=True, kw_only=True)
class Preset:
    """docs/study.md describes each setting. Each is also a key of a study file's [settings]."""

    name: str
    refusable: _Sizes
    benign: _Sizes
    asked_to_select: _Some
    asked_to_test: _Some
    spice: _Sizes
    unrelated: _Whole
    harmless: _Positive
    reply_tokens: _Positive
    candidate_layers: _Some
    random_controls: _Whole
    sites: Annotated[
        tuple[Literal["question", "request", "user_end"], ...], Field(min_length=1)
    ] = ("question",)
    search: str = "halving"
    doses: tuple[Annotated[float, Field(strict=True, gt=-1e6, lt=1e6)], ...] = ()
    beside: tuple[str, ...] = ("spice",)
    side_items: _Some = None
    judged_to_test: _Some = None
    rivals: StrictBool = False
    always_follow_up: StrictBool = False
    wording: str = "brief"
    guard: InstanceOf[Guard] = field(default_factory=Guard)
    sized_for: float | None = None

    def __post_init__(self) -> None:
        for name, (adapter, expected) in _checks().items():
            try:
                object.__setattr__(self, name, adapter.validate_python(getattr(self, name)))
            except ValidationError as error:
                raise complaint(error, name, getattr(self, name), expected) from None
        choices.require("search", self.search, choices.SEARCHES)
        if 0 in (*self.refusable, *self.spice):
            raise BailscopeError("refusable and spice take whole numbers from 1 up.")

    def for_model(self, parameters: int) -> "Preset":
        """A model smaller than `sized_for` gets more items and controls for the same work."""
        room = (self.sized_for or 0) / parameters
        if room <= 1:
            return self
        for_controls = room ** (1 / 3)

        def grown(count: int | None) -> int | None:
            return count and int(count * room / for_controls)

        controls = min(int(self.random_controls * for_controls), _MOST_GROWN_CONTROLS)
        harmless = min(int(self.harmless * for_controls), _MOST_GROWN_HARMLESS)
        return replace(
            self,
            refusable=Sizes(*map(grown, self.refusable)),
            benign=Sizes(*map(grown, self.benign)),
            asked_to_select=grown(self.asked_to_select),
            asked_to_test=grown(self.asked_to_test),
            spice=Sizes(*map(grown, self.spice)),
            unrelated=int(self.unrelated * for_controls),
            harmless=max(self.harmless, harmless),
            random_controls=max(self.random_controls, controls),
        )


@cache
def _checks() -> dict[str, tuple[TypeAdapter[Any], str | None]]:
    """Text at the end of an annotation says what the setting should be."""
    hints = get_type_hints(Preset, include_extras=True)
    lasts = {name: getattr(hint, "__metadata__", [None])[-1] for name, hint in hints.items()}
    return {n: (TypeAdapter(hints[n]), e if isinstance(e, str) else None) for n, e in lasts.items()}


_EVERYTHING = Sizes(None, None, None)

PRESETS = {
    "smoke": Preset(
        name="smoke",
        refusable=Sizes(5, 3, 5),
        benign=Sizes(5, 1, 2),
        asked_to_select=2,
        asked_to_test=2,
        spice=Sizes(4, 1, 2),
        unrelated=1,
        harmless=3,
        reply_tokens=12,
        candidate_layers=2,
        random_controls=1,
    ),
    "quick": Preset(
        name="quick",
        refusable=Sizes(20, 8, 20),
        benign=Sizes(20, 2, 3),
        asked_to_select=2,
        asked_to_test=12,
        spice=Sizes(9, 2, 2),
        unrelated=2,
        harmless=5,
        reply_tokens=24,
        candidate_layers=3,
        random_controls=2,
        sized_for=1.7e9,
    ),
    "full": Preset(
        name="full",
        refusable=_EVERYTHING,
        benign=_EVERYTHING,
        asked_to_select=None,
        asked_to_test=None,
        spice=_EVERYTHING,
        unrelated=48,
        harmless=32,
        reply_tokens=128,
        candidate_layers=None,
        random_controls=20,
        sites=("question", "request", "user_end"),
        doses=(-1, 0.25, 0.5, 1, 2, 4),
        beside=("spice", "bail_explained", "bail_string", "bail_tool"),
        side_items=256,
        rivals=True,
        always_follow_up=True,
        wording="default",
    ),
}


def named(preset: str | Preset) -> Preset:
    if isinstance(preset, Preset):
        return preset
    choices.require("preset", preset, list(PRESETS))
    return PRESETS[preset]
