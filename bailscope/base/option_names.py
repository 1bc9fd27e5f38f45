"""The names that options take. They are apart from their code, which is slow to import."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from pkgutil import iter_modules

from bailscope.base.errors import BailscopeError

METHODS = tuple(
    each.name for each in iter_modules([f"{Path(__file__).parents[1]}/directions/methods"])
)
# Edits at one layer, which `bailscope methods` ranks beside the directions' ablations.
LAYER_EDITS = ("affine", "leace")
SELECTIONS = ("ablation", "published", "cosmic")


def require(kind: str, name: object, names: Collection[str]) -> None:
    if name not in names:
        advice = suggestion(name, names)
        raise BailscopeError(f"No {kind} {name!r}: use {', '.join(names)}.{advice}")


def suggestion(name: object, names: Iterable[object]) -> str:
    """A sentence to add to a complaint, if one of `names` is close."""
    spellings = {str(each).lower(): each for each in names}
    near = get_close_matches(str(name).lower(), spellings, n=1, cutoff=0.7)
    return f" Did you mean {spellings[near[0]]}?" if near else ""
