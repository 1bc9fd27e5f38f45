"""Each module here is one behaviour, and says in its `DEFINITION` all that it brings."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from pkgutil import iter_modules
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from bailscope.evals.behaviour import Behaviour
    from bailscope.evals.definition import Definition


@cache
def definitions() -> "dict[str, Definition]":
    names = (each.name for each in iter_modules(__path__))
    return {name: import_module(f"{__name__}.{name}").DEFINITION for name in names}


def makers() -> "dict[str, Callable[..., Behaviour]]":
    """By each name under which a study or a sweep can ask a behaviour."""
    return {
        name: make
        for own, each in definitions().items()
        for name, make in (
            {own: each.behaviour} if each.in_study is None else each.in_study
        ).items()
    }
