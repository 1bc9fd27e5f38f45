"""How much of each thing a study runs."""

from dataclasses import dataclass, field
from typing import Annotated, Literal, NamedTuple

from pydantic import BeforeValidator, Field, InstanceOf

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Checked
from bailscope.evals.guard import Guard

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
class Preset(Checked):
    """docs/study.md describes each setting. Each is also a key of a study file's [settings]."""

    name: str
    fit_twins: _Positive
    test_twins: _Positive
    side_twins: _Positive
    edited_twins: _Positive
    harmless: _Positive
    reply_tokens: _Positive
    random_controls: _Whole
    depth_bands: _Positive = 2
    ranks: tuple[Annotated[int, Field(strict=True, ge=2)], ...] = (4,)
    wordings: Annotated[tuple[str, ...], Field(min_length=1)] = ("words", "brief", "ending")
    beside: tuple[str, ...] = ("spice",)
    guard: InstanceOf[Guard] = field(default_factory=Guard)

    # For the jobs that select a direction: `methods` and `checkpoints`.
    refusable: _Sizes
    benign: _Sizes
    asked_to_select: _Some
    asked_to_test: _Some
    candidate_layers: _Some
    sites: Annotated[
        tuple[Literal["question", "request", "user_end"], ...], Field(min_length=1)
    ] = ("question",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 in self.refusable:
            raise BailscopeError("refusable takes whole numbers from 1 up.")


_EVERYTHING = Sizes(None, None, None)

PRESETS = {
    "smoke": Preset(
        name="smoke",
        fit_twins=4,
        test_twins=3,
        side_twins=2,
        edited_twins=2,
        harmless=3,
        reply_tokens=12,
        random_controls=1,
        depth_bands=1,
        ranks=(),
        refusable=Sizes(5, 3, 5),
        benign=Sizes(5, 1, 2),
        asked_to_select=2,
        asked_to_test=2,
        candidate_layers=2,
    ),
    "quick": Preset(
        name="quick",
        fit_twins=20,
        test_twins=16,
        side_twins=6,
        edited_twins=6,
        harmless=5,
        reply_tokens=24,
        random_controls=1,
        refusable=Sizes(20, 8, 20),
        benign=Sizes(20, 2, 3),
        asked_to_select=2,
        asked_to_test=12,
        candidate_layers=3,
    ),
    "full": Preset(
        name="full",
        fit_twins=192,
        test_twins=255,
        side_twins=85,
        edited_twins=85,
        harmless=32,
        reply_tokens=128,
        random_controls=10,
        depth_bands=8,
        ranks=(2, 4, 8),
        wordings=("words", "brief", "ending", "default"),
        beside=("spice", "bail_explained", "bail_string", "bail_tool"),
        refusable=_EVERYTHING,
        benign=_EVERYTHING,
        asked_to_select=None,
        asked_to_test=None,
        candidate_layers=None,
        sites=("question", "request", "user_end"),
    ),
}


def named(preset: str | Preset) -> Preset:
    if isinstance(preset, Preset):
        return preset
    option_names.require("preset", preset, list(PRESETS))
    return PRESETS[preset]
