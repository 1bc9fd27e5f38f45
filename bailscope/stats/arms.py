"""An arm is an edit with a role in an experiment. Its name is only for display."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, TypeVar

import pandas as pd

from bailscope.base.errors import BailscopeError

if TYPE_CHECKING:
    from bailscope.steering import Edit

Target = TypeVar("Target")

UNEDITED = "none"

_NAME = re.compile(
    r"(?:(?P<edit>\w+):)?"
    r"(?:random(?:_?(?P<control>\d+)(?:-(?P<control_for>.+?))?)?(?:\+(?!hold:)\w+:random\d*)*"
    r"|(?P<direction>.*?)(?:-without-(?P<without>.+?))?)"
    r"(?:\+hold:(?P<held>.+?))?(?:@(?P<dose>-?\d*\.?\d+(?:e[+-]?\d+)?))?",
    re.DOTALL,
)


@dataclass(frozen=True)
class Role:
    """What an arm is. Trials and effects have each field as a column, such as `arm_dose`.

    `edit` says what is done, such as ablate or add. It is done to the fitted `direction`, less its
    part along `without`, while `held` keeps its unedited value. A random arm has the number of its
    `control` instead, and is matched to `control_for` or else to every direction under that edit.
    A `swept` dose is one of a curve, and not the one that the verdict uses.
    """

    edit: str = ""
    direction: str = ""
    dose: float | None = None
    swept: bool = False
    control: int | None = None
    control_for: str = ""
    without: str = ""
    held: str = ""

    @staticmethod
    def named(name: str) -> Role:
        """For a table whose arms have only a name, as a script's plain edits do."""
        if name == UNEDITED or not (found := _NAME.fullmatch(str(name))):
            return Role()
        parts: dict[str, Any] = found.groupdict("")
        dose, number = parts.pop("dose"), parts.pop("control")
        control = int(number or 0) if found["direction"] is None else None
        return Role(**parts, dose=float(dose) if dose else None, swept=bool(dose), control=control)

    @staticmethod
    def of(row: Mapping[str, Any]) -> Role:
        """From a row of trials or effects."""
        cells = ((column.removeprefix("arm_"), row.get(column)) for column in COLUMNS)
        given = {name: cell for name, cell in cells if pd.notna(cell) and cell != ""}
        if "edit" not in given:
            return Role.named(row["arm"])
        return Role(**{name: _READ.get(name, str)(cell) for name, cell in given.items()})

    @property
    def is_control(self) -> bool:
        return self.control is not None

    @property
    def is_main(self) -> bool:
        """A fitted direction at the chosen dose."""
        return not (self.is_control or self.swept)

    @property
    def is_follow_up(self) -> bool:
        return bool(self.without or self.held)

    @property
    def name(self) -> str:
        return self._written(f"random{self.control}")

    @property
    def group(self) -> str:
        """The name that the controls of one kind have in common."""
        return self._written("random")

    def controls(self, other: Role) -> bool:
        alike = self.edit == other.edit and self.swept == other.swept
        alike = alike and (not self.swept or self.dose == other.dose)
        return self.is_control and alike and self.control_for in ("", other.direction)

    def _written(self, random: str) -> str:
        parts = {
            "": random if self.is_control else self.direction,
            "-": self.control_for,
            "-without-": self.without,
            "+hold:": self.held,
            "@": f"{self.dose:g}" if self.swept else "",
        }
        marked = "".join(mark + part for mark, part in parts.items() if part)
        return f"{self.edit}:{marked}" if self.edit else marked


COLUMNS = [f"arm_{each.name}" for each in fields(Role)]
_READ: dict[str, Callable[[Any], Any]] = {
    "dose": float,
    "control": lambda cell: int(float(cell)),
    "swept": lambda cell: str(cell).lower() == "true",  # It may have been through a CSV file.
}


@dataclass(frozen=True)
class Arm:
    """`on` names the behaviours to measure under the edit; None is all of them. With no `role`,
    that is read from the name under which the arm is run."""

    edit: Edit
    on: tuple[str, ...] | None = None
    role: Role | None = None


def assigned(
    role: Role, fitted: Mapping[str, Target], controls: Mapping[str, Sequence[Target]]
) -> dict[Role, Target]:
    """`role` for each fitted target, then for the random ones, by what they are controls for."""
    roles = {replace(role, direction=name): each for name, each in fitted.items()}
    for name, drawn in controls.items():
        roles |= {replace(role, control=n, control_for=name): each for n, each in enumerate(drawn)}
    if len({each.name for each in roles}) < len(roles):
        raise BailscopeError("A direction has the name of a control, such as random0; rename it.")
    return roles


def matched(
    make: Callable[[Target], Edit],
    role: Role,
    fitted: Mapping[str, Target],
    controls: Mapping[str, Sequence[Target]] | None = None,
    on: tuple[str, ...] | None = None,
) -> dict[str, Arm]:
    """Arms and their controls, whose edits are all made in the one way."""
    roles = assigned(role, fitted, controls or {})
    return {own.name: Arm(make(each), on, own) for own, each in roles.items()}


def roles_in(table: pd.DataFrame) -> dict[str, Role]:
    rows = table.drop_duplicates("arm").filter(["arm", *COLUMNS]).to_dict("records")
    return {row["arm"]: Role.of(row) for row in rows}


def each_role(table: pd.DataFrame, read: Callable[[Role], object]) -> pd.Series:
    """A value for each row, from its arm's role."""
    values = {arm: read(role) for arm, role in roles_in(table).items()}
    return table["arm"].astype(object).map(values)


def where(table: pd.DataFrame, test: Callable[[Role], object]) -> pd.Series:
    return each_role(table, lambda role: bool(test(role))).astype(bool)


def with_roles(table: pd.DataFrame, roles: Mapping[str, Role]) -> pd.DataFrame:
    rows = [astuple(roles.get(arm, Role())) for arm in table["arm"].unique()]
    types = {"arm_dose": float, "arm_swept": bool, "arm_control": "Int64"}
    columns = pd.DataFrame(rows, pd.Index(table["arm"].unique()), COLUMNS).astype(types)
    return table.assign(**columns.loc[table["arm"]].set_axis(table.index))
