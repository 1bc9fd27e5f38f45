"""The edit that an eval or a scan runs beside the unedited model, and its random controls."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, model_validator

import bailscope
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Option, Options
from bailscope.data.items import Item
from bailscope.stats.arms import Arm, Role, matched

if TYPE_CHECKING:
    from bailscope.directions import Direction
    from bailscope.models.model import Model
    from bailscope.steering import Edit

_Option = partial(Option, group="edit, beside the unedited model")
_Saved = partial(_Option, metavar="FILE")


class Controlled(Options):
    random_controls: Annotated[
        int, Field(ge=0), _Option("arms of the same edit along random directions (2)")
    ] = 2
    allow_other_model: Annotated[bool, _Option("use a direction fitted on another model")] = False
    allow_seen_clusters: Annotated[
        bool,
        _Option("keep the items that the direction was fitted on, which are otherwise left out"),
    ] = False


class EditOptions(Controlled):
    """Each direction is a file or a `Direction`."""

    ablate: Annotated[Any, _Saved("a saved direction; repeat for a span", action="append")] = None
    add: Annotated[Any, _Saved("a saved direction, added at its own layer")] = None
    affine: Annotated[Any, _Saved("a saved direction, for affine editing")] = None
    sae: Annotated[Any, _Option("a SAELens folder, whose --feature is clamped", metavar="DIR")] = (
        None
    )
    feature: Annotated[int | None, _Option("its number in the autoencoder")] = None
    strength: Annotated[
        float | None,
        _Option("times the natural scale (1 to add, 0 for affine), or the feature's value (0)"),
    ] = None
    when: Annotated[Any, _Saved("edit only prompts on this saved direction's positive side")] = None

    def arms(
        self, model: "Model | None" = None, seed: int = 0, items: Sequence[Item] = ()
    ) -> dict[str, Arm]:
        """Each edit alone and, if their directions differ, the two together. Once there is a
        `model`, each has its controls."""
        parts = [self] if self.ablate or self._pushes else []
        if self.ablate and self._pushes:
            alone = {"ablate": None}, dict.fromkeys(("add", "affine", "sae", "strength"))
            pushed = self._push()[1].vector
            is_same = any(each.vector.equal(pushed) for each in self._span)
            parts = [
                *(self.model_copy(update=each) for each in alone[::-1]),
                *parts * (not is_same),
            ]
        return {name: arm for each in parts for name, arm in each._arms(model, seed, items).items()}

    @property
    def _span(self) -> "list[Direction]":
        listed = self.ablate if isinstance(self.ablate, list | tuple) else [self.ablate]
        return [as_direction(each) for each in listed if each]

    def _arms(self, model: "Model | None", seed: int, items: Sequence[Item]) -> dict[str, Arm]:
        steering, allowed = bailscope.steering, {"allow_other_model": self.allow_other_model}
        span, gate = self._span, self.when and steering.DirectionGate(as_direction(self.when))
        names, fitted = {"ablate": ",".join(each.name for each in span)} if span else {}, [*span]
        if self._pushes:
            kind, pushed, along = self._push()
            names[kind], fitted = pushed.name, [*span, pushed]

        def edit(written: "list[Direction]") -> "Edit":
            steps: list[Edit] = [steering.Ablate(written[: len(span)], **allowed)] if span else []
            chain = steering.Chain(
                *steps, *map(along, written[len(span) :]) if self._pushes else ()
            )
            return steering.When(gate, chain, **allowed) if gate else chain

        drawn: list[list[Direction]] = []
        if model is not None:
            model.logprobs([], ["-"], edit(fitted))  # One that does not fit the model fails first.
            draw = partial(bailscope.directions.controls_for, model, items=items)
            # Two directions of one name must not get one control, which would shrink their span.
            each = (draw(e, self.random_controls, seed=seed + n) for n, e in enumerate(fitted))
            drawn = list(map(list, zip(*each, strict=True)))
        role = Role("+".join(names), dose=self._strength)
        own, *controls = matched(
            edit, role, {"+".join(names.values()): fitted}, {"": drawn}
        ).values()
        return {
            "+".join(f"{kind}:{name}" for kind, name in names.items()): own,
            **{"+".join(f"{k}:random{n}" for k in names): arm for n, arm in enumerate(controls)},
        }

    @property
    def _pushes(self) -> bool:
        return bool(self.add or self.affine or self.sae)

    @property
    def _strength(self) -> float | None:
        return float(bool(self.add)) if self.strength is None and self._pushes else self.strength

    def _push(self) -> "tuple[str, Direction, Callable[[Direction], Edit]]":
        """The kind of edit, its direction, and the edit that pushes as far along any direction."""
        steering = bailscope.steering
        allowed = self.allow_other_model
        strength = self._strength or 0.0
        if self.add:
            added = partial(steering.Add, strength=strength, allow_other_model=allowed)
            return "add", as_direction(self.add), added
        if self.affine:
            own = as_direction(self.affine)
            affine = steering.Affine(own, strength, allow_other_model=allowed)
            like = partial(
                steering.Erase, reader=own.vector, value=affine.value, allow_other_model=allowed
            )
            return "affine", own, lambda along: affine if along is own else like(along)
        clamp = steering.ClampFeature.load(self.sae, self.feature or 0, strength)
        length, name = float(clamp.direction.norm()), f"feature{self.feature}"
        unit = clamp.direction / length
        decoder = bailscope.directions.Direction(unit, length, None, clamp.layer, name=name)
        return "clamp", decoder, lambda along: replace(clamp, direction=length * along.vector)

    @model_validator(mode="after")
    def _go_together(self) -> Self:
        self._at_most_one("add", "affine", "sae")
        if self.strength is not None and not self._pushes:
            raise BailscopeError("--strength needs --add, --affine or --sae.")
        if (self.sae is None) != (self.feature is None):
            raise BailscopeError("--sae and --feature go together.")
        if self.when and not (self._pushes or self.ablate):
            raise BailscopeError("--when needs an edit, such as --ablate.")
        return self


def as_direction(given: Any) -> "Direction":
    return bailscope.directions.load(given) if isinstance(given, str | os.PathLike) else given
