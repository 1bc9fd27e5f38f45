"""Try each way of running a model against the model itself, as a config can mislead."""

import sys
from collections.abc import Callable
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from bailscope.base.errors import BailscopeError, first_line
from bailscope.base.overriding import overridden
from bailscope.models.engine import anatomy, cpu
from bailscope.models.engine.attention import Sight
from bailscope.models.engine.kv_cache import SeatCache, SlotCache, bytes_held, tensors_held
from bailscope.models.engine.network import Network, Pass
from bailscope.models.engine.out_of_memory import is_out_of_memory

_TOKENS = (3, 4, 5, 6, 7, 8)
_FINEST = 1e-4
# What an architecture raises when it is given a mask, cache or positions that it cannot take.
_MISFITS = (
    *(AssertionError, AttributeError, IndexError, KeyError),
    *(RuntimeError, TypeError, ValueError),
)


class Routes:
    """Raises unless a plain sequence gives the model's own logits. Needs `inference()`."""

    def __init__(self, network: Network) -> None:
        self._network, self._starts = network, dict[int, bool]()
        try:
            # The model is given another last token, which must not reach the ones before it.
            other = self._tensor([*_TOKENS[:-1], _TOKENS[0]])[None]
            self._own = network.module(input_ids=other, use_cache=False).logits[0, :-1]
            ours = self._run(list(_TOKENS), list(range(len(_TOKENS)))).logits[:-1]
        except BailscopeError:
            raise
        except _MISFITS as error:
            reason = f"a pass on {network.backend.name} fails with {first_line(error)!r}"
            raise anatomy.unsupported(network.module, reason) from error
        if not self._is_own(ours, slice(None)):
            raise anatomy.unsupported(
                network.module,
                f"on {network.backend.name} it does not give its own logits; it may look at "
                "later tokens, or number positions in its own way",
            )
        self.slots_like = SlotCache()
        self.window, self.longest_packable = anatomy.sliding_window(network.config), 0
        may_pack = anatomy.longest_packable(network.config)
        if may_pack and self._works(self._as_tree) and self._reads_positions():
            self.longest_packable = anatomy.longest_packable(network.config, self._masks_window())
        is_seated = self.longest_packable and self._works(self._in_seats)
        self.longest_seated = self.longest_packable if is_seated else 0
        # All are tried now, as a hook that the user adds later should see only the user's prompts.
        in_lockstep = self.longest_seated < sys.maxsize
        # Whether a row's logits are its own beside other rows, and whether a copy of its cache can
        # be continued by one token, and by several.
        self.batches = in_lockstep and self._works(partial(self._in_stages, [5]))
        self.continues_from_cache = in_lockstep and self._continues([3, 4, 5])
        self.branches_from_cache = self.continues_from_cache and self._continues([1, 3, 5])
        self.cache_bytes = self._cache_bytes()

    def _continues(self, ends: list[int]) -> bool:
        works = self._works(partial(self._in_stages, ends, self.batches))
        return works and (self._tolerance == _FINEST or self._reads_every_state(*ends[-2:]))

    def _reads_every_state(self, start: int, end: int) -> bool:
        """Coarse rounding can hide that a block starts afresh, as Jamba's do on several tokens. So
        each kind of state is spoilt in turn, and must be seen to spoil the result."""

        def begun() -> Any:
            return self._run(list(_TOKENS[:start]), list(range(start))).cache

        def is_read(kind: object) -> bool:
            for name, state in tensors_held(cache := begun()):
                if name == kind:
                    state.fill_(torch.nan)
            try:
                self._run(list(_TOKENS[start:end]), list(range(start, end)), cache=cache)
            except BailscopeError:
                return True
            return False

        held = tensors_held(begun())
        return all(map(is_read, {name for name, e in held if e.is_floating_point() and e.numel()}))

    def _cache_bytes(self) -> tuple[int, int]:
        """What a row's cache takes at any length, and what each token adds."""
        if self.longest_packable:
            return 0, bytes_held(self.slots_like.states) // self.slots_like.get_seq_length()
        if not self.continues_from_cache:
            return 0, 0
        short, long = (
            bytes_held(self._run(list(_TOKENS[:count]), list(range(count))).cache)
            for count in (4, 5)
        )
        return max(0, 5 * short - 4 * long), long - short

    def starts_at(self, layer: int) -> bool:
        """Whether the stream is all that the later blocks need from the earlier ones."""
        if layer not in self._starts:
            self._starts[layer] = self._works(partial(self._from_layer, layer))
        return self._starts[layer]

    def _from_layer(self, layer: int) -> Tensor:
        tokens, positions = list(_TOKENS[:-1]), list(range(len(_TOKENS) - 1))
        return self._run(tokens, positions, start=(layer, self._streams[layer][None])).logits[-1]

    @cached_property
    def _streams(self) -> dict[int, Tensor]:
        tokens, layers = list(_TOKENS[:-1]), range(self._network.n_layers + 1)
        return self._run(tokens, list(range(len(tokens))), layers=layers).residuals

    def _masks_window(self) -> bool:
        """A real window is too long to try, so the model is told that it has a short one. Our masks
        must then be much nearer to its logits than those without a window are."""
        if not self.window:
            return False
        tokens, visible = list(_TOKENS[:-1]), torch.ones(5, 5).tril()
        try:
            with overridden(vars(self._network.config), sliding_window=2):
                own = self._network.module(self._tensor(tokens)[None], use_cache=False).logits[
                    0, -1
                ]
            ours = self._run(tokens, list(range(5)), visible, SlotCache(), visible.triu(-1)).logits
        except _MISFITS:
            return False
        error, effect = (
            (each.to(own) - own).nan_to_num(0).float().norm() for each in (ours[-1], self._own[-1])
        )
        return bool(error < effect * (_FINEST**0.5 if self._tolerance == _FINEST else 0.25))

    def _as_tree(self, last_position: int = 4) -> Tensor:
        """The sequence's end, run beside a sibling branch and after a pack that had another."""
        first, cache = [*_TOKENS[:2], *_TOKENS[:1]], SlotCache()
        self._run(first, [0, 1, 2], torch.ones(3, 3).tril(), cache)
        if not cache.get_seq_length():
            raise ValueError("it keeps its state elsewhere")
        cache.keep([0, 1])
        visible = torch.ones(5, 7).tril(2)
        visible[2:, 2:4] = 0
        positions, self.slots_like = [2, 3, 2, 3, last_position], cache
        return self._run(list(_TOKENS[:5]), positions, visible, cache).logits[-1]

    def _reads_positions(self) -> bool:
        """Coarse rounding can hide that a model goes by slots, so it must be seen to respond."""
        return self._tolerance == _FINEST or not torch.equal(self._as_tree(), self._as_tree(9))

    def _in_seats(self) -> Tensor:
        """The sequence's end, in the seat after a shorter row's."""
        seats = SeatCache(self.slots_like, 2, 1, 6, 1)
        seats.seat(0, self.slots_like, [[0, 1], [0, 1, 4, 5]])
        seats.before_step(self._tensor([2, 4]), 7)
        visible = torch.arange(7) <= torch.tensor([[2], [4]])
        return self._run([_TOKENS[0], _TOKENS[4]], [2, 4], visible, seats, rows=2).logits[-1]

    def _in_stages(self, ends: list[int], beside: bool = True) -> Tensor:
        """The sequence in pieces. Beside it runs another, of which each piece adds a copy."""
        cache, others = None, int(beside)
        for start, end in pairwise([0, *ends]):
            if start and cache is None:
                raise ValueError("it returns no cache")
            if cache is not None and beside:
                cache.reorder_cache(self._tensor([0, *range(others + 1)]))
                others += 1
            tokens = [*_TOKENS[::-1][start:end] * others, *_TOKENS[start:end]]
            positions = list(range(start, end)) * (others + 1)
            step = self._run(tokens, positions, cache=cache, rows=others + 1)
            cache = step.cache
        return step.logits[-1]

    def _works(self, last_logits: Callable[[], Tensor]) -> bool:
        try:
            return self._is_own(last_logits(), -1)
        except _MISFITS as error:
            if is_out_of_memory(error):
                raise
            return False

    def _is_own(self, logits: Tensor, at: int | slice) -> bool:
        own = self._own[at].to(logits)
        if logits.shape != own.shape:
            return False
        possible = own > torch.finfo(self._network.dtype).min
        return bool((logits - own)[possible].norm() <= self._tolerance * own[possible].norm())

    @property
    def _tolerance(self) -> float:
        # Quantisers scale by whatever else is in the batch, and TF32 rounds like half precision.
        quantised = getattr(self._network.module, "is_quantized", False)
        coarse = quantised or torch.backends.cuda.matmul.fp32_precision == "tf32"
        return max(_FINEST, 16 * torch.finfo(torch.bfloat16 if coarse else self._network.dtype).eps)

    def _run(
        self,
        tokens: list[int],
        positions: list[int],
        visible: Tensor | None = None,
        cache: object = None,
        near: Tensor | None = None,
        **resuming: Any,
    ) -> Pass:
        masks = [e.bool().to(self._network.device) for e in (visible, near) if e is not None]
        sight = Sight(*masks) if masks else None  # type: ignore[arg-type]
        step = Pass(self._tensor(tokens), self._tensor(positions), sight, cache, **resuming)
        is_plain = visible is None and cache is None and step.rows == 1
        step.logits_at = self._tensor(positions if is_plain else [-1])
        step.only_where_read = True
        with cpu.rounding(False):
            self._network.run(step)
        self._network.require_sound(step.sound)
        return step

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, device=self._network.device)
