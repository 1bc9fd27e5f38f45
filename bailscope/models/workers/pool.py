"""Run a model's jobs on Ray workers that each hold a copy of it, and outlive any one of them."""

import logging
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

import ray
import torch

from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.overriding import overridden
from bailscope.models.engine import runner
from bailscope.models.engine.engine import Engine
from bailscope.models.engine.runner import Done, Given, InProcess, Outline
from bailscope.models.workers import session
from bailscope.models.workers.turn_taking import Baton

_log = logging.getLogger(__name__)

_ATTEMPTS = 4
_PATIENCE_SECONDS = 3600
_LOSSES = (ray.exceptions.RayActorError, ray.exceptions.OutOfMemoryError)


class _Worker:
    def load(self, load: Callable[[], InProcess], threads: int) -> tuple[Outline, str, str]:
        torch.set_num_threads(threads)
        self._local = local = load()
        return local.outline, local.fingerprint, local.run(runner.build)

    def run(self, job: Callable[[Engine], Done]) -> tuple[Done, int]:
        counts: list[int] = []
        with self._local.counting(counts.append):
            return self._local.run(job), sum(counts)


class Pool(runner.Runner):
    """Work starts once one worker has loaded. Others join as they do, and so do replacements."""

    def __init__(
        self,
        name: str,
        load: Callable[[], InProcess],
        address: str | None,
        allocate: Callable[[], session.Allocation],
    ) -> None:
        self._name, self._load, self._baton = name, load, Baton()
        self._on_tokens: Callable[[int], object] = lambda count: None
        self._hired: list[Any] = []
        self._started: set[Any] = set()
        self._idle: queue.SimpleQueue[tuple[Any, Future[Any]]] = queue.SimpleQueue()
        self._hiring, self._closed = threading.Lock(), False
        self._leave = session.join(address)
        try:
            self._allocation = allocate()
            self.workers = self._allocation.workers
            for _ in range(self.workers):
                self._hire()
            self._loaded: tuple[Outline, str, str] | None = None
            self.run(_nothing)
        except BaseException:
            self.close()
            raise
        assert self._loaded is not None
        outline, self.fingerprint, _ = self._loaded
        self.outline = replace(outline, name=self._name)

    def run(self, job: Callable[[Engine], Done]) -> Done:
        if self._closed:
            raise BailscopeError(f"The workers of {self._name} have been ended; load it again.")
        for _ in range(_ATTEMPTS * self.workers):
            try:
                with self._baton.waiting():
                    done, tokens = self._attempt(job)
            except _LOSSES as error:
                loss = first_line(error)
                _log.info("A worker was lost; its job goes to another, and it is replaced.")
            except ray.exceptions.RayTaskError as error:
                raise error.cause from error
            else:
                self._on_tokens(tokens)
                return done
        raise BailscopeError(f"Every worker that is given one job dies, last with: {loss}")

    def map(self, function: Callable[[Given], Done], things: Iterable[Given]) -> Iterator[Done]:
        return self._baton.map(function, things, at_once=2 * self.workers)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[None]:
        return overridden(vars(self), _on_tokens=on_tokens)

    def close(self) -> None:
        with self._hiring:
            was_open, self._closed = not self._closed, True
        if was_open:
            for worker in self._hired:
                ray.kill(worker)
            self._leave()

    def _attempt(self, job: Callable[[Engine], Done]) -> tuple[Done, int]:
        worker, loading = self._next_free()
        try:
            self._admit(loading.result())
            done = ray.get(worker.run.remote(job))
        except _LOSSES:
            self._hire(in_place_of=worker)
            raise
        except BaseException:
            self._idle.put((worker, loading))
            raise
        self._idle.put((worker, loading))
        return done

    def _next_free(self) -> tuple[Any, Future[Any]]:
        """A worker may load or work for as long as it needs, but Ray may never find one a place."""
        while True:
            had_any = bool(self._started)
            with suppress(queue.Empty):
                return self._idle.get(timeout=_PATIENCE_SECONDS)
            if not (had_any or self._started):
                raise BailscopeError("Ray has started no worker for an hour; see `ray status`.")

    def _admit(self, loaded: tuple[Outline, str, str]) -> None:
        self._loaded = self._loaded or loaded
        if loaded[1:] != self._loaded[1:]:
            raise BailscopeError(
                f"The workers hold different copies of {self._name}: its files, its dtype, or "
                "the versions of bailscope, torch or transformers differ between machines."
            )

    def _hire(self, in_place_of: Any = None) -> None:
        with self._hiring:
            if self._closed:
                return
            if in_place_of is not None:
                ray.kill(in_place_of)
                self._started.discard(in_place_of)
            self._hired.append(
                worker := ray.remote(_Worker).options(**self._allocation.options).remote()
            )
            starting = worker.__ray_ready__.remote().future()
            loading = worker.load.remote(self._load, self._allocation.threads).future()
        starting.add_done_callback(partial(self._start, worker))
        loading.add_done_callback(partial(self._arrive, worker))

    def _start(self, worker: Any, starting: Future[Any]) -> None:
        if not starting.exception():
            self._started.add(worker)

    def _arrive(self, worker: Any, loading: Future[Any]) -> None:
        self._idle.put((worker, loading))


def _nothing(engine: Engine) -> None:
    """A job that ends as soon as some worker has loaded."""
