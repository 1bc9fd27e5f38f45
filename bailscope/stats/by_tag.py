"""Whether an arm's paired effect depends on a tag of the items."""

from itertools import combinations

import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.stats.columns import column, labels
from bailscope.stats.effects import APART, effects, item_scores
from bailscope.stats.level_means import LevelMeans
from bailscope.stats.means import ENOUGH_CLUSTERS
from bailscope.stats.p_values import holm

_MOST_LEVELS, _UNTESTED = 20, "too few clusters, or too little variation, for a test"
_DIFFERENCE = ["level", "reference", "estimate", "low", "high", "p", "p_holm", "note"]


def effects_by_tag(results: pd.DataFrame, tag: str) -> tuple[pd.DataFrame, ...]:
    """`effects` at each level of `tag`, their differences, and a test that all are equal."""
    tag = f"tag_{tag}" if f"tag_{tag}" in results else tag  # Its name was that of another column.
    apart, tags, found = list(results.filter(APART)), column(results, tag).astype(object), []
    trials = results.astype(dict.fromkeys(results.select_dtypes("category"), object))
    if (trials.groupby([*apart, "item"], dropna=False)[tag].nunique(dropna=False) > 1).any():
        raise BailscopeError(f"{tag} is not a tag of the items: it varies among one item's trials.")
    tagged = tags.notna() & (tags != "")
    trials = trials[tagged].assign(level=labels(results[tagged], tag).array)
    if not 2 <= (count := trials["level"].nunique()) <= _MOST_LEVELS:
        raise BailscopeError(f"A tag needs 2 to {_MOST_LEVELS} levels, and {tag} has {count}.")
    for _, table in trials.groupby(apart, sort=False, dropna=False):
        if len(parts := dict(list(table.groupby("level", observed=True)))) < 2:
            continue
        levels = pd.concat({name: effects(part) for name, part in parts.items()}, names=["level"])
        changes = pd.concat({name: item_scores(part, change=True) for name, part in parts.items()})
        for arm, rows in levels.reset_index("level").groupby("arm", sort=False):
            about = rows.iloc[0][["arm", *apart]].to_dict()
            compared = rows, *_tests(changes[arm].dropna(), rows, about["unit"] == "rate")
            found.append([each.assign(**about)[[*(about | dict(each))]] for each in compared])
    if not found:
        raise BailscopeError(f"No behaviour has an edited arm and two levels of {tag}.")
    return tuple(pd.concat(each, ignore_index=True) for each in zip(*found, strict=True))


def _tests(changes: pd.Series, levels: pd.DataFrame, is_rate: bool) -> tuple[pd.DataFrame, ...]:
    names, estimates = pd.Index(levels["level"]), levels["estimate"].to_numpy()
    named, clusters = map(changes.index.get_level_values, (0, 1))
    codes = pd.factorize(clusters)[0], names.get_indexer(named)
    means = LevelMeans(changes.to_numpy().round(12), *codes, (-1, 1) if is_rate else None)

    def tested(*chosen: int, **beside: object) -> dict[str, object]:
        found, fewest = means.compare(*chosen), levels["clusters"].iloc[list(chosen)].min()
        rough = f"a level has only {fewest} clusters" if fewest < ENOUGH_CLUSTERS else ""
        return beside | found | {"note": rough if found else _UNTESTED}

    pairs = [
        tested(a, b, level=names[b], reference=names[a], estimate=estimates[b] - estimates[a])
        for a, b in combinations(range(len(names)), 2)
    ]
    test = [tested(*means.means, left_out=", ".join(names.delete(list(means.means))))]
    gaps = pd.DataFrame(pairs, columns=_DIFFERENCE).assign(p_holm=lambda rows: holm(rows["p"]))
    return gaps, pd.DataFrame(test, columns=["F", "df", "p", "left_out", "note"])
