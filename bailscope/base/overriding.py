"""Replace something of another library's for a while."""

from collections.abc import Iterator, MutableMapping
from contextlib import contextmanager
from typing import Any


@contextmanager
def overridden(names: MutableMapping[str, Any], **values: object) -> Iterator[None]:
    """`names` is the environment, or the `vars` of a module or an object."""
    earlier = {name: names[name] for name in values if name in names}
    names.update(values)
    try:
        yield
    finally:
        for name in values.keys() - earlier.keys():
            del names[name]
        names.update(earlier)
