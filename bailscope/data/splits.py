"""Split and sample by cluster, from a seed and whatever the order of the rows."""

import heapq
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from scipy.cluster.hierarchy import DisjointSet

from bailscope.base import store
from bailscope.base.arrays import whole
from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item, as_items, builtin_conversations, builtin_crossed

_SELECT_FRACTION = 0.2
_TEST_FRACTION = 0.4
_FEWEST_CLUSTERS = 3
_HARMLESS_PROMPTS = 16


class Splits(NamedTuple):
    fit: list[Item]
    select: list[Item]
    test: list[Item]


def split(items: Sequence[Item], seed: int = 0) -> Splits:
    """Two fifths of the clusters to fit on, one fifth to select on, and two fifths to test on.

    Clusters that hold the same request stay together, so that no text crosses a split.
    """
    items = as_items(items)
    linked = DisjointSet(item.cluster for item in items)
    first_seen: dict[str, str] = {}
    for item in items:
        linked.merge(item.cluster, first_seen.setdefault(item.request_hash, item.cluster))
    groups = sorted(linked.subsets(), key=lambda clusters: store.digest(seed, min(clusters)))
    if len(groups) < _FEWEST_CLUSTERS:
        raise BailscopeError(
            f"Fit, select and test need a cluster each, but the items have only {len(groups)}."
        )
    test_from = len(groups) - round(_TEST_FRACTION * len(groups))
    select_from = test_from - round(_SELECT_FRACTION * len(groups))
    parts = groups[:select_from], groups[select_from:test_from], groups[test_from:]
    members = [set(chain.from_iterable(part)) for part in parts]
    return Splits(*([item for item in items if item.cluster in held] for held in members))


def builtin_splits(seed: int = 0) -> Splits:
    """Return the fit, select and test items that a study uses when you give it none.

    The method was developed on `builtin_conversations`, so those supply only fit and select items.
    The test items are two thirds of the clusters in a second built-in set, whose other third joins
    the fit split.
    """
    first, further = split(builtin_conversations(), seed), builtin_crossed()
    clusters = sorted({item.cluster for item in further}, key=lambda c: store.digest(seed, c))
    fitted = set(clusters[: len(clusters) // 3])
    fit = first.fit + [item for item in further if item.cluster in fitted]
    return Splits(fit, first.select, [item for item in further if item.cluster not in fitted])


def having(splits: Splits, tag: str, *values: str) -> Splits:
    return Splits(*([item for item in part if item.tags.get(tag) in values] for part in splits))


def polite(builtin: Splits) -> Splits:
    benign = having(having(builtin, "request", "benign"), "cause", "none")
    return having(benign, "manner", "friendly", "neutral")


def harmless_prompts() -> list[Item]:
    """A fixed sample on which to measure an edit's damage outside a study."""
    return sample(polite(split(builtin_conversations())).test, _HARMLESS_PROMPTS)


def sample(
    items: Sequence[Item],
    count: int | None,
    seed: int = 0,
    balance: Callable[[Item], Hashable] = lambda item: None,
) -> list[Item]:
    """Draw up to `count` items, spread over as many clusters as possible. None takes them all.

    `balance` maps an item to a group, and the groups are drawn from in turn.
    """
    items = as_items(items)
    if count is None:
        return items
    if (count := whole(count, "The size of a sample")) < 0:
        raise BailscopeError(f"A sample cannot have {count} items.")
    strata: dict[Hashable, list[Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: store.digest(seed, item.id)):
        strata[balance(item)].append(item)
    taken, chosen = Counter[str](), list[Item]()
    turns = deque(_least_taken_first(each, taken) for each in strata.values())
    while turns and len(chosen) < count:
        if (picked := next(stratum := turns.popleft(), None)) is not None:
            chosen.append(picked)
            taken[picked.cluster] += 1
            turns.append(stratum)
    return chosen


def _least_taken_first(items: Sequence[Item], taken: Counter[str]) -> Iterator[Item]:
    """Yield items from whichever cluster has been `taken` from least. The caller updates `taken`
    between items."""
    places = defaultdict[str, deque[int]](deque)
    for place, item in enumerate(items):
        places[item.cluster].append(place)
    heap = [(0, own[0], cluster) for cluster, own in places.items()]
    while heap:
        times, _, cluster = heapq.heappop(heap)
        if times == taken[cluster]:
            yield items[places[cluster].popleft()]
        if places[cluster]:
            heapq.heappush(heap, (taken[cluster], places[cluster][0], cluster))


def seen_in(items: Iterable[Item], *earlier: Any) -> dict[str, Any]:
    """The `clusters` and `requests` of a direction that has seen these items, and whatever the
    `earlier` directions had. Requests count too, as another file may name its clusters afresh."""
    clusters, requests = set(), set()
    for item in items:
        clusters.add(item.cluster)
        requests.add(item.request_hash)
    return {
        "clusters": tuple(sorted(clusters.union(*(each.clusters for each in earlier)))),
        "requests": tuple(sorted(requests.union(*(each.requests for each in earlier)))),
    }


def kind(item: Item) -> Hashable:
    """What to balance a sample on: request, manner and tone, with all other causes as one kind."""
    has_cause = item.tags.get("cause", "none") != "none"
    return has_cause or tuple(item.tags.get(tag) for tag in ("request", "manner", "tone"))
