"""How fast a model runs here, and a progress bar in tokens."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from tqdm.auto import tqdm

from bailscope.models.engine import Editor, Query
from bailscope.models.model import Model

_TIMED_TOKENS = 96


def tokens_per_second(model: Model) -> float:
    engine = model._engine
    queries = [Query(((1,), (token,)), [range(1, 2)]) for token in range(2, 2 + _TIMED_TOKENS)]
    vocabulary = model.module.get_input_embeddings().num_embeddings
    queries = queries[: vocabulary - 2]
    start = time.perf_counter()
    with engine.network.inference():
        list(engine.read(queries, Editor(), [model.n_layers]))
    return len(queries) / (time.perf_counter() - start)


@contextmanager
def token_bar(model: Model, total: int | None, shown: bool = True) -> Iterator[Any]:
    """Counts the tokens that the model runs. Those that it recalls from disk are not run."""
    # A log file gets a line now and then, where a terminal redraws one.
    bar = tqdm(total=total, unit=" tokens", disable=not shown, smoothing=0, leave=False)
    if shown and not getattr(getattr(bar, "fp", None), "isatty", lambda: True)():
        bar.mininterval = 20
    engine = model._engine
    earlier, engine.on_tokens = engine.on_tokens, bar.update
    try:
        yield bar
    finally:
        engine.on_tokens = earlier
        bar.close()
