"""A published protocol is a set of defaults for an eval's options."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any

from bailscope.base.errors import BailscopeError
from bailscope.base.options import Options

_DEPARTURES = (
    *("items", "limit", "wording", "prefix", "conditions", "questions", "reply", "explanation"),
    *("rollouts", "temperature", "max_new_tokens", "exact", "lenient", "keep_labels"),
    "layout",
)


class Protocol(Options):
    """A subclass declares `protocol` with its one name, and any options that go with it."""

    protocol: str | None = None

    @abstractmethod
    def defaults(self, model: str, given: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The options that it sets, and what a reader should know of them."""

    def under(self, given: dict[str, Any], model: str) -> tuple[dict[str, Any], list[str]]:
        """The `given` options laid over the protocol's, with notes for the run."""
        if self.protocol is None:
            if own := sorted(self.model_dump(exclude_defaults=True)):
                raise BailscopeError(f"--{own[0].replace('_', '-')} needs --protocol.")
            return given, []
        given = {name: each for name, each in given.items() if each is not None}
        defaults, notes = self.defaults(model, given)
        changed = [n for n in _DEPARTURES if n in given and given[n] != defaults.get(n, False)]
        but = f", except for what you set: {', '.join(changed)}" if changed else ""
        return defaults | given, [f"This run follows the protocol {self.protocol}{but}.", *notes]
