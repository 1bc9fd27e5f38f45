"""A method is a function from two classes to one direction, or to several in order of weight.

Each module here has one as `METHOD`, which goes by the module's name.
"""

from collections.abc import Callable
from importlib import import_module

from jaxtyping import Float
from torch import Tensor

from bailscope.base import option_names
from bailscope.directions.classes import Classes

Method = Callable[[Classes], Float[Tensor, "... d_model"]]


def named(method: str | Method) -> Method:
    if callable(method):
        return method
    option_names.require("method", method, option_names.METHODS)
    return import_module(f"{__name__}.{method}").METHOD


def name_of(method: str | Method) -> str:
    return str(getattr(method, "__name__", method))


def needs_non_targets(method: str | Method) -> bool:
    return getattr(named(method), "needs_non_targets", False)
