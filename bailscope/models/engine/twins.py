"""Run interchanges: the unedited twins once, and then each arm from where it first differs.

The twins' streams, keys and values stay on the device. So rows run in groups, of as many twins as
there is room for.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from bailscope.models.chat.prompt import Tokens, common_prefix_length
from bailscope.models.engine import anatomy, reading
from bailscope.models.engine.engine import Earlier, Engine
from bailscope.models.engine.packing import Key, Mark, Pack, Row
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.prefixes import Prefixes
from bailscope.models.engine.reading import Query, Result
from bailscope.models.engine.rewrites import Rewrite
from bailscope.models.engine.sending import sent
from bailscope.models.engine.swap import Swap

Keys = tuple[Key, ...]

# With the twins of so many packs in a group, its arms fill their own packs well enough.
_PACKS = 4


class _Edited(NamedTuple):
    """A row's tokens, the first that is edited or read, the first layer at which any is edited, and
    by the number of each source, the twin's tokens."""

    keys: Keys
    tokens: Tokens
    first: int
    first_layer: int
    twins: dict[int, Tokens]


def read(
    queries: Sequence[Query],
    placement: Placement,
    engine: Engine,
    layers: Sequence[int] = (),
    scored: Sequence[int] | None = None,
) -> Iterator[tuple[int, Result]]:
    """As `reading.read`, under a placement that may have interchanges."""
    if not placement.sources:
        yield from reading.read(engine, queries, placement, layers, scored)
        return
    network = engine.network
    depth = network.n_layers if any(each.logits_at for each in queries) else max(layers)
    rows = [_edited(q.keys, q.first_read, placement, min([depth, *layers])) for q in queries]
    changes_all = placement.covers_everything or placement.is_relative
    goes_on = engine.routes.longest_packable and not changes_all
    goes_on = goes_on and not network.backend.has_users_hooks()
    for numbers, unedited in _groups(rows, placement, engine, depth if goes_on else None):
        by_start = defaultdict[int, list[int]](list)
        for number in numbers:
            by_start[unedited.start_of(rows[number])].append(number)
        for layer, own in by_start.items():
            asked = [replace(queries[n], keys=unedited.keys_of(rows[n])) for n in own]
            earlier = Earlier(unedited.prefixes, partial(unedited.stream, layer) if layer else None)
            for index, result in reading.read(
                engine, asked, unedited.placement, layers, scored, earlier
            ):
                yield own[index], result
        unedited.release()


def ready(
    prompts: Sequence[Keys], placement: Placement, engine: Engine
) -> Iterator[tuple[Placement, dict[int, Keys]]]:
    """The prompts by their numbers, in groups that the engine can run under a placement."""
    if not placement.sources:
        yield placement, dict(enumerate(prompts))
        return
    rows = [_edited(keys, len(keys), placement, 0) for keys in prompts]
    for numbers, unedited in _groups(rows, placement, engine, None):
        yield unedited.placement, {number: unedited.keys_of(rows[number]) for number in numbers}
        unedited.release()


def _edited(keys: Keys, first_read: int, placement: Placement, deepest: int) -> _Edited:
    tokens = tuple(map(itemgetter(0), keys))
    marks = {mark for own in set(map(itemgetter(slice(1, None)), keys)) for mark in own}
    sources = ((mark[2], placement.sources[mark[2]]) for mark in marks if mark[2:])
    return _Edited(
        keys,
        tokens,
        min(first_read, common_prefix_length(keys, zip(tokens))),
        min([deepest, *(placement.rewrites[mark[0]].first_layer for mark in marks)]),
        {number: each.opening + tokens[each.start :] for number, each in sources},
    )


def _groups(
    rows: Sequence[_Edited], placement: Placement, engine: Engine, depth: int | None
) -> Iterator[tuple[list[int], _Unedited]]:
    """With a `depth`, rows can go on from the keys and values of the blocks below it."""
    firsts, partners = dict[Tokens, int](), dict[Tokens, Tokens]()
    for row in rows:
        for number, twin in row.twins.items():
            opening = len(placement.sources[number].opening)
            firsts[twin] = min(opening, firsts.get(twin, opening))
            partners[twin] = partners[row.tokens] = min(twin, row.tokens)
    layers = {layer for each in placement.rewrites if each.twinning for layer in each.layers}
    if depth is not None:
        run_anyway = {*firsts, *(row.tokens for row in rows if row.first_layer == depth)}
        for row in rows:
            if row.tokens in run_anyway:
                firsts[row.tokens] = min(row.first, firsts.get(row.tokens, row.first))
                layers.add(row.first_layer)
        layers = {layer for layer in layers if layer < depth} | {depth}
    network, (rewrites, arms) = engine.network, _joined(rows, placement)
    per_slot = 0 if depth is None else engine.routes.cache_bytes[1]
    per_stream = len(layers) * network.d_model * network.dtype.itemsize
    room = min(engine.cache_bytes // 2, _PACKS * engine.pack_tokens * (per_slot + per_stream))
    placement = Placement(rewrites, sources=placement.sources)
    run = partial(_Unedited, engine, placement, arms, sorted(layers), depth is not None)

    numbers, held, size, latest = list[int](), dict[Tokens, int](), 0, list[Tokens]()
    for number in sorted(range(len(rows)), key=lambda n: partners.get(t := rows[n].tokens, t)):
        row = rows[number]
        needed = [*row.twins.values(), *[row.tokens] * (depth is not None and row.tokens in firsts)]
        if size > room and not held.keys() >= set(needed):
            yield numbers, run(held)
            numbers, held, size, latest = [], {}, 0, []
        for tokens in (each for each in needed if each not in held):
            shared = max((common_prefix_length(tokens, each) for each in latest[-2:]), default=0)
            size += per_slot * (len(tokens) - shared)
            size += per_stream * (len(tokens) - max(shared, firsts[tokens]))
            held[tokens] = firsts[tokens]
            latest.append(tokens)
        numbers.append(number)
    yield numbers, run(held)


def _joined(
    rows: Sequence[_Edited], placement: Placement
) -> tuple[list[Rewrite], dict[int, tuple[int, int]]]:
    """Interchanges run as one rewrite, unless some token has several edits, whose order matters.
    With the rewrites come each interchange's new number, and its arm there."""
    rewrites = list(placement.rewrites)
    swaps = {n: e.function for n, e in enumerate(rewrites) if isinstance(e.function, Swap)}
    if placement.covers_everything or any(max(map(len, row.keys)) > 2 for row in rows):
        return rewrites, {number: (number, 0) for number in swaps}
    first, swap = min(swaps), Swap([each.arms[0] for each in swaps.values()])
    layers = frozenset().union(*(rewrites[number].layers for number in swaps))
    rewrites[first] = replace(rewrites[first], function=swap, layers=layers)
    return rewrites, {number: (first, arm) for arm, number in enumerate(swaps)}


class _Unedited:
    """The unedited run of some `sequences`, each with the first token whose stream is wanted."""

    def __init__(
        self,
        engine: Engine,
        placement: Placement,
        arms: Mapping[int, tuple[int, int]],
        layers: Sequence[int],
        keeps_prefixes: bool,
        sequences: Mapping[Tokens, int],
    ) -> None:
        self._engine, self._arms, self._sequences = engine, arms, sequences
        self.prefixes = Prefixes(sum(map(len, sequences))) if keeps_prefixes else None
        self._switch = anatomy.rotary_switch(engine.network.config)
        self._children: dict[tuple[int, int], int] = {}
        self._path, self._is_kept = cache(self._path_of), cache(self._has_states)
        # By each token's number in the tree of all the sequences, its row in the streams.
        self._rows: dict[int, int] = {}
        queries, offsets = [], [0]
        for tokens in sorted(sequences):
            path = self._path(tokens)
            new = [at for at in range(sequences[tokens], len(path)) if path[at] not in self._rows]
            self._rows |= {path[at]: row for row, at in enumerate(new, len(self._rows))}
            queries.append(Query(tuple(zip(tokens)), [new]))
            offsets.append(len(self._rows))
        streams = torch.empty(len(layers), 0, 0)
        found = reading.read(
            engine, queries, Placement(), layers, None, Earlier(self.prefixes), False
        )
        for index, result in found:
            if not streams.numel():
                streams = result.residuals.new_empty(
                    len(layers), offsets[-1], engine.network.d_model
                )
            streams[:, offsets[index] : offsets[index + 1]] = result.residuals.transpose(0, 1)
        if self.prefixes:
            self.prefixes.most_slots = 0  # The arms have nothing to add.
        self._streams = dict(zip(layers, streams, strict=True))
        self.placement = replace(placement, rewrites=list(map(self._given, placement.rewrites)))

    def keys_of(self, row: _Edited) -> Keys:
        """Each interchange's mark gets its twin token's row in the streams, and its arm."""
        paths = {source: self._path(twin) for source, twin in row.twins.items()}
        keys, rows, arms = list(row.keys), self._rows, self._arms

        def filled(mark: Mark, back: int) -> Mark:
            if len(mark) == 2:
                return mark
            (number, arm), (source,) = arms[mark[0]], mark[2:]
            return number, mark[1], rows[paths[source][back]], arm

        for back in range(row.first - len(keys), 0):
            token, *marks = keys[back]
            keys[back] = token, *(filled(mark, back) for mark in marks)
        return tuple(keys)

    def start_of(self, row: _Edited) -> int:
        layer = row.first_layer
        has_all = layer and self._is_kept(row.tokens)
        return layer if has_all and self._engine.routes.starts_at(layer) else 0

    def stream(self, layer: int, pack: Pack, rows: Mapping[int, Row]) -> tuple[int, Tensor]:
        """At the pack's new tokens, which are then all among those that were kept."""
        nodes = np.empty(pack.slots, int)
        for row, path in pack.paths.items():
            nodes[path] = self._path(tuple(map(itemgetter(0), rows[row].keys)))
        own = [self._rows[node] for node in nodes[pack.held :].tolist()]
        stream = self._streams[layer]
        return layer, stream.index_select(0, sent(own, stream.device))[None]

    def release(self) -> None:
        """Before the next group runs, whoever still refers to this one."""
        self._streams.clear()
        if self.prefixes:
            self.prefixes.forget()

    def _given(self, rewrite: Rewrite) -> Rewrite:
        if isinstance(rewrite.function, Swap):
            return replace(rewrite, function=rewrite.function.among(self._streams))
        return rewrite

    def _path_of(self, tokens: Tokens) -> list[int]:
        """Past a rotary switch, even the first tokens have another stream, so another root."""
        path, node = [], -2 if self._switch and len(tokens) > self._switch else -1
        for token in tokens:
            path.append(node := self._children.setdefault((node, token), len(self._children)))
        return path

    def _has_states(self, tokens: Tokens) -> bool:
        known = self.prefixes.known(zip(tokens), Placement()) if self.prefixes else ()
        return tokens in self._sequences and len(known) == len(tokens)
