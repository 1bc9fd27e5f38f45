"""Each module here is one behaviour, and says in its `DEFINITION` all that it brings."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bailscope.evals.definition import Definition


@cache
def definitions() -> "dict[str, Definition]":
    names = (each.name for each in iter_modules(__path__))
    return {name: import_module(f"{__name__}.{name}").DEFINITION for name in names}
