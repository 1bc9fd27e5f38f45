"""Progress bars. A terminal redraws one, and a log file gets a line a minute, and the last."""

import io
import math
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

if TYPE_CHECKING:
    from bailscope.models.model import Model

_SECONDS_BETWEEN_LINES = 60
_NEARLY_DONE = 0.98


def bar(total: int | None, unit: str, shown: bool) -> Any:
    options: dict[str, Any] = {"total": total, "unit": f" {unit}", "smoothing": 0, "leave": False}
    in_notebook = "IPython" in sys.modules and sys.modules["IPython"].get_ipython()
    if not (in_notebook or sys.stderr.isatty()):
        options |= {"file": _Lines(), "ncols": 0, "miniters": 1}
    return tqdm(disable=not shown, **options)


@contextmanager
def token_bar(model: "Model", total: int, shown: bool = True) -> Iterator[Any]:
    """Counts the tokens that the model runs, or a server's requests. The `total` is an estimate,
    and what is recalled from disk is not run, so the bar fills only when the work ends."""

    def count(done: int) -> None:
        own.total = max(own.total, math.ceil((own.n + done) / _NEARLY_DONE))
        own.update(done)

    own = bar(total, "requests" if model.endpoint else "tokens", shown)
    with own, model.host.counting(count):
        yield own
        own.total, own.leave = own.n, bool(own.n)


class _Lines(io.TextIOBase):
    def __init__(self) -> None:
        self.due = time.monotonic() + _SECONDS_BETWEEN_LINES

    def write(self, text: str) -> int:
        if text.strip() and (time.monotonic() >= self.due or "100%" in text):
            print(text.strip(), file=sys.stderr)
            self.due = time.monotonic() + _SECONDS_BETWEEN_LINES
        return len(text)
