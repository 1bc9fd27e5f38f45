"""Threads that run one at a time, and give way only while they wait for a worker.

So the code between two jobs needs no locks. Tokenizers in particular are not safe to share.
"""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from bailscope.models.engine.runner import Done, Given


class Baton:
    def __init__(self) -> None:
        self._lock, self._thread = threading.Lock(), threading.local()

    def map(
        self, function: Callable[[Given], Done], things: Iterable[Given], at_once: int
    ) -> Iterator[Done]:
        def holding(thing: Given) -> Done:
            with self._lock:
                self._thread.runs_in_relay = True
                return function(thing)

        listed = list(things)
        with self.waiting(), ThreadPoolExecutor(at_once) as threads:
            return iter(list(threads.map(holding, listed)))

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if not getattr(self._thread, "runs_in_relay", False):
            yield
            return
        self._lock.release()
        try:
            yield
        finally:
            self._lock.acquire()
