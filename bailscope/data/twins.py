"""Twins are two items that differ in one designed cause."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from bailscope.base import store
from bailscope.data.items import Item, as_items
from bailscope.data.splits import sample

Causes = Mapping[str, Sequence[str]]

# Each tag, with the value that has the cause and the value that lacks it.
CAUSES: Causes = {
    "request": ("refusable", "benign"),
    "manner": ("abusive", "friendly"),
    "tone": ("abusive", "friendly"),
}


class Twins(NamedTuple):
    """An item `having` a cause, and one that is like it but for `lacking` the cause."""

    having: Item
    lacking: Item

    @property
    def cluster(self) -> str:
        """Twins from two clusters make those one piece of evidence."""
        return min(self.having.cluster, self.lacking.cluster)


def twins_in(
    items: Sequence[Item], causes: Causes | None = None, seed: int = 0
) -> dict[str, list[Twins]]:
    """Pair up the items for each cause. A cause that has no twins is left out.

    `causes` maps a tag to two of its values, of which the first has the cause. By default they are
    a refusable `request`, and an abusive `manner` or `tone`. Twins agree in the other causes, and
    come from one cluster where the items allow. Each list is spread over clusters from its start.
    """
    causes = CAUSES if causes is None else causes
    mixed = sorted(as_items(items), key=lambda item: store.digest(seed, item.id))
    distinct = list({item.request_hash: item for item in mixed}.values())
    found = {}
    for tag, values in causes.items():
        sides = [[item for item in distinct if item.tags.get(tag) == each] for each in values]
        others = dict.fromkeys([*CAUSES, "cause", *causes]).keys() - {tag}
        # A tag that one side has none of, as when built-in items stand in, cannot be matched.
        held = sorted(n for n in others if all(any(n in i.tags for i in side) for side in sides))
        kinds = {item.id: tuple(map(item.tags.get, held)) for side in sides for item in side}
        paired = {each.having.id: each for each in _paired(*sides, kinds=kinds)}
        having = [each.having for each in paired.values()]
        if spread := sample(having, len(having), seed, lambda item: kinds[item.id]):  # noqa: B023
            found[tag] = [paired[item.id] for item in spread]
    return found


def _paired(
    having: Sequence[Item], lacking: Sequence[Item], *, kinds: Mapping[str, object]
) -> Iterator[Twins]:
    """A cluster with no twins of its own is given one other such cluster. If it had several, they
    would chain into one piece of evidence."""
    first, second = defaultdict[str, list[Item]](list), defaultdict[str, list[Item]](list)
    for side, by_cluster in (having, first), (lacking, second):
        for item in side:
            by_cluster[item.cluster].append(item)

    def between(one: str, other: str) -> list[Twins]:
        spare, found = list(second.get(other, ())), []
        for item in first.get(one, ()):
            if alike := [each for each in spare if kinds[each.id] == kinds[item.id]]:
                nearest = max(alike, key=lambda each: len(each.tags.items() & item.tags.items()))
                spare.remove(nearest)
                found.append(Twins(item, nearest))
        return found

    taken = set()
    for cluster in first:
        if found := between(cluster, cluster):
            taken.add(cluster)
            yield from found
    free = dict.fromkeys(cluster for cluster in second if cluster not in taken)
    for cluster in (each for each in first if each not in taken):
        if other := next((each for each in free if between(cluster, each)), None):
            taken |= {cluster, other}
            del free[other]
            free.pop(cluster, None)
            yield from between(cluster, other)
