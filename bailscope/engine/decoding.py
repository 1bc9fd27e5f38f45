"""Write replies for a pack of prompts at once, retiring each row as it finishes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from bailscope import store
from bailscope.chat.prompt import Prompt, Tokens
from bailscope.engine import anatomy
from bailscope.engine.engine import Engine, Tensors
from bailscope.engine.network import Pass
from bailscope.engine.packing import Key, Pack, Row, pack_apart
from bailscope.engine.placement import Placement
from bailscope.errors import BailscopeError

PADDING = -1

# A prompt's keys, then one that stands for every token of its reply, and its seed.
Seeded = tuple[tuple[Key, ...], int]


@dataclass(frozen=True)
class Decoding:
    """Only these settings apply: a checkpoint's top-k or repetition penalty never does."""

    max_new_tokens: int
    temperature: float
    stop_tokens: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1:
            raise BailscopeError(f"max_new_tokens must be at least 1, not {self.max_new_tokens}.")
        if not self.temperature >= 0:
            raise BailscopeError(f"The temperature must be 0 or more, not {self.temperature}.")


def row_seeds(prompts: Sequence[Prompt], seed: int) -> list[int]:
    """A seed for each row from its tokens and which repeat it is, so that no other row matters."""
    repeats: Counter[object] = Counter()
    seeds = []
    for prompt in prompts:
        alike = prompt.tokens, prompt.amounts  # Under another edit, it is not a repeat.
        seeds.append(int(store.digest(seed, prompt.tokens, repeats[alike]), 16))
        repeats[alike] += 1
    return seeds


def decode(
    decoding: Decoding, placement: Placement, prompts: Sequence[Seeded], engine: Engine
) -> Tensors:
    """Each prompt's new `tokens`, up to a stop token where the model chose one, then padding."""
    rows = [Row(keys[:-1], [len(keys) - 2]) for keys, _ in prompts]
    write = partial(_write, engine, placement, decoding, prompts)
    tokens = torch.full((len(rows), decoding.max_new_tokens), PADDING)
    for replies in engine.over_packs(rows, placement, write, reserve=decoding.max_new_tokens):
        for row, reply in replies.items():
            tokens[row, : len(reply)] = torch.tensor(reply)
    return {"tokens": tokens}


def _write(
    engine: Engine,
    placement: Placement,
    decoding: Decoding,
    prompts: Sequence[Seeded],
    pack: Pack,
    step: Pass,
) -> dict[int, list[int]]:
    active, device = list(pack.paths), engine.network.device
    replies: dict[int, list[int]] = {row: [] for row in active}
    noise = {row: torch.Generator(device).manual_seed(prompts[row][1]) for row in active}
    step.logits_at = engine.indices([pack.paths[row][-1] - len(pack.kept) for row in active])
    cached = step.visible is not None or _continues(engine, len(pack.keys), decoding)
    ends = _Ends(
        step.positions[step.logits_at],
        None if step.visible is None else step.visible[step.logits_at],
    )
    reply_keys = {row: prompts[row][0][-1] for row in active}
    _, in_reply = placement.place(list(reply_keys.values()), device)
    left = decoding.max_new_tokens
    while True:
        chosen: list[Tensor] = []
        sound = []
        for count in range(min(left, engine.steps_unseen if cached else 1)):
            if count:
                step = ends.extended(chosen[-1], step.cache, in_reply)
            engine.run(step)
            chosen.append(_choose(step.logits, decoding, [noise[row] for row in active]))
            sound.append(step.sound)
        engine.network.require_sound(torch.stack(sound).all(0))
        for row, tokens in zip(active, torch.stack(chosen, 1).tolist(), strict=True):
            replies[row] += _through_stop(tokens, decoding.stop_tokens)
        going = [i for i, row in enumerate(active) if replies[row][-1] not in decoding.stop_tokens]
        if not (left := left - len(chosen)) or not going:
            return replies
        active, kept = [active[i] for i in going], engine.indices(going)
        if cached:
            ends.keep(kept)
            _, in_reply = placement.place([reply_keys[row] for row in active], device)
            step = ends.extended(chosen[-1][kept], step.cache, in_reply)
        else:
            marks = reply_keys[active[0]][1:]
            keys = (*pack.keys, *((token, *marks) for token in replies[active[0]]))
            step = engine.prepare(next(pack_apart({0: Row(keys, ())})), placement)
            step.logits_at = engine.indices([len(keys) - 1])


@dataclass
class _Ends:
    """For each row still being written, its last position and, in a tree, the slots it sees."""

    positions: Int[Tensor, " row"]
    visible: Bool[Tensor, "row slot"] | None

    def keep(self, rows: Int[Tensor, " kept"]) -> None:
        self.positions = self.positions[rows]
        self.visible = None if self.visible is None else self.visible[rows]

    def extended(self, tokens: Int[Tensor, " row"], cache: Any, rewrites: Any) -> Pass:
        """The pass that gives each row one more token."""
        self.positions, rows = self.positions + 1, torch.arange(len(tokens), device=tokens.device)
        if self.visible is not None:
            self.visible = torch.cat([self.visible, rows[:, None] == rows], dim=1)
        return Pass(tokens, self.positions, self.visible, cache, rewrites, logits_at=rows)


def _continues(engine: Engine, length: int, decoding: Decoding) -> bool:
    """Whether a plain sequence can go on from its cache. If not, each step runs all of it."""
    switch = anatomy.rotary_switch(engine.network.config)
    crosses = switch is not None and length <= switch < length + decoding.max_new_tokens
    return not crosses and engine.routes.continues_from_cache


def _through_stop(tokens: Sequence[int], stop_tokens: Tokens) -> Iterator[int]:
    for token in tokens:
        yield token
        if token in stop_tokens:
            return


def _choose(
    logits: Float[Tensor, "row vocab"], decoding: Decoding, noise: Sequence[torch.Generator]
) -> Int[Tensor, " row"]:
    if decoding.temperature > 0:
        # Gumbel-max rather than an inverted CDF, where rounding in a batch could shift the draw.
        waits = [torch.empty_like(logits[0]).exponential_(generator=each) for each in noise]
        logits = logits / decoding.temperature - torch.stack(waits).log()
    return logits.argmax(-1)
