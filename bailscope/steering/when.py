"""Conditional steering: an edit for some prompts only."""

import operator
from dataclasses import KW_ONLY, dataclass, replace

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.engine.rewrites import Rewrite, Stream
from bailscope.steering.edit import Edit, Vector
from bailscope.steering.gates import Gate


@dataclass(frozen=True, eq=False, repr=False)
class When(Edit):
    """Apply an edit only to the prompts for which a gate opens.

    The edit becomes h + g × (edit(h) − h). The gate reads g once from the unedited prompt, and it
    then holds for every token of that prompt and its reply. `allow_other_model` lets the gate use
    directions that were fitted on another model.
    """

    gate: Gate
    edit: Edit
    _: KW_ONLY
    allow_other_model: bool = False

    def __post_init__(self) -> None:
        if not (isinstance(self.gate, Gate) and isinstance(self.edit, Edit)):
            raise BailscopeError("When takes a gate, then an edit.")

    def __repr__(self) -> str:
        return f"When({self.gate!r}, {self.edit!r})"

    def rewrites(self, stream: Stream) -> list[Rewrite]:
        self.gate.check(stream, self.allow_other_model)
        rewrites = self.edit.rewrites(stream)
        for each in rewrites if self.gate.is_soft else ():
            _require_divisible(each)
        return [replace(each, gates=(*each.gates, self.gate)) for each in rewrites]

    @property
    def hash(self) -> str:
        return store.digest("When", self.gate.hash, self.edit.hash)

    @property
    def directions(self) -> tuple[Vector, ...]:
        return (*self.edit.directions, *self.gate.directions)

    @property
    def fitted(self) -> tuple[object, ...]:
        return (*self.edit.fitted, *self.gate.directions)


def _require_divisible(rewrite: Rewrite) -> None:
    adds = getattr(rewrite.function, "function", None) is operator.add
    if len(rewrite.layers) > 1 and not adds:
        raise BailscopeError(
            "Part of an edit, taken again at every layer, soon adds up to all of it. "
            "Use a hard gate, or give the edit one layer."
        )
    if rewrite.routers and rewrite.function.operands[-1].any():
        raise BailscopeError("An expert is on or it is not, so use a hard gate to switch one on.")
