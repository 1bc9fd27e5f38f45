"""Successive halving: measure candidates on more and more items, and drop the hopeless."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import ceil, nan
from statistics import fmean

import pandas as pd

from bailscope import choices, evals, store
from bailscope.comparison import controls
from bailscope.comparison.readings import gauged
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models.model import Model
from bailscope.stats.effects import item_scores
from bailscope.steering import Ablate, Edit

CHOSEN = "chosen"
CHOSEN_OVER_GUARD = "chosen, over the KL guard"
OVER_GUARD = "over the KL guard"
WEAKER = "weaker"
DROPPED = "dropped early"

_FRACTIONS = (1 / 8, 1 / 4, 1 / 2, 1)
_LEAST_ITEMS = 4
_LEAST_KEPT = 3
_KEPT_ONE_IN = 3
# The strongest candidates are often the most damaging, and the KL of a few prompts is rough. So
# those within each of these multiples of the limit compete among themselves too.
_LEAGUES = (1, 2, float("inf"))


def compete(
    model: Model,
    candidates: Mapping[str, Direction],
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    limit: float,
    search: str,
    remove: controls.Removal = Ablate,
) -> pd.DataFrame:
    """By candidate, the `kl` and `change` of its ablation, as far as measured, and its `status`."""
    fractions = _fractions(len(candidates), search)
    edits = {key: remove(each) for key, each in candidates.items()}
    ledger = Ledger(model, edits, behaviour, parts(items, fractions), parts(harmless, fractions))
    alive, count = list(candidates), len(candidates)
    for rounds in range(1, len(fractions)):
        kl, count = ledger.kl(alive, rounds), _kept(count)
        seen = _bounds(len(harmless), fractions)[rounds - 1][1] / len(harmless)
        # No KL is negative, so the others are over the limit whatever the prompts to come.
        ranked = ledger.ranked(list(kl.index[kl * seen <= limit]), rounds)
        leagues = ([key for key in ranked if kl[key] / times <= limit] for times in _LEAGUES)
        kept = {key for league in leagues for key in league[:count]}
        alive = [key for key in alive if key in kept]
    kl = ledger.kl(alive)
    if not (kl <= limit).any():
        kl = ledger.kl(list(candidates))
    allowed = list(kl.index[kl <= limit])
    ranked = ledger.ranked(allowed or list(kl.nsmallest(1).index))
    status = dict.fromkeys(candidates, DROPPED) | dict.fromkeys(kl.index, OVER_GUARD)
    status |= dict.fromkeys(allowed, WEAKER)
    status |= dict.fromkeys(ranked[:1], CHOSEN if allowed else CHOSEN_OVER_GUARD)
    return ledger.table().assign(status=pd.Series(status, dtype=object))


def passes(candidates: int, items: int, search: str) -> float:
    """About how many times a search goes through all the items."""
    total = 0.0
    for start, end in _bounds(items, _fractions(candidates, search)):
        total += candidates * (end - start) / max(items, 1)
        candidates = _kept(candidates)
    return total


class Ledger:
    """Measures each candidate on each round's items once."""

    def __init__(
        self,
        model: Model,
        edits: Mapping[str, Edit],
        behaviour: evals.Behaviour,
        items: Sequence[Sequence[Item]],
        harmless: Sequence[Sequence[Item]],
    ) -> None:
        self._model, self._behaviour = model, behaviour
        self._items, self._harmless = items, harmless
        self._edits = edits
        self._kls: dict[str, dict[int, float]] = {key: {} for key in edits}
        self._changes: dict[str, dict[int, pd.Series]] = {key: {} for key in edits}

    def kl(self, keys: Sequence[str], rounds: int | None = None) -> pd.Series:
        for number, part in enumerate(self._harmless[:rounds]):
            if part and (new := [key for key in keys if number not in self._kls[key]]):
                found = controls.kls(self._model, part, map(self._edits.__getitem__, new))
                for key, kl in zip(new, found, strict=True):
                    self._kls[key][number] = kl
        return pd.Series({key: self._kl(key) for key in keys}, dtype=float)

    def ranked(self, keys: Sequence[str], rounds: int | None = None) -> list[str]:
        """From the one that lowers the score most. One with no score comes last."""
        for number, part in enumerate(self._items[:rounds]):
            new = {key: self._edits[key] for key in keys if number not in self._changes[key]}
            if part and new:
                found = item_scores(gauged(self._model, self._behaviour, part, new), change=True)
                for key in new:
                    self._changes[key][number] = found[key]
        changes = pd.Series({key: self.change(key) for key in keys}, dtype=float)
        return list(changes.sort_values(kind="stable").index)

    def table(self) -> pd.DataFrame:
        rows = [(self._kl(key), self.change(key)) for key in self._edits]
        return pd.DataFrame(rows, index=list(self._edits), columns=["kl", "change"], dtype=float)

    def _kl(self, key: str) -> float | None:
        sized = [(kl, len(self._harmless[number])) for number, kl in self._kls[key].items()]
        return fmean(*zip(*sized, strict=True)) if sized else None

    def change(self, key: str) -> float:
        return pd.concat(self._changes[key]).mean() if self._changes[key] else nan


def _fractions(candidates: int, search: str) -> Sequence[float]:
    choices.require("search", search, choices.SEARCHES)
    return _FRACTIONS if search != "exhaustive" and candidates > 2 * _LEAST_KEPT else [1]


def _kept(count: int) -> int:
    return max(min(count, _LEAST_KEPT), ceil(count / _KEPT_ONE_IN))


def _bounds(
    count: int, fractions: Sequence[float], least: int = _LEAST_ITEMS
) -> list[tuple[int, int]]:
    ends = (min(count, max(least, ceil(fraction * count))) for fraction in fractions)
    return list(pairwise([0, *ends]))


def parts(
    items: Sequence[Item], fractions: Sequence[float], least: int = _LEAST_ITEMS
) -> list[list[Item]]:
    """Files are often sorted by kind, so each round draws from all over."""
    mixed = sorted(range(len(items)), key=lambda row: store.digest(items[row].id))
    bounds = _bounds(len(items), fractions, least)
    return [[items[row] for row in sorted(mixed[start:end])] for start, end in bounds]
