"""The keys and values of prompts that have run, from which later calls go on."""

from collections.abc import Iterable, Mapping

from bailscope.models.engine.kv_cache import SlotCache
from bailscope.models.engine.packing import Key, Pack, Row
from bailscope.models.engine.placement import Placement

_ROOT = -1


class Prefixes:
    """A trie of tokens, each with its slot in `states`. For weights that cannot change."""

    def __init__(self, most_slots: int) -> None:
        self.most_slots = most_slots
        self.forget()

    def forget(self) -> None:
        self.states, self._slots = SlotCache(), dict[object, int]()

    @property
    def has_room(self) -> bool:
        return len(self._slots) < self.most_slots

    def make_way_for(self, rows: Iterable[Row], placement: Placement) -> None:
        """All or nothing is forgotten. Dropping the oldest slots one by one would, for a call that
        is too large to hold, always drop those that the next call needs first."""
        if len(self._slots) <= self.most_slots / 2:
            return
        wanted = {slot for row in rows for slot in self.known(row.keys, placement)}
        if len(wanted) < len(self._slots) / 4:
            self.forget()

    def add(
        self, pack: Pack, rows: Mapping[int, Row], placement: Placement, cache: SlotCache
    ) -> None:
        """As much as there is room for, of a pack that has just run through every block."""
        added, sources = dict[object, int](), []
        for row, path in pack.paths.items():
            parent = _ROOT
            for key, slot in zip(rows[row].keys, path, strict=True):
                name = parent, key, placement.edit_at(key)
                if name not in self._slots and name not in added:
                    if (count := len(self._slots) + len(added)) >= self.most_slots:
                        break
                    added[name] = count
                    sources.append(slot)
                parent = added[name] if name in added else self._slots[name]
        try:
            self.states.extend(cache, sources)
            self._slots |= added
        except BaseException:  # Some blocks may have the new slots, and others not.
            self.forget()
            raise

    def known(self, keys: Iterable[Key], placement: Placement) -> list[int]:
        """The slots of as many of the first keys as are held."""
        slots = [_ROOT]
        for key in keys:
            if (slot := self._slots.get((slots[-1], key, placement.edit_at(key)))) is None:
                break
            slots.append(slot)
        return slots[1:]
