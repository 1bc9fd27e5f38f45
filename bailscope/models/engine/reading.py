"""Read residuals and log-probabilities from many token sequences, pack by pack."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.models.engine.engine import Earlier, Engine, Wanted
from bailscope.models.engine.network import Pass
from bailscope.models.engine.packing import Key, Pack, Row
from bailscope.models.engine.placement import Placement


@dataclass(frozen=True)
class Query:
    """A sequence, the spans whose mean residual is wanted, and the tokens whose logits are."""

    keys: tuple[Key, ...]
    spans: Sequence[Sequence[int]] = ()
    logits_at: Sequence[int] = ()

    @property
    def first_read(self) -> int:
        return min([*(span[0] for span in self.spans), *self.logits_at[:1]])


@dataclass(frozen=True)
class Result:
    residuals: Float[Tensor, "span layer d_model"]
    logprobs: Float[Tensor, "read token"]


def read(
    engine: Engine,
    queries: Sequence[Query],
    placement: Placement,
    layers: Sequence[int] = (),
    scored: Sequence[int] | None = None,
    earlier: Earlier | None = None,
    pooled: bool = True,
) -> Iterator[tuple[int, Result]]:
    """Each query's result with its index. Log-probabilities are of the `scored` tokens, or of
    the whole vocabulary. Unless they are `pooled` by span, residuals are those of each token,
    and stay on the device."""
    wanted, queries = len(queries), [*queries, *_stops_on_the_way(engine, queries, earlier)]
    captures = [[index for span in query.spans for index in span] for query in queries]
    reads = [[*capture, *q.logits_at] for capture, q in zip(captures, queries, strict=True)]
    rows = [Row(q.keys[: max(read) + 1], read) for q, read in zip(queries, reads, strict=True)]
    columns = engine.indices(scored) if scored else slice(None)

    def read_pack(pack: Pack, run: Callable[[Wanted], Pass]) -> Iterator[tuple[int, Result]]:
        captured = {row: pack.new_tokens(row, captures[row]) for row in pack.paths}
        weighed = {row: pack.new_tokens(row, queries[row].logits_at) for row in pack.paths}
        capture_index, logit_index = _numbered(captured), _numbered(weighed)
        step = run(Wanted(list(logit_index), list(capture_index), layers))
        stream = torch.empty(0, 0, 0)
        if layers:
            stream = torch.stack([step.residuals[n].to(engine.network.device) for n in layers], 1)
        logprobs = step.logits.log_softmax(-1)[:, columns] if logit_index else step.logits

        def results(
            stream: Tensor, logprobs: Tensor, sound: Tensor
        ) -> Iterator[tuple[int, Result]]:
            engine.network.require_sound(sound)
            stream, logprobs = stream.cpu() if pooled else stream, logprobs.cpu()
            for row in (row for row in captured if row < wanted):
                states = _taken(stream, [capture_index[token] for token in captured[row]])
                if pooled and (spans := queries[row].spans):
                    parts = states.float().split([len(span) for span in spans])
                    states = torch.stack([part.mean(0) for part in parts])
                own = _taken(logprobs, [logit_index[token] for token in weighed[row]])
                yield row, Result(states, own)

        return results(stream, logprobs, step.sound)

    # The last block to run is left out, as it works only on the tokens that are read.
    last = engine.network.n_layers if any(q.logits_at for q in queries) else max(layers, default=0)
    placement = replace(placement, edit=None) if layers else placement
    untouched = min(placement.first_layer, *layers, last - 1) if placement.weights else 0
    by_row = dict(enumerate(rows))
    done = engine.over_packs(by_row, placement, read_pack, untouched, earlier=earlier)
    # A few scores can wait on the device, which then runs a pack while the next is prepared.
    for results in list(done) if scored and not layers else done:
        yield from results


def _stops_on_the_way(
    engine: Engine, queries: Sequence[Query], earlier: Earlier | None
) -> list[Query]:
    """Queries of a long sequence's prefixes, at which it is cut into packs. In one, its mask
    would take memory by the square of its length."""
    stride, stops = 2 * engine.pack_tokens, {}
    prefixes = earlier.prefixes if earlier else None
    for query in queries:
        if stride < len(query.keys) <= engine.routes.longest_packable:
            known = len(prefixes.known(query.keys, Placement())) if prefixes else 0
            for end in range(stride * (1 + known // stride), query.first_read, stride):
                read = ((), [end - 1]) if query.logits_at else ([[end - 1]], ())
                stops[query.keys[:end]] = Query(query.keys[:end], *read)
    return list(stops.values())


def _taken(tensor: Tensor, rows: list[int]) -> Tensor:
    """They are nearly always neighbours, which need no copy."""
    first = rows[0] if rows else 0
    are_neighbours = rows == list(range(first, first + len(rows)))
    return tensor[first : first + len(rows)] if are_neighbours else tensor[rows]


def _numbered(tokens_by_row: dict[int, list[int]]) -> dict[int, int]:
    distinct = {token for tokens in tokens_by_row.values() for token in tokens}
    return {token: number for number, token in enumerate(sorted(distinct))}
