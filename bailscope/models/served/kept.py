"""A server's answers, kept so that none is paid for twice, and checked to be still its own."""

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.served.answers import Json, as_reply, likeliest

_CHECKS = 3
# Even a greedy answer varies a little with the server's load, and more so the longer it runs.
_SAME_CHARACTERS, _SAME_PROBABILITY = 40, 0.05


class Kept:
    """With no `folder`, an answer is kept only until a call has delivered it."""

    def __init__(self, folder: Path | None = None) -> None:
        self._folder, self._undelivered, self._current = folder, dict[str, Json](), set[str]()
        self._checks_left = _CHECKS

    def recall(self, name: str) -> Json | None:
        if self._folder:
            with suppress(BailscopeError):  # A missing or damaged file is asked for again.
                return store.read_json(self._folder / f"{name}.json")
        return self._undelivered.get(name)

    def keep(self, name: str, answer: Json) -> None:
        self._current.add(name)
        if self._folder:
            store.write_json(self._folder / f"{name}.json", answer)
        else:
            self._undelivered[name] = answer

    def delivered(self, names: Iterable[str]) -> None:
        for name in names:
            self._undelivered.pop(name, None)

    def require_current(self, recalled: Mapping[str, Json], ask: Callable[[str], Json]) -> None:
        """An address and a name can come to stand for another model, so a few of an earlier run's
        requests are made again. A new answer counts only if the server gives it twice."""
        old = [n for n, each in recalled.items() if n not in self._current and "choice" in each]
        checked = old[:: max(1, len(old) // _CHECKS)][: self._checks_left]
        self._checks_left -= len(checked) * (len(old) > 1)  # A lone greeting shows little.
        self._current.update(checked)
        changes = 0
        for name in checked:
            fresh = ask(name)
            changes += not _alike(fresh, recalled[name]) and _alike(fresh, ask(name))
        if 2 * changes > len(checked):
            raise BailscopeError(
                f"The server no longer gives the answers that are kept in {self._folder}, so its "
                "model has changed. Choose another --out, or delete that folder."
            )


def _alike(one: Json, other: Json) -> bool:
    if one.get("model") and other.get("model") and one["model"] != other["model"]:
        return False
    first, second = ({token: math.exp(p) for token, p in likeliest(each)} for each in (one, other))
    if first and second:  # Its one token was sampled.
        gaps = (abs(first.get(token, 0) - second.get(token, 0)) for token in first | second)
        return max(gaps) < _SAME_PROBABILITY
    return len({as_reply(each).raw[:_SAME_CHARACTERS] for each in (one, other)}) == 1
