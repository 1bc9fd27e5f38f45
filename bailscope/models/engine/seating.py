"""Deal rows into batches for decoding. It needs only their lengths, so a dry run can count."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise

from bailscope.models.chat.prompt import common_prefix_length
from bailscope.models.engine.pace import Pace

Prompts = Mapping[int, Sequence[object]]

_MOST_ARRIVING = 32
# A shared opening is joined to each row's keys at every step, which only a long one repays.
_LONG_OPENING = 256


@dataclass(frozen=True)
class Room:
    """The `memory` that there is, and the bytes that each row takes and each of its slots."""

    pace: Pace
    memory: int
    per_row: int
    per_slot: int

    def bytes_for(self, rows: int, slots: int) -> int:
        return rows * (self.per_row + slots * self.per_slot)

    def rows_of(self, slots: int) -> int:
        return max(1, min(self.pace.most_rows, self.memory // max(1, self.bytes_for(1, slots))))


@dataclass(frozen=True)
class Sitting:
    """`rows` take turns in `seats` of `slots` each, after an `opening` that is held once. They
    come in packs of up to `arriving`."""

    rows: list[int]
    seats: int
    slots: int
    arriving: int
    opening: int = 0

    @property
    def rounds(self) -> int:
        """If no reply ends early."""
        if len(self.rows) <= self.seats:
            return 1
        return -(-len(self.rows) // (self.seats - self.arriving + 1))


def sittings(prompts: Prompts, new_tokens: int, room: Room) -> list[Sitting]:
    families = defaultdict[object, dict[int, Sequence[object]]](dict)
    for row, keys in prompts.items():
        families[tuple(keys[:_LONG_OPENING]) if len(keys) > _LONG_OPENING else None][row] = keys
    rest, apart = families.pop(None, {}), list[Sitting]()
    for family in families.values():
        if len(family) == 1:
            rest |= family
            continue
        opening = common_prefix_length(min(family.values()), max(family.values()))  # type: ignore[type-var]
        shortest = min(map(len, family.values()))
        apart += _by_length(family, new_tokens, room, min(opening, shortest - 1))
    plans = [*_by_length(prompts, new_tokens, room)], [*apart, *_by_length(rest, new_tokens, room)]
    return min(plans, key=lambda plan: sum(each.rounds for each in plan))


def _by_length(
    prompts: Prompts, new_tokens: int, room: Room, opening: int = 0
) -> Iterator[Sitting]:
    """The longest rows set the size of a seat, and shorter ones fill up their last round."""
    pace = room.pace
    needs = {r: pace.slots_for(len(keys) - opening + new_tokens - 1) for r, keys in prompts.items()}
    waiting = sorted(needs, key=lambda row: -needs[row])
    while waiting:
        slots = needs[waiting[0]]
        seats = room.rows_of(slots)
        if len(waiting) <= seats:
            yield Sitting(waiting, pace.rows_for(len(waiting), seats), slots, seats, opening)
            return
        alike = sum(room.rows_of(needs[row]) == seats for row in waiting)
        arriving = seats if alike <= seats else max(1, min(_MOST_ARRIVING, seats // 4))
        each_round = seats if alike <= seats else seats - arriving + 1
        count = -(-alike // each_round) * each_round
        yield Sitting(waiting[:count], seats, slots, arriving, opening)
        waiting = waiting[count:]


def lockstep_batches(prompts: Prompts, new_tokens: int, room: Room) -> Iterator[list[int]]:
    """A longer prompt is fed a token at a time while the shorter ones are answered, so rows are
    together only where that takes fewer steps than apart."""
    ordered = sorted(prompts, key=lambda row: len(prompts[row]))
    batch = ordered[:1]
    for shorter, row in pairwise(ordered):
        # A model's own cache is copied as it grows.
        is_full = len(batch) >= room.rows_of(2 * (len(prompts[row]) + new_tokens))
        if is_full or len(prompts[row]) - len(prompts[shorter]) >= new_tokens:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def steps(
    prompts: Prompts, new_tokens: int, room: Room, longest_seated: int
) -> Iterator[tuple[tuple[int, int], int]]:
    """Each batch's rows and slots, with the steps that it takes if no reply ends early."""
    short, long = by_route(prompts, new_tokens, longest_seated)
    for each in sittings(short, new_tokens, room):
        yield (each.seats, each.opening + each.slots), each.rounds * (new_tokens - 1)
    for rows in lockstep_batches(long, new_tokens, room):
        for slots in range(len(long[rows[0]]) + 1, len(long[rows[-1]]) + new_tokens):
            yield (sum(slots < len(long[row]) + new_tokens for row in rows), slots), 1


def by_route(prompts: Prompts, new_tokens: int, longest_seated: int) -> tuple[Prompts, Prompts]:
    """Those that can be decoded in seats, and the rest."""
    short = {row: keys for row, keys in prompts.items() if len(keys) + new_tokens <= longest_seated}
    return short, {row: keys for row, keys in prompts.items() if row not in short}
