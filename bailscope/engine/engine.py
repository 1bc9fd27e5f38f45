"""Run many token sequences through a network: choose the route, pack, and gather what is read."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch
from cachetools import LRUCache
from jaxtyping import Float, Int
from torch import Tensor

from bailscope import store
from bailscope.engine import cpu
from bailscope.engine.kv_cache import SlotCache
from bailscope.engine.network import Network, Pass
from bailscope.engine.out_of_memory import is_out_of_memory
from bailscope.engine.packing import Key, Pack, Row, pack_apart, pack_together
from bailscope.engine.placement import Placement
from bailscope.engine.routes import Routes
from bailscope.errors import BailscopeError

_log = logging.getLogger(__name__)

Done = TypeVar("Done")
Tensors = dict[str, Tensor]

# Attention costs the square of a pack's size, so packs are no larger than keeps the device busy.
_CPU_PACK_TOKENS = 1280
_GPU_PACK_TOKENS = 2048
# Decoding reads all the weights at each step, so it wants more rows at once.
_CPU_DECODING_SLOTS = 4096
_GPU_DECODING_SLOTS = 16384
_DECODING_ROWS = 64
_GPU_STEPS_UNSEEN = 8
_REMEMBERED_BYTES = 2**28


@dataclass(frozen=True)
class Query:
    """A sequence, the spans whose mean residual is wanted, and the tokens whose logits are."""

    keys: tuple[Key, ...]
    spans: Sequence[range] = ()
    logits_at: Sequence[int] = ()


@dataclass(frozen=True)
class Result:
    residuals: Float[Tensor, "span layer d_model"]
    logprobs: Float[Tensor, "read token"]


class Engine:
    """Everything but making one needs the backend's `inference()`."""

    def __init__(self, network: Network) -> None:
        self.network = network
        self.on_tokens: Callable[[int], object] = lambda count: None
        on_cpu = network.device.type == "cpu"
        self.pack_tokens = _CPU_PACK_TOKENS if on_cpu else _GPU_PACK_TOKENS
        self.decoding_slots = decoding_slots(network.device)
        # Decoding steps between looks at which rows have ended. A look stalls a GPU.
        self.steps_unseen = 1 if on_cpu else _GPU_STEPS_UNSEEN
        self.remembered: LRUCache[object, Tensor] = LRUCache(_REMEMBERED_BYTES, _size)
        cpu.reuse_freed_memory()
        with network.backend.inference():
            self.routes = Routes(network)

    def read(
        self,
        queries: Sequence[Query],
        placement: Placement,
        layers: Sequence[int] = (),
        scored: Sequence[int] | None = None,
    ) -> Iterator[tuple[int, Result]]:
        """Each query's result with its index, as soon as its pack has run. Log-probabilities are
        of the `scored` tokens, or of the whole vocabulary."""
        wanted, queries = len(queries), [*queries, *self._stops_on_the_way(queries)]
        captures = [[index for span in query.spans for index in span] for query in queries]
        reads = [[*capture, *q.logits_at] for capture, q in zip(captures, queries, strict=True)]
        rows = [Row(q.keys[: max(read) + 1], read) for q, read in zip(queries, reads, strict=True)]

        def read_pack(pack: Pack, step: Pass) -> list[tuple[int, Result]]:
            captured = {row: pack.new_tokens(row, captures[row]) for row in pack.paths}
            weighed = {row: pack.new_tokens(row, queries[row].logits_at) for row in pack.paths}
            capture_index, logit_index = _numbered(captured), _numbered(weighed)
            step.layers, step.capture_at = layers, self.indices(list(capture_index))
            step.logits_at = self.indices(list(logit_index)) if logit_index else None
            self.run(step)
            stream, logprobs = torch.empty(len(capture_index), 0, 0), step.logits.log_softmax(-1)
            if layers:
                gathered = [step.residuals[layer].to(self.network.device) for layer in layers]
                stream = torch.stack(gathered, 1).cpu().float()
            logprobs = (logprobs[:, scored] if logit_index and scored else logprobs).cpu()
            self.network.require_sound(step.sound)
            results = []
            for row in pack.paths:
                states = stream[[capture_index[token] for token in captured[row]]]
                if spans := queries[row].spans:
                    parts = states.split([len(span) for span in spans])
                    states = torch.stack([part.mean(0) for part in parts])
                own = logprobs[[logit_index[token] for token in weighed[row]]]
                results.append((row, Result(states, own)))
            return results

        # The last block to run is left out, as it works only on the tokens that are read.
        last = (
            self.network.n_layers if any(q.logits_at for q in queries) else max(layers, default=0)
        )
        untouched = min(placement.first_layer, *layers, last - 1) if placement.weights else 0
        for results in self.over_packs(rows, placement, read_pack, untouched=untouched):
            yield from (pair for pair in results if pair[0] < wanted)

    def over_packs(
        self,
        rows: Sequence[Row],
        placement: Placement,
        work: Callable[[Pack, Pass], Done],
        reserve: int = 0,
        untouched: int = 0,
    ) -> Iterator[Done]:
        """`work` on packs of rows that may each grow by `reserve` tokens.

        The stream at layer `untouched` is remembered, and the same rows later start from it. When
        memory runs out, the rows that are left are packed again at half the size, which later
        calls keep to.
        """
        waiting = dict(enumerate(rows))
        unwatched = not self.network.backend.has_users_hooks()  # They must see every value.
        keep = (
            untouched if unwatched and untouched > 0 and self.routes.starts_at(untouched) else None
        )

        def attempt() -> Iterator[Done]:
            packs = list(self._packs(waiting, reserve))
            names = [keep and _name_of(pack, rows, placement) for pack, _ in packs]
            starts = self._starts(names, keep or 0)
            for number, (pack, cache) in enumerate(packs):
                try:
                    step = self.prepare(pack, placement, cache)
                    step.start, step.keep, step.only_where_read = starts[number], keep, unwatched
                    done = work(pack, step)
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    self._back_off(pack, reserve, alone=not number and len(pack.paths) == 1)
                    return
                self.remember((names[number], keep), step.kept)
                for row in pack.paths:
                    del waiting[row]
                yield done

        while waiting:
            yield from attempt()

    def prepare(self, pack: Pack, placement: Placement, cache: SlotCache | None = None) -> Pass:
        """With a cache the pack is a tree, and without one a plain sequence."""
        device, visible = self.network.device, None
        if cache is not None:
            cache.keep(pack.kept)
            visible = torch.from_numpy(pack.visibility()).to(device)
        tokens, rewrites = placement.place(pack.keys, device)
        return Pass(tokens, self.indices(pack.positions), visible, cache, rewrites)

    def run(self, step: Pass) -> None:
        self.network.run(step)
        self.on_tokens(step.copies * len(step.tokens))

    def indices(self, values: Sequence[int]) -> Int[Tensor, " index"]:
        return torch.tensor(values, dtype=torch.long, device=self.network.device)

    def remember(self, name: object, tensor: Tensor | None) -> None:
        if tensor is not None and _size(tensor) <= self.remembered.maxsize:
            self.remembered[name] = tensor

    def _stops_on_the_way(self, queries: Sequence[Query]) -> list[Query]:
        """Queries of a long sequence's prefixes, at which it is cut into packs. In one, its mask
        would take memory by the square of its length."""
        stride, stops = 2 * self.pack_tokens, {}
        for query in queries:
            if len(query.keys) <= self.routes.longest_packable:
                first_read = min(
                    *(span[0] for span in query.spans), *query.logits_at, len(query.keys)
                )
                for end in range(stride, first_read, stride):
                    read = ((), [end - 1]) if query.logits_at else ([range(end - 1, end)], ())
                    stops[query.keys[:end]] = Query(query.keys[:end], *read)
        return list(stops.values())

    def _starts(self, names: Sequence[object], most: int) -> Sequence[tuple[int, Tensor] | None]:
        """The deepest layer that is remembered for every pack. One pack cannot start alone, as the
        next needs its keys and values in each block that it runs."""
        for layer in range(most, 0, -1):
            if all((name, layer) in self.remembered for name in names):
                return [(layer, self.remembered[name, layer]) for name in names]
        return [None] * len(names)

    def _packs(
        self, rows: Mapping[int, Row], reserve: int
    ) -> Iterator[tuple[Pack, SlotCache | None]]:
        room = self.routes.longest_packable - reserve
        for pack in pack_apart({i: row for i, row in rows.items() if len(row.keys) > room}):
            yield pack, None
        packable = {i: row for i, row in rows.items() if len(row.keys) <= room}
        cache, budget = SlotCache(), self.pack_tokens
        if reserve:
            budget = min(self.decoding_slots, 2 * self.pack_tokens + _DECODING_ROWS * reserve)
        for pack in pack_together(packable, budget, reserve):
            yield pack, cache

    def _back_off(self, pack: Pack, reserve: int, alone: bool) -> None:
        size = len(pack.keys) + reserve * len(pack.paths)
        if alone:
            raise BailscopeError(
                f"The device ran out of memory on a single sequence of {size:,} tokens; use a "
                "smaller dtype, more devices, or shorter prompts or replies."
            )
        if reserve:
            self.decoding_slots = min(self.decoding_slots, size) // 2
        else:
            self.pack_tokens = min(self.pack_tokens, size) // 2
        self.remembered.clear()
        _log.info(f"Out of memory on a pass of {size:,} tokens; going on with smaller ones.")


def decoding_slots(device: torch.device) -> int:
    return _CPU_DECODING_SLOTS if device.type == "cpu" else _GPU_DECODING_SLOTS


def _name_of(pack: Pack, rows: Sequence[Row], placement: Placement) -> str:
    """All that decides a pack's unedited stream, down to its rounding."""
    paired = any(rewrite.relative for rewrite in placement.rewrites)
    tokens = [[key[0] for key in rows[row].keys] for row in pack.paths]
    return store.digest(
        placement.weights, paired, tokens, list(pack.paths.values()), len(pack.kept)
    )


def _size(tensor: Tensor) -> int:
    return tensor.nbytes


def _numbered(tokens_by_row: dict[int, list[int]]) -> dict[int, int]:
    distinct = dict.fromkeys(token for tokens in tokens_by_row.values() for token in tokens)
    return {token: number for number, token in enumerate(distinct)}
