"""What all edits share: identity, checks against the model, and chaining."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, fields
from functools import cached_property, reduce
from numbers import Integral
from typing import Any

import pandas as pd
from jaxtyping import Float
from torch import Tensor

from bailscope.base import display, store
from bailscope.base.errors import BailscopeError
from bailscope.directions import Direction
from bailscope.directions.direction import basis_of
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.rewrites import Residual, Rewrite, Stream

Vector = Direction | Tensor
Layers = int | Iterable[int] | None
Positions = str | int | Sequence[str | int]


class Edit(ABC):
    """The base class of edits, each of which says how to change the activations, and where.

    An edit is immutable. `first >> second` chains two, and most can be called on a tensor of
    residuals. Edits are equal if they have the same `hash`.
    """

    def __call__(self, residual: Residual) -> Residual:
        name = type(self).__name__
        raise BailscopeError(f"{name} acts within a model's pass, so it cannot take a bare tensor.")

    @abstractmethod
    def rewrites(self, stream: Stream) -> list[Rewrite]:
        """Check this edit against a model's stream, and say where in it to act."""

    @property
    @abstractmethod
    def hash(self) -> str:
        """A digest of everything that decides what the edit does."""

    @property
    def directions(self) -> tuple[Vector, ...]:
        return ()

    @property
    def fitted(self) -> tuple[object, ...]:
        """Its parts that may know the `clusters` and `requests` on which they were chosen."""
        return self.directions

    @property
    def label(self) -> str:
        """How plans and results name this edit."""
        return f"{self!r} #{self.hash}"

    def _repr_html_(self) -> str:
        steps = self.steps if isinstance(self, Chain) else (self,)
        rows = [(repr(step), ", ".join(map(_described, step.directions))) for step in steps]
        return display.html((f"Edit #{self.hash}", pd.DataFrame(rows, columns=["step", "along"])))

    def __rshift__(self, later: "Edit") -> "Chain":
        return Chain(self, later)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and self.hash == other.hash

    def __hash__(self) -> int:
        return int(self.hash, 16)


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Chain(Edit):
    """Edits in order: wherever several act, each sees what the one before it left."""

    steps: tuple[Edit, ...]

    def __init__(self, *edits: Edit) -> None:
        nested = (edit.steps if isinstance(edit, Chain) else (edit,) for edit in edits)
        object.__setattr__(self, "steps", tuple(step for steps in nested for step in steps))

    def __call__(self, residual: Residual) -> Residual:
        return reduce(lambda edited, step: step(edited), self.steps, residual)

    def __repr__(self) -> str:
        return " >> ".join(map(repr, self.steps)) or "Chain()"

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        return [rewrite for step in self.steps for rewrite in step.rewrites(stream)]

    @property
    def hash(self) -> str:
        return store.digest([step.hash for step in self.steps])

    @property
    def directions(self) -> tuple[Vector, ...]:
        return tuple(direction for step in self.steps for direction in step.directions)

    @property
    def fitted(self) -> tuple[object, ...]:
        return tuple(each for step in self.steps for each in step.fitted)


@dataclass(frozen=True, eq=False, repr=False)
class Step(Edit):
    """One operation along a direction. A subclass adds its own fields, then `layer`."""

    direction: Any
    _: KW_ONLY
    positions: Positions = "all"
    allow_other_model: bool = False

    def __post_init__(self) -> None:
        # Own copies, so that a caller who later changes a list or tensor cannot change the edit.
        for each in fields(self):
            object.__setattr__(self, each.name, _frozen(getattr(self, each.name)))
        if self.positions == ():
            raise BailscopeError("An edit needs at least one position.")
        for vector in map(vector_of, self.directions):
            if vector.ndim != 1 or not vector.isfinite().all():
                raise BailscopeError("A direction must be a one-dimensional tensor of numbers.")

    def __call__(self, residual: Residual) -> Residual:
        return self._formula(residual)

    def __repr__(self) -> str:
        settings = [
            f"{each.name}={value!r}"
            for each in fields(self)[1:]
            if each.repr and (value := getattr(self, each.name)) != each.default
        ]
        names = [each.name if isinstance(each, Direction) else "tensor" for each in self.directions]
        return f"{type(self).__name__}({', '.join([*names, *settings])})"

    @property
    def directions(self) -> tuple[Vector, ...]:
        return as_tuple(self.direction)

    @cached_property
    def hash(self) -> str:
        settings = {each.name: content(getattr(self, each.name)) for each in fields(self)[1:]}
        return store.digest(type(self).__name__, content(self.directions), settings)

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        for direction in self.directions:
            check_fit(direction, stream, self.allow_other_model)
        return [Rewrite(self._formula, as_tuple(self.positions), *self._sites(stream))]

    @cached_property
    @abstractmethod
    def _formula(self) -> Formula: ...

    def _sites(self, stream: Stream) -> tuple[frozenset[int], frozenset[int]]:
        """The layers to act at, by default the direction's own, and the blocks to act within."""
        chosen = getattr(self, "layer", None)
        if chosen is None and not isinstance(self.direction, Direction):
            raise BailscopeError(f"A plain tensor has no layer: give {type(self).__name__} layer=.")
        layers = as_tuple(self.direction.layer if chosen is None else chosen)
        return frozenset(stream.layers(layers)), frozenset()


def check_fit(direction: Vector, stream: Stream, allow_other_model: bool) -> None:
    if (width := len(vector_of(direction))) != stream.d_model:
        raise BailscopeError(
            f"The direction is {width} wide but this model's stream is {stream.d_model}."
        )
    if not isinstance(direction, Direction) or allow_other_model:
        return
    if direction.model not in (None, stream.fingerprint):
        fitted = "was fitted" if stream.fingerprint else "(no weights here can tell) may be fitted"
        raise BailscopeError(
            f"The direction {direction.name} {fitted} on another model; to use it all the "
            "same, pass allow_other_model=True (--allow-other-model)."
        )


def vector_of(direction: Vector) -> Tensor:
    return direction.vector if isinstance(direction, Direction) else direction


def unit_of(direction: Vector) -> Float[Tensor, " d_model"]:
    vector = vector_of(direction).cpu().double()
    if not vector.any():
        raise BailscopeError("A vector of zeros has no direction.")
    return vector / vector.norm()


def as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def _described(direction: Vector) -> str:
    return repr(direction) if isinstance(direction, Direction) else f"a tensor of {len(direction)}"


def _frozen(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone() if value.ndim else value.item()
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(_frozen, value))
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else value


def content(value: Any) -> object:
    """All of a setting that could change what an edit does, in a form that can be hashed."""
    if isinstance(value, Direction):
        return content(basis_of(value)), value.scale, value.negative_mean, value.layer
    if isinstance(value, Tensor):
        return store.digest_array(value.detach().cpu().double().numpy())
    return list(map(content, value)) if isinstance(value, tuple) else value
