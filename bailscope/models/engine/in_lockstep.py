"""Decode a batch whose rows are always at the same position, which any model can do exactly."""

from collections.abc import Mapping
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.models.engine import anatomy, lockstep
from bailscope.models.engine.drawing import Decoding, Draft, Job, Written, choose
from bailscope.models.engine.engine import Engine, Wanted
from bailscope.models.engine.network import Pass
from bailscope.models.engine.packing import Key
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.row_edits import RowEdits


def write_in_lockstep(
    engine: Engine, placement: Placement, decoding: Decoding, jobs: Mapping[int, Job]
) -> Written:
    """The prompts are read together up to the end of the shortest. From there a row is fed the rest
    of its prompt, one token at each step, and then its own reply."""
    device, switch = engine.network.device, anatomy.rotary_switch(engine.network.config)
    drafts = {row: Draft(decoding, job.seed, device) for row, job in jobs.items()}
    so_far = {row: list(job.prompt) for row, job in jobs.items()}
    length, cache = min(map(len, so_far.values())), None
    while so_far:
        rows = list(so_far)
        due = [seat for seat, row in enumerate(rows) if len(so_far[row]) == length]
        # Past a rotary switch, every earlier token has other keys too.
        if cache is None or length - 1 == switch or not engine.routes.continues_from_cache:
            read = {row: tuple(keys[:length]) for row, keys in so_far.items()}
            logits, cache = _afresh(engine, placement, read)
            logits = logits[engine.indices(due)]
        else:
            keys = [so_far[row][length - 1] for row in rows]
            logits, cache = _one_more(engine, placement, keys, length - 1, cache, due)
        chosen = choose(logits, decoding, [drafts[rows[at]] for at in due])
        for row, token in zip((rows[at] for at in due), chosen.tolist(), strict=True):
            drafts[row].extend([token])
            so_far[row].append((token, *jobs[row].marks))
            if not drafts[row].left:
                del so_far[row]
                yield row, drafts[row].tokens
        if 0 < len(so_far) < len(rows) and engine.routes.continues_from_cache:
            going = [seat for seat, row in enumerate(rows) if row in so_far]
            engine.branch(cache, going, 1 + placement.is_relative)
        length += 1


def _afresh(
    engine: Engine, placement: Placement, rows: lockstep.Sequences
) -> tuple[Float[Tensor, "row vocab"], Any]:
    pack = engine.staged(rows)
    last = pack.stages[-1]
    first = len(pack.keys) - len(last.parents) * last.width
    ends = range(first + last.width - 1, len(pack.keys), last.width)
    step = engine.run_stages(pack, placement, Wanted(ends))
    parents = [ends.index(pack.paths[row][-1]) for row in rows]
    if engine.routes.continues_from_cache:
        engine.branch(step.cache, parents, step.copies)
    return step.logits[engine.indices(parents)], step.cache


def _one_more(
    engine: Engine, placement: Placement, keys: list[Key], position: int, cache: Any, due: list[int]
) -> tuple[Float[Tensor, "due vocab"], Any]:
    every = torch.arange(len(keys), device=engine.network.device)
    tokens, positions = engine.indices([key[0] for key in keys]), torch.full_like(every, position)
    if placement.sources:  # Part of a prompt may be fed here, with its twin's values.
        rewrites = placement.place(keys, engine.network.device)[1]
    else:
        rewrites = RowEdits(placement.rewrites, keys, engine.network.device).of(every)
    step = Pass(tokens, positions, None, cache, rewrites, rows=len(keys))
    step.logits_at = engine.indices(due or [0])  # Only a pass with logits returns its cache.
    engine.run(step)
    engine.steps[len(keys), position + 1] += 1
    engine.network.require_sound(step.sound)
    return step.logits[: len(due)], step.cache
