"""A progress bar in tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from bailscope.models.model import Model


@contextmanager
def token_bar(model: Model, total: int | None, shown: bool = True) -> Iterator[Any]:
    """Counts the tokens that the model runs. Those that it recalls from disk are not run."""
    # A log file gets a line now and then, where a terminal redraws one.
    bar = tqdm(total=total, unit=" tokens", disable=not shown, smoothing=0, leave=False)
    if shown and not getattr(getattr(bar, "fp", None), "isatty", lambda: True)():
        bar.mininterval = 20
    with bar, model.host.counting(bar.update):
        yield bar
