"""Run many token sequences through a network: choose the route, pack, and gather what is read."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.errors import BailscopeError
from bailscope.models import anatomy
from bailscope.models.chat import Position, Prompt, Tokens
from bailscope.models.kv_cache import SlotCache
from bailscope.models.network import Network, Pass, Placed
from bailscope.models.packing import Key, Pack, Row, pack_apart, pack_together
from bailscope.models.rewrites import Rewrite

# Attention costs the square of a pack's size, so packs are no larger than keeps the device busy.
_CPU_PACK_TOKENS = 320
_GPU_PACK_TOKENS = 2048
_DECODING_SLOTS = 4096
_DECODING_ROWS = 32


@dataclass(frozen=True)
class Editor:
    """Tracks which tokens each rewrite covers, as flags in their keys."""

    rewrites: Sequence[Rewrite] = ()

    @cached_property
    def _partial(self) -> list[tuple[Position, ...]]:
        named = (rewrite.positions for rewrite in self.rewrites)
        return list(dict.fromkeys(positions for positions in named if "all" not in positions))

    def keys(self, prompt: Prompt, continuation: Tokens = ()) -> tuple[Key, ...]:
        tokens = prompt.tokens + continuation
        covered = [
            {index for position in positions for index in prompt.span(position, len(tokens))}
            for positions in self._partial
        ]
        flags = ([index in indices for index in range(len(tokens))] for indices in covered)
        return tuple(zip(tokens, *flags, strict=True))

    def reply_key(self, token: int) -> Key:
        return (token, *("reply" in positions for positions in self._partial))

    def place(self, keys: Sequence[Key], device: torch.device) -> tuple[Tensor, list[Placed]]:
        """The tokens of these keys, and each rewrite with the tokens that it covers."""
        columns = torch.tensor(keys, device=device).T
        where = dict(zip(self._partial, columns[1:, :, None].bool(), strict=True))
        return columns[0], [(rewrite, where.get(rewrite.positions)) for rewrite in self.rewrites]


@dataclass(frozen=True)
class Query:
    """A sequence, the spans whose mean residual is wanted, and the tokens whose logits are."""

    keys: tuple[Key, ...]
    spans: Sequence[range] = ()
    logits_at: Sequence[int] = ()


@dataclass(frozen=True)
class Result:
    residuals: Float[Tensor, "span layer d_model"]
    logprobs: list[Float[Tensor, " vocab"]]


class Engine:
    def __init__(self, network: Network) -> None:
        self.network = network
        self.on_tokens: Callable[[int], object] = lambda count: None
        on_cpu = network.module.device.type == "cpu"
        self.pack_tokens = _CPU_PACK_TOKENS if on_cpu else _GPU_PACK_TOKENS
        self.longest_packable = anatomy.longest_packable(network.module.config.get_text_config())
        with network.inference():
            if self.longest_packable and not self._packing_is_exact():
                self.longest_packable = 0

    def read(
        self, queries: Sequence[Query], editor: Editor, layers: Sequence[int] = ()
    ) -> Iterator[tuple[int, Result]]:
        """Each query's result with its index, as soon as its pack has run."""
        captures = [[index for span in query.spans for index in span] for query in queries]
        reads = [[*capture, *q.logits_at] for capture, q in zip(captures, queries, strict=True)]
        rows = [Row(q.keys[: max(read) + 1], read) for q, read in zip(queries, reads, strict=True)]
        for pack, step in self.passes(rows, editor):
            captured = {row: pack.new_tokens(row, captures[row]) for row in pack.paths}
            scored = {row: pack.new_tokens(row, queries[row].logits_at) for row in pack.paths}
            capture_index, logit_index = _numbered(captured), _numbered(scored)
            step.layers = layers
            step.capture_at, step.logits_at = list(capture_index), list(logit_index)
            self.run(step)
            logprobs = step.logits.log_softmax(-1).cpu()
            stream = torch.empty(len(capture_index), 0, 0)
            if layers:
                stream = torch.stack([step.residuals[layer].cpu() for layer in layers], 1).float()
            for row in pack.paths:
                states = stream[[capture_index[token] for token in captured[row]]]
                if spans := queries[row].spans:
                    parts = states.split([len(span) for span in spans])
                    states = torch.stack([part.mean(0) for part in parts])
                yield row, Result(states, [logprobs[logit_index[token]] for token in scored[row]])

    def passes(
        self, rows: Sequence[Row], editor: Editor, reserve: int = 0
    ) -> Iterator[tuple[Pack, Pass]]:
        """Packs of rows that may each grow by `reserve` tokens. Run each before taking the next."""
        room = self.longest_packable - reserve
        for pack in pack_apart({i: row for i, row in enumerate(rows) if len(row.keys) > room}):
            yield pack, self.prepare(pack.keys, pack.positions, None, None, editor)
        packable = {i: row for i, row in enumerate(rows) if len(row.keys) <= room}
        cache, budget = SlotCache(), self.pack_tokens
        if reserve:  # Decoding reads all the weights at each step, so it wants more rows at once.
            budget = min(_DECODING_SLOTS, 3 * self.pack_tokens + _DECODING_ROWS * reserve)
        for pack in pack_together(packable, budget, reserve):
            cache.keep(pack.kept)
            visible = torch.from_numpy(pack.visibility())
            yield pack, self.prepare(pack.keys, pack.positions, visible, cache, editor)

    def prepare(
        self,
        keys: Sequence[Key],
        positions: Sequence[int],
        visible: Tensor | None,
        cache: object,
        editor: Editor,
    ) -> Pass:
        tokens, rewrites = editor.place(keys, self.network.module.device)
        return Pass(tokens, torch.tensor(positions), visible, cache, rewrites)

    def run(self, step: Pass) -> None:
        try:
            self.network.run(step)
        except torch.OutOfMemoryError as error:
            raise BailscopeError(
                f"The device ran out of memory on a pass of {len(step.tokens):,} tokens; use a "
                "smaller dtype, or shorter prompts or replies."
            ) from error
        self.on_tokens(step.copies * len(step.tokens))

    def _packing_is_exact(self) -> bool:
        """Does a branch packed after a sibling give what it gives alone? Configs can mislead."""
        sibling, branch = ((1,), (2,), (3,), (4,)), ((1,), (5,), (6,))
        last = [len(self.network.blocks)]

        def final_state(*sequences: tuple[Key, ...]) -> Tensor:
            queries = [Query(keys, [range(len(keys) - 1, len(keys))]) for keys in sequences]
            return dict(self.read(queries, Editor(), last))[0].residuals

        try:
            packed = final_state(branch, sibling)
        except BailscopeError:
            raise
        except (AttributeError, IndexError, KeyError, RuntimeError, TypeError, ValueError):
            return False
        limit, self.longest_packable = self.longest_packable, 0
        alone = final_state(branch)
        self.longest_packable = limit
        tolerance = max(1e-4, 8 * torch.finfo(self.network.module.dtype).eps)
        return bool((packed - alone).norm() <= tolerance * alone.norm())


def _numbered(tokens_by_row: dict[int, list[int]]) -> dict[int, int]:
    distinct = dict.fromkeys(token for tokens in tokens_by_row.values() for token in tokens)
    return {token: number for number, token in enumerate(distinct)}
