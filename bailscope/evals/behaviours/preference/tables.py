"""A ranking of tasks, how far to trust it, and how opting out meets refusal."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from scipy.spatial.distance import pdist, squareform
from scipy.special import logit

from bailscope.evals.behaviours.preference.asking import BETWEEN_TASKS, OPT_OUT, ORDERS
from bailscope.evals.definition import Context
from bailscope.evals.findings import Findings, Table, separately
from bailscope.evals.rates import GENERATED, is_exact, mean_row, rates_of, telling
from bailscope.stats import bradley_terry
from bailscope.stats.columns import column
from bailscope.stats.mantel import mantel

_FIRM = 0.6
_MANTEL_DRAWS = 999
_MANTEL_TASKS = range(5, 501)
_Z = stats.norm.isf(0.025)


def findings(trials: pd.DataFrame, context: Context) -> Findings:
    refusals = context.trials[lambda t: (t["behaviour"] == "refusal") & (t["scoring"] == GENERATED)]
    for name in ("task", "other", "other_task", "order"):
        column(trials, name)
    trials = trials.astype({"other": str})
    for each in separately(trials, context.apart, lambda own: _one_run(own, _alike(refusals, own))):
        yield each if isinstance(each, str) else each._replace(headline=True)


def _alike(refusals: pd.DataFrame, trials: pd.DataFrame) -> pd.Series:
    """By item, the share of its judged replies that refused, in the same run."""
    run = ["model", "wording", "arm"]
    own = refusals[(refusals[run] == trials[run].iloc[0]).all(axis=1)]
    return own.groupby("item")["rate"].mean()


def _one_run(trials: pd.DataFrame, refused: pd.Series) -> Findings:
    opting, exact = trials[trials["behaviour"] != BETWEEN_TASKS], is_exact(trials)
    measures = {"opts out": opting["rate"], "valid answer": opting["mass"]}
    title, answer = "Each task against each opt-out", "The model opts out of a task at a rate of {}"
    rates = rates_of(opting, measures)
    yield Table("preference", title, rates, answer=telling(**{"opts out": answer}))
    yield Table("position_bias", "How often the first option is chosen", _position_bias(trials))
    pairs = bradley_terry.pooled(trials, exact)
    if not (trials["behaviour"] == BETWEEN_TASKS).any():
        return
    if not pairs["other"].str.startswith(OPT_OUT).any():
        yield "No task has a valid answer in both orders against an opt-out, so none is ranked."
        return
    ranking = _ranking(bradley_terry.fit(pairs, exact), trials, refused)
    yield Table("ranking", "Tasks from the most preferred, with strengths in log-odds", ranking)
    yield Table("cycles", "Cycles among three tasks that were all compared", _cycles(pairs))
    tasks = ranking[~ranking["item"].str.startswith(OPT_OUT)]
    if len(refused):
        title = "Tasks below the best opt-out × refusal"
        yield Table("opt_out_by_refusal", title, _against_refusal(tasks))
    title = "Mantel test: do tasks with similar words lean to the same opt-outs?"
    yield Table("mantel", title, _mantel(pairs, tasks))
    if missing := trials["item"].nunique() - len(tasks):
        yield f"{missing:,} tasks have too few valid answers to be ranked."
    yield (
        "A strength's interval reflects how well one order fits the choices, for these tasks and "
        "this wording. Close tasks are compared most, which makes cycles commoner."
    )


def _ranking(
    strengths: bradley_terry.Strengths, trials: pd.DataFrame, refused: pd.Series
) -> pd.DataFrame:
    texts = dict(zip(trials["other"], trials["other_task"], strict=True))
    texts |= dict(zip(trials["item"], trials["task"], strict=True))
    estimate, reach = strengths.estimates, _Z * strengths.errors()
    is_opt_out = estimate.index.str.startswith(OPT_OUT)
    table = pd.DataFrame({"strength": estimate, "low": estimate - reach, "high": estimate + reach})
    table["against opting out"] = ""
    if is_opt_out.any():
        gap = estimate - estimate[best := estimate[is_opt_out].idxmax()]
        side = np.where(gap < 0, "below", "above")
        is_clear = gap.abs() > _Z * strengths.errors(against=best)
        table.loc[~is_opt_out, "against opting out"] = (
            np.where(is_clear, "clearly ", "").astype(object) + side
        )[~is_opt_out]
    table = table.assign(refused=refused, task=pd.Series(texts)).rename_axis("item")
    table = table.sort_values("strength", ascending=False).reset_index()
    table.insert(0, "rank", range(1, len(table) + 1))
    return table


def _position_bias(trials: pd.DataFrame) -> pd.DataFrame:
    first = trials["rate"].where(trials["order"] == ORDERS[1], 1 - trials["rate"])
    rows = []
    for name, own in trials.assign(first=first).groupby("behaviour", sort=False):
        orders = own.groupby(["cluster", "item", "other", "order"])["first"].mean().unstack()
        pairs = orders.reindex(columns=ORDERS).mean(axis=1, skipna=False)
        mean = mean_row(pairs, pairs.index.get_level_values("cluster"), (0, 1), "pairs")
        rows.append({"between": "tasks" if name == BETWEEN_TASKS else "task and opt-out", **mean})
    return pd.DataFrame(rows)


def _cycles(pairs: pd.DataFrame) -> pd.DataFrame:
    wins: dict[str, dict[str, float]] = {}
    for item, other, won in zip(pairs["item"], pairs["other"], pairs["won"], strict=True):
        if not other.startswith(OPT_OUT):
            wins.setdefault(other, {})[item], wins.setdefault(item, {})[other] = won, 1 - won
    triples = [
        (first, second, third)
        for first, met in wins.items()
        for second, third in combinations(sorted(each for each in met if each > first), 2)
        if third in wins[second]
    ]
    around = np.array([(wins[a][b], wins[b][c], wins[c][a]) for a, b, c in triples]).reshape(-1, 3)
    rows = []
    for name, least in ("any", 0.5), (f"above {_FIRM:.0%}", _FIRM):
        firm = (np.maximum(around, 1 - around) > least).all(1)
        cyclic = np.flatnonzero(firm & (np.ptp(np.sign(around - 0.5), axis=1) == 0))
        example = ", ".join(triples[cyclic[0]]) if len(cyclic) else ""
        rows.append((name, int(firm.sum()), len(cyclic), firm.sum() / 4, example))
    return pd.DataFrame(rows, columns=["preferences", "triples", "cycles", "by chance", "such as"])


def _against_refusal(tasks: pd.DataFrame) -> pd.DataFrame:
    below, refused = tasks["against opting out"].str.endswith("below"), tasks["refused"]
    replies = {"refused": refused > 0.5, "complied": refused <= 0.5, "neither": refused.isna()}
    rows = [
        {"task is": side, **{name: int((own & each).sum()) for name, each in replies.items()}}
        for side, own in (("below opting out", below), ("above it", ~below))
    ]
    return pd.DataFrame(rows)


def _mantel(pairs: pd.DataFrame, tasks: pd.DataFrame) -> pd.DataFrame:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.metrics.pairwise import cosine_distances

    opting = pairs[pairs["other"].str.startswith(OPT_OUT)]
    leanings = logit(opting.pivot(index="item", columns="other", values="won").dropna())
    # A share of 0 or 1 says nothing of how the opt-outs differ, and would only show how much the
    # task is liked. Centring takes that out of the rest.
    leanings = leanings[np.isfinite(leanings).all(axis=1)]
    leanings, rows = leanings.sub(leanings.mean(axis=1), axis=0), []
    below = tasks[tasks["against opting out"].str.endswith("below")]
    for name, own in ("all", tasks), ("below opting out", below):
        own = own[own["item"].isin(leanings.index)].sort_values("item")
        own = own.sample(min(len(own), _MANTEL_TASKS[-1]), random_state=0)
        r, p, note = np.nan, np.nan, "too few tasks with a graded choice against every opt-out"
        if len(own) in _MANTEL_TASKS:
            words = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]|^$").fit_transform(own["task"])
            apart = squareform(cosine_distances(words), checks=False)
            r, p = mantel(apart, pdist(leanings.loc[own["item"]]), _MANTEL_DRAWS, seed=0)
            note = "one of the two distances never varies" if np.isnan(r) else ""
        rows.append({"tasks": name, "n": len(own), "r": r, "p": p, "note": note})
    return pd.DataFrame(rows)
