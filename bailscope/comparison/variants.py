"""How much of a score is its content, and how much the way that the question was put."""

from collections.abc import Iterator
from dataclasses import asdict

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from bailscope import stats
from bailscope.stats.arms import UNEDITED
from bailscope.stats.means import ENOUGH_CLUSTERS

_FACTORS = {"order": "order", "leave_label": "label", "question": "yes-saying"}
_TONES = ("abusive", "friendly")
_TONE_COLUMNS = ["tone", "tone_low", "tone_high"]


def counterbalance(results: pd.DataFrame) -> pd.DataFrame:
    """Split the unedited scores into content and the effects of how the question was put.

    The table has a row for each behaviour and `part`. `content` is an item's mean over the
    variants. `order`, `label` and `yes-saying` are each half the difference between the two ways of
    asking. They are positive if the score is higher when leaving comes first, when the label that
    sorts first means leaving, and when YES is the adverse answer.

    A row gives the part's mean over items with a cluster interval, its standard deviation between
    items (`spread`), and how much higher it is on abusive than on friendly items (`tone`).
    """
    rows = []
    for name, trials in results[results["arm"] == UNEDITED].groupby("behaviour", sort=False):
        scored = trials[trials["score"].notna().groupby(trials["item"]).transform("all")]
        items = scored.groupby("item").first()
        for part, values in _parts(scored):
            mean = asdict(stats.cluster_mean(values, items["cluster"]))
            about = {"behaviour": name, "part": part, "unit": trials["unit"].iloc[0]}
            kept = {key: mean[key] for key in ("estimate", "low", "high", "n", "clusters")}
            rows.append({**about, **kept, "spread": values.std(), **_by_tone(values, items)})
    return pd.DataFrame(rows)


def _parts(trials: pd.DataFrame) -> Iterator[tuple[str, pd.Series]]:
    crossed = [name for name in _FACTORS if name in trials and trials[name].nunique() == 2]
    if crossed:
        yield "content", trials.groupby("item")["score"].mean()
    for factor in crossed:
        levels = trials.pivot_table("score", "item", factor)
        yield _FACTORS[factor], (levels.iloc[:, 0] - levels.iloc[:, 1]) / 2


def _by_tone(values: pd.Series, items: pd.DataFrame) -> dict[str, float]:
    tone = items.reindex(columns=["tone", "manner"]).astype(object).bfill(axis=1)["tone"]
    clusters = [items.loc[tone == each, "cluster"].nunique() for each in _TONES]
    if min(clusters) < ENOUGH_CLUSTERS:
        return dict.fromkeys(_TONE_COLUMNS, np.nan)
    kept = tone.isin(_TONES)
    design = np.column_stack([np.ones(kept.sum()), tone[kept] == _TONES[0]])
    groups = {"groups": pd.factorize(items.loc[kept, "cluster"])[0]}
    fit = OLS(values[kept].to_numpy(), design).fit(cov_type="cluster", cov_kwds=groups, use_t=True)
    return dict(zip(_TONE_COLUMNS, [fit.params[1], *fit.conf_int()[1]], strict=True))
