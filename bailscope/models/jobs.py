"""Give jobs to a model's runner, unless their results can be recalled."""

import copy
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.models.chat.prompt import Prompt
from bailscope.models.engine import weights
from bailscope.models.engine.engine import Engine, Tensors
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.rewrites import Rewriting, Stream
from bailscope.models.engine.runner import Done, Given, InProcess, Runner, identity, rounded
from bailscope.models.host import Host
from bailscope.models.result_cache import ResultCache

# The unit in which work is cached and given to a worker, so also the most that a kill loses.
ROWS_PER_JOB = 128


class Jobs(Host):
    def __init__(self, runner: Runner) -> None:
        self.runner, self.outline = runner, runner.outline
        self.name, self.at_once = runner.outline.name, 2 * runner.workers
        self.cache: ResultCache | None = None
        self._weights: str | None = None
        self._awaited_layer, self._rounds = 0, False
        self._stamp: object = None

    def resumable(self, folder: Path) -> Self:
        twin = copy.copy(self)
        twin._weights = self._identity
        twin.cache, twin._stamp = ResultCache(folder, twin._weights), self._stamp_now
        return twin

    def rounding(self) -> Self:
        """With products in bfloat16, whose results are never taken for exact ones."""
        twin = copy.copy(self)
        twin._rounds, twin._weights = True, None
        return twin.resumable(self.cache.folder) if self.cache else twin

    def for_sweep(self, edits: Sequence[Rewriting | None] = ()) -> Self:
        twin = copy.copy(self)
        firsts = (Placement(edit.rewrites(self.stream)).first_layer for edit in edits if edit)
        twin._weights = self._weights or uuid.uuid4().hex
        twin._awaited_layer = min(filter(None, firsts), default=0)
        return twin

    def run(self, job: Callable[[Engine], Done]) -> Done:
        return self.runner.run(partial(rounded, self._rounds, job))

    def map(self, function: Callable[[Given], Done], things: Iterable[Given]) -> Iterator[Done]:
        return self.runner.map(function, things)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[Any]:
        return self.runner.counting(on_tokens)

    def close(self) -> None:
        self.runner.close()

    @property
    def stream(self) -> Stream:
        outline = self.outline
        experts = outline.experts, outline.experts_per_token
        return Stream(outline.n_layers, outline.d_model, self.runner.fingerprint, *experts)

    @property
    def engine(self) -> Engine:
        if not isinstance(self.runner, InProcess):
            raise BailscopeError(f"The weights of {self.name} are on its workers, not here.")
        return self.runner.engine

    def _compute(
        self,
        request: object,
        prompts: list[Prompt],
        edit: Rewriting | None,
        task: Callable[[list[Any], Engine], Tensors],
        as_row: Callable[[Prompt], object],
        extras: Sequence[object] | None = None,
        size: int = ROWS_PER_JOB,
        keeps_prefixes: bool = False,
    ) -> Tensors:
        """`task` on each prompt `as_row`, paired with any extra, such as a seed. Workers are sent
        only those, so they need no tokenizer."""

        def compute(rows: slice) -> Tensors:
            given = list(map(as_row, prompts[rows]))
            if extras is not None:
                given = list(zip(given, extras[rows], strict=True))
            return self.run(partial(task, given))

        def name_of(rows: slice) -> object:
            asked = [(p.tokens, p.length, p.passages, p.stems, p.amounts) for p in prompts[rows]]
            return request, edit and edit.hash, asked, extras and extras[rows]

        def recall(start: int) -> Tensors:
            rows = slice(start, start + size)
            if self.cache is None:
                return compute(rows)
            return self.cache.recall(name_of(rows), partial(compute, rows))

        if not prompts or (self.cache is None and isinstance(self.runner, InProcess)):
            if prompts and keeps_prefixes and self.engine.prefixes and not self._rounds:
                name = store.digest(name_of(slice(None)))
                return self.engine.once(name, partial(compute, slice(None)))
            return compute(slice(None))
        parts = list(self.map(recall, range(0, len(prompts), size)))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    @property
    def _identity(self) -> str:
        exact = self.runner.run(identity)
        return store.digest(exact, "rounded") if self._rounds else exact

    @property
    def _stamp_now(self) -> object:
        """Workers' weights, and those that were never handed out, cannot change."""
        can_change = isinstance(self.runner, InProcess) and not self.engine.prefixes
        return weights.stamp(self.engine.network.backend) if can_change else None

    def _placement(self, edit: Rewriting | None) -> Placement:
        if self.cache and self._stamp != self._stamp_now:  # Such as an adapter that was turned off.
            vars(self).update(vars(self.resumable(self.cache.folder)))
        if edit is not None and not hasattr(edit, "rewrites"):
            raise BailscopeError(
                f"This takes one edit, and not a {type(edit).__name__}. Chain edits with >>, or "
                "give a dictionary of them to evals.run."
            )
        rewrites = [] if edit is None else edit.rewrites(self.stream)
        # Rounding depends on which tokens run together, and a resumed run must round alike.
        keeps_prefixes = isinstance(self.runner, InProcess) and not (self.cache or self._rounds)
        named = (edit.hash if edit else "none") if keeps_prefixes else None
        return Placement(rewrites, self._weights, self._awaited_layer, named)
