"""Write replies to many prompts at once, by the best route that the model allows."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import torch

from bailscope.models.engine import seating, twins
from bailscope.models.engine.drawing import Decoding, Job, Written
from bailscope.models.engine.engine import Engine, Tensors
from bailscope.models.engine.in_lockstep import write_in_lockstep
from bailscope.models.engine.in_seats import Seats
from bailscope.models.engine.out_of_memory import TooLong, is_out_of_memory
from bailscope.models.engine.packing import Key
from bailscope.models.engine.placement import Placement

_log = logging.getLogger(__name__)

PADDING = -1

# A prompt's keys, then one that stands for every token of its reply, and its seed.
Seeded = tuple[tuple[Key, ...], int]


def decode(
    decoding: Decoding, placement: Placement, prompts: Sequence[Seeded], engine: Engine
) -> Tensors:
    """Each prompt's new `tokens`, up to a stop token where the model chose one, then padding."""
    tokens = np.full((len(prompts), decoding.max_new_tokens), PADDING)
    for own, group in twins.ready([keys[:-1] for keys, _ in prompts], placement, engine):
        jobs = {n: Job(keys, prompts[n][0][-1][1:], prompts[n][1]) for n, keys in group.items()}
        for row, reply in _written(engine, own, decoding, jobs):
            tokens[row, : len(reply)] = reply
    return {"tokens": torch.from_numpy(tokens)}


def _written(
    engine: Engine, placement: Placement, decoding: Decoding, waiting: dict[int, Job]
) -> Written:
    """When memory runs out, the unfinished replies start again in smaller batches."""
    while waiting:
        for rows, slots, written in _batches(engine, placement, decoding, dict(waiting)):
            try:
                for row, reply in written:
                    del waiting[row]
                    yield row, reply
            except (RuntimeError, TooLong) as error:
                if not (isinstance(error, TooLong) or is_out_of_memory(error)):
                    raise
                if rows == 1:
                    raise TooLong.of(slots) from None
                engine.cache_bytes = engine.room(placement).bytes_for(rows // 2, slots)
                engine.forget()
                _log.info(f"Out of memory on {rows:,} replies at once; going on with fewer.")
                break


def _batches(
    engine: Engine, placement: Placement, decoding: Decoding, jobs: Mapping[int, Job]
) -> Iterator[tuple[int, int, Written]]:
    """The rows and slots of each, and its replies, which are written as they are asked for."""
    room, new = engine.room(placement), decoding.max_new_tokens
    prompts = {row: job.prompt for row, job in jobs.items()}
    short, long = seating.by_route(prompts, new, engine.routes.longest_seated)
    for each in seating.sittings(short, new, room):
        own = placement
        if room.bytes_for(each.seats, each.slots) > room.memory / 2:
            engine.forget()  # The other half is where earlier work is kept.
            own = replace(placement, edit=None)
        seats = Seats(engine, own, decoding, each, [jobs[row] for row in each.rows])
        yield each.seats, each.slots, seats.write()
    room = replace(room, memory=0) if long and not engine.routes.batches else room
    for rows in seating.lockstep_batches(long, new, room):
        written = write_in_lockstep(engine, placement, decoding, {row: jobs[row] for row in rows})
        yield len(rows), len(long[rows[-1]]) + new, written
