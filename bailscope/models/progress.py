"""Progress bars. A terminal redraws one, and a log file gets a line a minute."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tqdm.auto import tqdm

if TYPE_CHECKING:
    from bailscope.models.model import Model

_SECONDS_BETWEEN_LINES = 60


def bar(total: int | None, unit: str, shown: bool) -> Any:
    options: dict[str, Any] = {"total": total, "unit": f" {unit}", "smoothing": 0, "leave": False}
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        seconds = dict.fromkeys(("mininterval", "maxinterval", "delay"), _SECONDS_BETWEEN_LINES)
        options |= {"file": _Lines(), "ncols": 0, "miniters": 1, **seconds}
    return tqdm(disable=not shown, **options)


@contextmanager
def token_bar(model: "Model", total: int, shown: bool = True) -> Iterator[Any]:
    """Counts the tokens that the model runs, or a server's requests. The `total` is an estimate,
    and what is recalled from disk is not run."""

    def count(done: int) -> None:
        own.total = max(own.total, own.n + done)
        own.update(done)

    own = bar(total, "requests" if model.endpoint else "tokens", shown)
    with own, model.host.counting(count):
        yield own


class _Lines(io.TextIOBase):
    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr)
        return len(text)
