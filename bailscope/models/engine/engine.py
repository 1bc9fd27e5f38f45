"""Run many token sequences through a network: choose the route, pack, and run the packs."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

import torch
from cachetools import LRUCache
from jaxtyping import Int
from torch import Tensor

from bailscope.base import store
from bailscope.models.engine import anatomy, lockstep, pace
from bailscope.models.engine.attention import sight_in
from bailscope.models.engine.kv_cache import SlotCache
from bailscope.models.engine.network import Network, Pass
from bailscope.models.engine.out_of_memory import TooLong, is_out_of_memory
from bailscope.models.engine.packing import Key, Pack, Row, pack_together
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.prefixes import Prefixes
from bailscope.models.engine.routes import Routes
from bailscope.models.engine.seating import Room
from bailscope.models.engine.sending import sent

_log = logging.getLogger(__name__)

Done = TypeVar("Done")
Tensors = dict[str, Tensor]

# A stage has no mask to pay for, so it can be this many times as large as a tree.
_LARGER_STAGES = 4
# In float32: a step's logits and the last step's, a graph's own, the noise from which a token is
# drawn, and two copies where a family scales or caps them.
_BYTES_PER_LOGIT = 24
_REMEMBERED_RESULTS = 256


class Wanted(NamedTuple):
    """What to read from a pack, by the indices of its new tokens in rising order."""

    logits_at: Sequence[int]
    capture_at: Sequence[int] = ()
    layers: Sequence[int] = ()


class Earlier(NamedTuple):
    """Work from which a call's trees go on, in place of whatever the engine remembers. `start`
    gives a layer, and the unedited stream there at a pack's new tokens."""

    prefixes: Prefixes | None
    start: Callable[[Pack, Mapping[int, Row]], tuple[int, Tensor]] | None = None


class Engine:
    """Everything but making one needs the backend's `inference()`. With `owns_weights`, nobody
    else can change them, so prefixes are kept from one call to the next."""

    def __init__(self, network: Network, owns_weights: bool = False) -> None:
        self.network, self.pace = network, pace.on(network.device)
        self.on_tokens: Callable[[int], object] = lambda count: None
        self.pack_tokens = self.pace.pack_tokens
        self.remembered: LRUCache[object, Tensor] = LRUCache(self.pace.remembered_bytes, _size)
        self._results: LRUCache[str, Tensors] = LRUCache(_REMEMBERED_RESULTS)
        # The decoding steps that have run, by their rows and slots.
        self.steps = Counter[Hashable]()
        devices = {each.device for each in network.module.parameters()}
        self._devices = {network.device, *devices}
        is_current = network.device.type == "cuda" and (
            network.device.index == torch.cuda.current_device()
        )
        self.replays = is_current and len(self._devices) == 1 and network.backend.name == "torch"
        with network.backend.inference():
            self.routes = Routes(network)
            self.prefixes: Prefixes | None = None
            if owns_weights and self.routes.longest_packable:
                self.prefixes = Prefixes(self.cache_bytes // 2 // self.routes.cache_bytes[1])

    @cached_property
    def cache_bytes(self) -> int:
        return pace.cache_bytes(self._devices)

    def room(self, placement: Placement) -> Room:
        copies = 1 + placement.is_relative
        per_row, per_slot = (copies * each for each in self.routes.cache_bytes)
        per_row += logit_bytes(self.network.config)
        return Room(self.pace, self.cache_bytes, per_row, per_slot)

    def over_packs(
        self,
        rows: Mapping[int, Row],
        placement: Placement,
        work: Callable[[Pack, Callable[[Wanted], Pass]], Done],
        untouched: int = 0,
        most_rows: int | None = None,
        earlier: Earlier | None = None,
    ) -> Iterator[Done]:
        """`work` on each pack, which it runs with the function that it is given.

        The stream at layer `untouched` is remembered, and the same rows later start from it. When
        memory runs out, the rows that are left are packed again at half the size, which later
        calls keep to.
        """
        waiting, longest = dict(rows), self.routes.longest_packable
        unwatched = not self.network.backend.has_users_hooks()  # They must see every value.
        keeps = unwatched and untouched > 0 and longest and self.routes.starts_at(untouched)
        keep = untouched if keeps else None
        recalls = unwatched and not keeps and not placement.is_relative and placement.edit
        prefixes, resume = earlier or Earlier(self.prefixes if recalls else None)
        if prefixes and not earlier:
            prefixes.make_way_for(rows.values(), placement)

        def as_tree(pack: Pack, cache: SlotCache, name: object, start: Any, wanted: Wanted) -> Pass:
            start = resume(pack, rows) if resume else start
            cache.keep(pack.kept)
            if prefixes:
                cache.extend(prefixes.states, pack.recalled, start[0] if start else 0)
            step = self._prepare(pack.keys, pack.positions, placement, wanted)
            step.sight = sight_in(pack, self.routes.window, self.pace, self.network.device)
            step.cache, step.start, step.keep, step.only_where_read = cache, start, keep, unwatched
            self.run(step)
            self.remember((name, keep), step.kept)
            if prefixes and prefixes.has_room:
                self.network.require_sound(step.sound)
                prefixes.add(pack, rows, placement, cache)
            return step

        def packs() -> Iterator[tuple[Pack, Callable[[Wanted], Pass]]]:
            long = {row: each.keys for row, each in waiting.items() if len(each.keys) > longest}
            short = {
                row: replace(each, known=prefixes.known(each.keys, placement)) if prefixes else each
                for row, each in waiting.items()
                if row not in long
            }
            for pack in self._in_lockstep(long, placement):
                yield pack, partial(self.run_stages, pack, placement)
            trees, cache = list(pack_together(short, self.pack_tokens, most_rows)), SlotCache()
            names = [keep and _name_of(pack, rows, placement) for pack in trees]
            for pack, name, start in zip(trees, names, self._starts(names, keep or 0), strict=True):
                yield pack, partial(as_tree, pack, cache, name, start)

        while waiting:
            for number, (pack, run) in enumerate(packs()):
                try:
                    done = work(pack, run)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    self._back_off(pack, alone=not number and len(pack.paths) == 1)
                    break
                for row in pack.paths:
                    del waiting[row]
                yield done

    def staged(self, rows: lockstep.Sequences) -> Pack:
        """For rows that are all on one side of any rotary switch."""
        if not self.routes.branches_from_cache:
            return lockstep.pack(rows)
        switch = anatomy.rotary_switch(self.network.config)
        earliest = switch + 1 if switch and max(map(len, rows.values())) > switch else 1
        most_tokens = _LARGER_STAGES * self.pack_tokens
        return lockstep.pack(rows, lockstep.Cutting(earliest, most_tokens, self.pace.pass_cost))

    def run_stages(self, pack: Pack, placement: Placement, wanted: Wanted) -> Pass:
        """The last stage's pass, with what was read in all of them."""
        logits, residuals, start, cache = [], [], 0, None
        for stage in pack.stages:
            own = slice(start, start := start + len(stage.parents) * stage.width)
            weighed, captured = (
                [at - own.start for at in each if own.start <= at < own.stop]
                for each in (wanted.logits_at, wanted.capture_at)
            )
            # Only a pass that reaches the logits returns its cache.
            logits_at = weighed or [0] * (stage is not pack.stages[-1] or bool(wanted.logits_at))
            asked = Wanted(logits_at, captured, wanted.layers)
            step = self._prepare(pack.keys[own], pack.positions[own], placement, asked)
            step.rows, step.cache = len(stage.parents), cache
            if cache is not None:
                self.branch(cache, stage.parents, step.copies)
            self.run(step)
            self.network.require_sound(step.sound)
            cache = step.cache
            logits.append(step.logits[: len(weighed)])
            residuals.append(step.residuals)
        step.logits = torch.cat(logits) if wanted.logits_at else torch.empty(0, 0)
        step.residuals = {n: torch.cat([each[n] for each in residuals]) for n in wanted.layers}
        return step

    def branch(self, cache: Any, parents: Sequence[int], copies: int) -> None:
        """Give each row of the next pass a copy of its parent's part of a model's own cache."""
        if self.routes.batches:
            rows = [copies * parent + copy for parent in parents for copy in range(copies)]
            cache.reorder_cache(self.indices(rows))

    def run(self, step: Pass) -> None:
        self.network.run(step)
        self.on_tokens(step.copies * len(step.tokens))

    def indices(self, values: Sequence[int]) -> Int[Tensor, " index"]:
        return sent(values, self.network.device)

    def remember(self, name: object, tensor: Tensor | None) -> None:
        if tensor is not None and _size(tensor) <= self.remembered.maxsize:
            self.remembered[name] = tensor

    def once(self, name: str, work: Callable[[], Tensors]) -> Tensors:
        """Kept prefixes round differently, so a call that is repeated gets its first result."""
        if not self.prefixes or self.network.backend.has_users_hooks():
            return work()
        if (done := self._results.get(name)) is None:
            done = self._results[name] = work()
        return {key: each.clone() for key, each in done.items()}

    def forget(self) -> None:
        self.remembered.clear()
        if self.prefixes:
            self.prefixes.forget()

    def _prepare(
        self, keys: Sequence[Key], positions: Sequence[int], placement: Placement, wanted: Wanted
    ) -> Pass:
        tokens, rewrites = placement.place(keys, self.network.device)
        step = Pass(tokens, self.indices(positions), rewrites=rewrites, layers=wanted.layers)
        step.capture_at = self.indices(wanted.capture_at)
        step.logits_at = self.indices(wanted.logits_at) if wanted.logits_at else None
        return step

    def _starts(self, names: Sequence[object], most: int) -> Sequence[tuple[int, Tensor] | None]:
        """The deepest layer that is remembered for every pack. One pack cannot start alone, as the
        next needs its keys and values in each block that it runs."""
        for layer in range(most, 0, -1):
            if all((name, layer) in self.remembered for name in names):
                return [(layer, self.remembered[name, layer]) for name in names]
        return [None] * len(names)

    def _in_lockstep(self, rows: lockstep.Sequences, placement: Placement) -> Iterator[Pack]:
        for side in lockstep.either_side(rows, anatomy.rotary_switch(self.network.config)):
            # The model's cache is copied as it grows. Halving `pack_tokens` halves the rows too.
            fitting = self.room(placement).rows_of(2 * max(map(len, side.values())))
            fitting = fitting * self.pack_tokens // self.pace.pack_tokens
            most_tokens = _LARGER_STAGES * self.pack_tokens
            most_tokens *= max(1, fitting) if self.routes.branches_from_cache else 1
            batches = lockstep.batches(side, fitting if self.routes.batches else 1, most_tokens)
            yield from map(self.staged, batches)

    def _back_off(self, pack: Pack, alone: bool) -> None:
        if alone or self.pack_tokens == 1:
            raise TooLong.of(max(map(len, pack.paths.values())))
        self.pack_tokens = max(1, min(self.pack_tokens, len(pack.keys)) // 2)
        self.forget()
        _log.info(f"Out of memory on {len(pack.keys):,} tokens at once; going on with fewer.")


def logit_bytes(config: Any) -> int:
    return _BYTES_PER_LOGIT * config.vocab_size


def _name_of(pack: Pack, rows: Mapping[int, Row], placement: Placement) -> str:
    """All that decides a pack's unedited stream, down to its rounding."""
    tokens = [[key[0] for key in rows[row].keys] for row in pack.paths]
    paths = list(pack.paths.values())
    return store.digest(placement.weights, placement.is_relative, tokens, paths, len(pack.kept))


def _size(tensor: Tensor) -> int:
    return tensor.nbytes
