"""From the predictions, choose the few removals that will be tested. No test item is read."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

import pandas as pd

from bailscope.comparison import controls, search
from bailscope.data import splits
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.paths.causes import ANY
from bailscope.paths.measurements import Measurements
from bailscope.paths.predictions import Predictions, Spot
from bailscope.steering import Remove

# The removals that are planned for each behaviour, by what its direction is.
UPSTREAM = "upstream"  # The earliest that works.
STRONGEST = "strongest"  # The one that would move the other behaviour most.
LATE = "late"  # The one where the two have parted, or else the last at which both work.
EARLY = "early"  # The late one, removed at the upstream one's layer.
RANDOM = "random"  # The strongest random direction at the chosen one's layer.

# Later layers mostly hold the answer's token rather than the decision behind it.
_DEEPEST = 0.8
_WORKS = 0.75
_PERSISTS = 0.75
_MOST_TRIED, ITEMS_TO_CONFIRM = 4, 24
# The earliest candidates that are predicted to do these fractions of what the best does.
_SHORTLIST = 0.3, 0.5, _WORKS


@dataclass(frozen=True)
class Removal:
    """`spot` is where the direction was fitted, if by gradients."""

    edit: Remove
    spot: Spot | None = None

    @property
    def direction(self) -> Direction:
        return self.edit.direction


@dataclass(frozen=True)
class Plan:
    """`removals` are by behaviour and kind, and `chosen` names the kind that is the behaviour's
    direction. `candidates` has a row for each, with its predictions and fate."""

    removals: dict[tuple[str, str], Removal]
    chosen: dict[str, str]
    candidates: pd.DataFrame = field(default_factory=pd.DataFrame)
    predictions: Predictions | None = None

    @property
    def directions(self) -> dict[str, Direction]:
        return {name: self.removals[name, kind].direction for name, kind in self.chosen.items()}

    def has_both_at(self, layer: int) -> bool:
        leading = self.candidates[self.candidates["leads"]]
        return any(rows["layer"].iloc[0] == layer for rows in _working_pairs(leading))

    @property
    def selection(self) -> pd.DataFrame:
        """The candidates, with the predicted `change` in their own behaviour's response."""
        assert self.predictions
        gaps = self.candidates["behaviour"].map(self.predictions.gap)
        table = self.candidates.assign(method="gradient", change=-self.candidates["own"] * gaps)
        return table[
            [
                "behaviour",
                "method",
                "site",
                "layer",
                "kl",
                "change",
                "status",
                "own",
                "other",
                "measured",
            ]
        ]


def plan(predictions: Predictions, harmless: Sequence[Item], limit: float, margin: float) -> Plan:
    baselines, pool = predictions.baselines, _Pool(predictions, harmless, limit)
    table, rows = pool.table, dict[tuple[str, str], int]()
    for name, own in table[table["leads"]].groupby("behaviour", sort=False):
        rows[name, UPSTREAM] = upstream = pool.upstream(name, own[own["shallow"]])
        moving = own[own["own"] >= margin].sort_values("other", ascending=False, kind="stable")
        moving = moving[moving["other"] > table.at[upstream, "other"] + margin / 10]
        rows[name, STRONGEST] = next(pool.gentle(moving.index), upstream)
    chosen = {name: UPSTREAM for name, _ in rows}
    removals = {key: pool.removal(row) for key, row in rows.items()}
    if len(chosen) == 2:
        first = max(table.at[rows[name, UPSTREAM], "layer"] for name in chosen)
        late, have_parted = _late(table[table["leads"] & (table["layer"] >= first)], margin)
        for name, row in late.items():
            rows[name, LATE], removals[name, LATE] = row, (found := pool.removal(row))
            early = baselines.removal(found.direction, removals[name, UPSTREAM].direction.layer)
            removals[name, EARLY] = Removal(early, found.spot)
        if have_parted and (fed := _fed(table, rows, removals, margin)):
            chosen[fed] = LATE
    for name, kind in chosen.items():
        drawn, _ = predictions.strongest_random(pool.spot(row := rows[name, kind]))
        removals[name, RANDOM] = Removal(baselines.removal(drawn))
        table.at[row, "status"] = (
            search.CHOSEN if [*pool.gentle([row])] else search.CHOSEN_OVER_GUARD
        )
    return Plan(removals, chosen, table, predictions)


class _Pool:
    """The candidates, and real edits of them on fit items and harmless prompts."""

    def __init__(self, predictions: Predictions, harmless: Sequence[Item], limit: float) -> None:
        self._predictions, self._harmless, self._limit = predictions, harmless, limit
        self.table = _rated(predictions).assign(
            kl=math.nan, measured=math.nan, status=search.WEAKER
        )
        readings = predictions.baselines.readings
        items = splits.sample(readings.items, ITEMS_TO_CONFIRM, predictions.seed, splits.kind)
        self._measured = Measurements(readings, items)
        self._removals: dict[Spot, Removal] = {}

    def spot(self, row: int) -> Spot:
        behaviour, layer, site = self.table.loc[row, list(Spot._fields)]
        return Spot(behaviour, int(layer), site)

    def gentle(self, rows: Iterable[int]) -> Iterator[int]:
        """Those of the first few that are within the KL guard."""
        model = self._predictions.baselines.readings.model
        for row in islice(rows, _MOST_TRIED):
            if pd.isna(self.table.at[row, "kl"]):
                (self.table.at[row, "kl"],) = controls.kls(
                    model, self._harmless, [self.removal(row).edit]
                )
            if self.table.at[row, "kl"] <= self._limit:
                yield row
            else:
                self.table.at[row, "status"] = search.OVER_GUARD

    def upstream(self, name: str, rows: pd.DataFrame) -> int:
        """The earliest that does most of what the best does. A gradient understates a large step
        where the model saturates, so real edits decide among a shortlist."""
        firsts = (islice(self.gentle(rows.index[rows["of_best"] >= e]), 1) for e in _SHORTLIST)
        strongest = rows.sort_values("of_best", ascending=False, kind="stable").index
        shortlist = sorted({*chain(*firsts), *islice(self.gentle(strongest), 1)})
        if len(shortlist) < 2:
            return next(iter(shortlist), strongest[0])
        before = self._measured.under(name).by_item.to_numpy()
        weights = self._predictions.causes[name].gap(ANY, self._measured.items, before).weights
        for row in shortlist:
            after = self._measured.under(name, self.removal(row).edit).by_item.to_numpy()
            self.table.at[row, "measured"] = 1 - weights @ after / (weights @ before or math.nan)
        shares = _capped(self.table.loc[shortlist, "measured"]).fillna(0)
        return int((shares >= min(shares.max(), _WORKS * shares.max())).idxmax())

    def removal(self, row: int) -> Removal:
        if (spot := self.spot(row)) not in self._removals:
            self._removals[spot] = Removal(Remove(self._predictions.direction(spot)), spot)
        return self._removals[spot]


def _rated(predictions: Predictions) -> pd.DataFrame:
    """Mark the candidate that `leads` at each layer: of the sites that do about as well as the
    best, the one nearest the answer. A candidate is marked down if its refits disagree."""
    table, deepest = predictions.table, max(1, _DEEPEST * (predictions.layers[-1] + 1))
    own, shallow = _capped(table["own"]) - 2 * table["wobble"], table["layer"] <= deepest
    best = own.where(shallow).groupby(table["behaviour"]).transform("max")
    by_layer = [table["behaviour"], table["layer"]]
    most = own.groupby(by_layer).transform("max")
    leads = table.index.isin((own >= most - (1 - _WORKS) * most.abs()).groupby(by_layer).idxmax())
    return table.assign(shallow=shallow, of_best=own / best.clip(lower=1e-9), leads=leads)


def _capped(shares: pd.Series) -> pd.Series:
    """A share above 1 comes of pushing the stream where it does not go, and counts against it."""
    return 1 - (1 - shares).abs()


def _working_pairs(leading: pd.DataFrame) -> list[pd.DataFrame]:
    """The two rows of each layer at which both behaviours have a direction that works."""
    layers = leading[leading["of_best"] >= 1 / 2].groupby("layer")
    return [rows for _, rows in layers if len(rows) == 2]


def _late(table: pd.DataFrame, margin: float) -> tuple[dict[str, int], bool]:
    """Each behaviour's row at the late layer, and whether the two are predicted to have parted."""
    both = _working_pairs(table)
    parted = [e for e in both if (e["other"].abs() - e["wobble"] < margin * e["own"]).all()]
    for rows in parted[:1] or both[-1:]:
        return dict(zip(rows["behaviour"], rows.index, strict=True)), bool(parted)
    return {}, False


def _fed(
    table: pd.DataFrame,
    rows: dict[tuple[str, str], int],
    removals: dict[tuple[str, str], Removal],
    margin: float,
) -> str | None:
    """Return the behaviour that the other seems to feed, if any. Its upstream direction overlaps
    the other's, and gives way to a different one at the late layer, while the other behaviour's
    direction stays the same."""
    names = [name for name, kind in rows if kind == UPSTREAM]
    vectors = {key: each.direction.vector for key, each in removals.items()}
    kept = {name: float(vectors[name, UPSTREAM] @ vectors[name, LATE]) ** 2 for name in names}
    fed, feeder = sorted(names, key=kept.__getitem__)
    forward, back = (table.at[rows[name, UPSTREAM], "other"] for name in (feeder, fed))
    own = table.at[rows[fed, UPSTREAM], "own"]
    is_partial = margin / 2 < forward < (1 - margin / 2) * own and back > margin / 2
    return fed if is_partial and kept[feeder] > _PERSISTS else None
