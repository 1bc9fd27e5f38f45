"""What a study compares, and on what terms. All of it is fixed before any item is run.

Each field is an argument of `study.run`, a flag, a key of a study file and a part of the plan.
"""

import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import Field, field_validator, model_validator

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, Option
from bailscope.study.options import Comparing, Pair, require_two

if TYPE_CHECKING:
    from bailscope.comparison.paths.questions import Questions
    from bailscope.evals import Behaviour
    from bailscope.models.model import Model

# A name is part of a file's name, and must not pass for that of a control.
_TAKEN = r"random\d*|none|placebo|decision|apart|harm|judged_refusal|(?:own_)?reply(?:_placebo)?"
_NAME = re.compile(rf"(?!(?:{_TAKEN}|unrelated)$)[a-z][a-z0-9_-]*")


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

    _is_judged: bool = True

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

    @property
    def has_objects(self) -> bool:
        """Whether a behaviour was given as an object, and not by its two questions."""
        return not all(isinstance(each, Mapping) for each in self.behaviours.values())

    def unjudged(self) -> Self:
        """For a rehearsal, whose made-up replies no judge should be loaded or paid to read."""
        twin = self.changed()
        twin._is_judged = False
        return twin

    def behaviour(self, name: str) -> "Behaviour":
        from bailscope.evals.judges import Unread

        is_own = name in self.behaviours
        found: Any = self.made("spice" if is_own else name)
        found = _defined(name, self.behaviours[name], found) if is_own else found
        has_judge = any(each.name == "judge" for each in fields(found))
        return replace(found, judge=Unread()) if has_judge and not self._is_judged else found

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
            "order_of_causes": list(self.causes),  # The first one gets the most twins.
            "wordings": list(map(asdict, self.wordings)),
        }

    _none_is_none = field_validator("behaviours", "causes", mode="before")(lambda each: each or {})

    @model_validator(mode="after")
    def _can_be_asked(self) -> Self:
        require_two(self.compare)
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
