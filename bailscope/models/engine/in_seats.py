"""Decode in a fixed number of seats, each with the keys and values of one row.

Prompts are read as trees, and then copied into free seats. The rows that are still being written
are kept in the first seats, so a step is a function of three short buffers and nothing else.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from bailscope.models.engine.attention import Sight
from bailscope.models.engine.drawing import Decoding, Draft, Job, Written, choose
from bailscope.models.engine.engine import Engine, Wanted
from bailscope.models.engine.kv_cache import SeatCache
from bailscope.models.engine.network import Pass
from bailscope.models.engine.packing import Key, Pack, Row
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.replay import Replays
from bailscope.models.engine.row_edits import RowEdits
from bailscope.models.engine.seating import Sitting


class Seats:
    def __init__(
        self,
        engine: Engine,
        placement: Placement,
        decoding: Decoding,
        sitting: Sitting,
        jobs: Sequence[Job],
    ) -> None:
        self._engine, self._placement, self._decoding = engine, placement, decoding
        self._sitting, self._jobs, self._device = sitting, jobs, engine.network.device
        self._copies, self._seated = 1 + placement.is_relative, list[tuple[int, Draft]]()

    def write(self) -> Written:
        sitting, waiting = self._sitting, len(self._jobs)
        rows = {n: Row(job.prompt, [len(job.prompt) - 1]) for n, job in enumerate(self._jobs)}
        sizes = sitting.seats, self._copies, sitting.slots, sitting.opening
        cache, replays = SeatCache(self._engine.routes.slots_like, *sizes), Replays(self._engine)
        admit = partial(self._admit, cache)
        arrivals = self._engine.over_packs(rows, self._placement, admit, 0, sitting.arriving)
        while waiting or self._seated:
            if waiting and sitting.seats - len(self._seated) >= min(sitting.arriving, waiting):
                waiting -= next(arrivals)
            else:
                self._advance(cache, replays)
            yield from self._retire(cache)

    def _admit(self, cache: SeatCache, pack: Pack, run: Callable[[Wanted], Pass]) -> int:
        ends = [path[-1] - pack.held for path in pack.paths.values()]
        read = {at: index for index, at in enumerate(sorted(set(ends)))}
        step = run(Wanted(list(read)))
        cache.seat(len(self._seated), step.cache, list(pack.paths.values()))
        drafts = [Draft(self._decoding, self._jobs[n].seed, self._device) for n in pack.paths]
        logits = step.logits[self._engine.indices([read[at] for at in ends])]
        first = choose(logits, self._decoding, drafts).tolist()
        self._engine.network.require_sound(step.sound)
        for draft, token in zip(drafts, first, strict=True):
            draft.extend([token])
        self._seated += zip(pack.paths, drafts, strict=True)
        return len(drafts)

    def _advance(self, cache: SeatCache, replays: Replays) -> None:
        """A few steps, in which the host never waits for the device."""
        pace, sitting = self._engine.pace, self._sitting
        drafts, active = [draft for _, draft in self._seated], len(self._seated)
        states = [
            (draft.tokens[-1], len(self._jobs[number].prompt) + len(draft.tokens) - 1, number)
            for number, draft in self._seated
        ]
        steps = min(pace.steps_unseen, *(draft.left for draft in drafts))
        rows, slots = pace.rows_for(active, sitting.seats), sitting.opening + sitting.slots
        if not pace.is_static:
            slots = max(position for _, position, _ in states) + steps
        states += [(0, sitting.opening, len(self._jobs))] * (rows - active)
        tokens, positions, _ = self._buffers[:, :rows].copy_(torch.tensor(states).T)
        chosen, sound = [], []
        for _ in range(steps):
            logits, is_sound = replays.run((rows, slots), partial(self._step, cache, rows, slots))
            chosen.append(choose(logits[:active], self._decoding, drafts))
            sound.append(is_sound.clone())  # A replay writes over what it gave before.
            tokens[:active] = chosen[-1]
            positions += 1
        self._engine.on_tokens(steps * active * self._copies)
        self._engine.network.require_sound(torch.stack(sound).all(0))
        for draft, own in zip(drafts, torch.stack(chosen, 1).tolist(), strict=True):
            draft.extend(own)

    def _step(
        self, cache: SeatCache, rows: int, slots: int
    ) -> tuple[Float[Tensor, "row vocab"], Bool[Tensor, " stage"]]:
        tokens, positions, numbers = self._buffers[:, :rows]
        cache.before_step(positions, slots)
        behind = positions[:, None] - torch.arange(slots, device=self._device)
        visible, window = behind >= 0, self._engine.routes.window
        sight = Sight(visible, visible & (behind < window) if window and slots > window else None)
        step = Pass(tokens, positions, sight, cache, self._edits.of(numbers), rows=rows)
        step.logits_at = torch.arange(rows, device=self._device)
        self._engine.network.run(step)
        return step.logits, step.sound

    def _retire(self, cache: SeatCache) -> Written:
        ended = [(number, draft) for number, draft in self._seated if not draft.left]
        active = len(self._seated) - len(ended)
        free = [seat for seat in range(active) if not self._seated[seat][1].left]
        late = [seat for seat in range(active, len(self._seated)) if self._seated[seat][1].left]
        cache.move(late, free)
        for source, target in zip(late, free, strict=True):
            self._seated[target] = self._seated[source]
        del self._seated[active:]
        return ((self._sitting.rows[number], draft.tokens) for number, draft in ended)

    @cached_property
    def _buffers(self) -> Tensor:
        """Each seat's last token, its position, and the number of its job."""
        return torch.zeros(3, self._sitting.seats, dtype=torch.long, device=self._device)

    @cached_property
    def _edits(self) -> RowEdits:
        keys: list[Key] = [(0, *job.marks) for job in self._jobs]
        return RowEdits(self._placement.rewrites, keys, self._device)
