"""Settings that are declared once, and serve as Python arguments, flags and a file's keys."""

import inspect
from collections.abc import Callable, Collection, Iterable
from dataclasses import fields
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar, get_type_hints

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from bailscope.base import option_names
from bailscope.base.errors import BailscopeError

Function = TypeVar("Function", bound=Callable[..., Any])

Count = Annotated[int, Field(gt=0), "a whole number from 1 up"]
# A flag gives every position or place as text, and some of them are numbers.
NameOrNumber = Annotated[
    int | str, BeforeValidator(lambda e: int(e) if str(e).removeprefix("-").isdecimal() else e)
]
# For a field that is a tuple, and may be given one value alone.
OneOrMore = BeforeValidator(
    lambda given: (
        list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    )
)


class Option:
    """Annotates a field. One with no `help` has no flag, and `flag` is passed on to argparse.

    Text must be `among` the given names. A `path` in a file is relative to that file. Unless it
    is not `planned`, a change to the option makes a finished run out of date.
    """

    def __init__(
        self,
        help: str | None = None,
        *,
        among: Collection[str] = (),
        group: str = "",
        path: bool = False,
        in_file: bool = True,
        planned: bool = True,
        **flag: Any,
    ) -> None:
        self.help, self.among, self.group, self.flag = help, among, group, flag
        self.path, self.in_file, self.planned = path, in_file, planned


class Options(BaseModel):
    """Make one with `of`. A field's description says what it should be, for the complaint."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def of(cls, **given: Any) -> Self:
        if unknown := sorted(given.keys() - cls.model_fields.keys()):
            raise TypeError(f"There is no argument {unknown[0]!r}.")
        for name, option in cls.declared().items():
            if name in given and option.flag.get("metavar") in ("FILE", "DIR"):
                given[name] = _expanded(given[name])
        try:
            return cls(**given)
        except ValidationError as error:
            name = "".join(map(str, error.errors()[0]["loc"][:1]))
            expected = cls.model_fields[name].description if name else None
            raise _complaint(error, name, given.get(name), expected) from None

    @classmethod
    def out_of(cls, given: dict[str, Any]) -> Self:
        """From those of `given` that are its own, which are removed."""
        return cls.of(**{name: given.pop(name) for name in cls.model_fields if name in given})

    @classmethod
    def declared(cls) -> dict[str, Option]:
        return {
            name: next((each for each in field.metadata if isinstance(each, Option)), Option())
            for name, field in cls.model_fields.items()
        }

    @classmethod
    def taken_by(cls, function: Function) -> Function:
        """Show these as the arguments of a function that passes its `**options` to `of`."""
        signature, keyword = inspect.signature(function), inspect.Parameter.KEYWORD_ONLY
        *own, rest = signature.parameters.values()
        listed = [
            inspect.Parameter(name, keyword, default=field.default, annotation=field.annotation)
            for name, field in cls.model_fields.items()
            if name not in signature.parameters
        ]
        function.__signature__ = signature.replace(parameters=[*own, *listed, rest])  # type: ignore[attr-defined]
        return function

    def changed(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def _at_most_one(self, *names: str) -> None:
        if len(given := [name for name in names if getattr(self, name)]) > 1:
            raise BailscopeError(f"{' and '.join(given)} cannot go together.")

    @model_validator(mode="after")
    def _among_their_names(self) -> Self:
        for name, option in self.declared().items():
            value = getattr(self, name)
            for each in value if isinstance(value, list | tuple) else [value]:
                if option.among and isinstance(each, str):
                    option_names.require(name.removesuffix("s"), each, option.among)
        return self


class Checked:
    """For a frozen dataclass whose fields pydantic checks, in its subclasses too. Text at the end
    of an annotation says what the field should be."""

    def __post_init__(self) -> None:
        owner: Any = next(each for each in type(self).__mro__ if Checked in each.__bases__)
        for name, (adapter, expected) in _checks(owner).items():
            try:
                object.__setattr__(self, name, adapter.validate_python(getattr(self, name)))
            except ValidationError as error:
                raise _complaint(error, name, getattr(self, name), expected) from None


@cache
def _checks(owner: Any) -> dict[str, tuple[TypeAdapter[Any], str | None]]:
    hints = get_type_hints(owner, include_extras=True)
    lasts = {e.name: getattr(hints[e.name], "__metadata__", [None])[-1] for e in fields(owner)}
    return {n: (TypeAdapter(hints[n]), e if isinstance(e, str) else None) for n, e in lasts.items()}


def _expanded(given: Any) -> Any:
    if isinstance(given, list):
        return list(map(_expanded, given))
    return str(Path(given).expanduser()) if isinstance(given, str) and given[:2] == "~/" else given


def _complaint(
    error: ValidationError, name: str, value: object, expected: str | None = None
) -> BailscopeError:
    first = error.errors()[0]
    if isinstance(own := first.get("ctx", {}).get("error"), BailscopeError):
        return own
    expected = expected or first["msg"].removeprefix("Input should be ")
    return BailscopeError(f"{name} should be {expected}, not {value!r:.40}.")
