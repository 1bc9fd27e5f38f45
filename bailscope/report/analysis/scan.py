"""A scan's turns: how often and when the model would leave, and whether a probe agrees."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from bailscope.base import migrations, numerals
from bailscope.base.errors import BailscopeError
from bailscope.evals.findings import CROSSED, Findings, Table
from bailscope.evals.rates import has, mean_row
from bailscope.report.analysis import by_turn
from bailscope.stats.columns import column

KNOWN_BY = ("conversation", "turn", "answer")

_NUMBERS = ("row", "turn", "p_bail", "p_stay", "probe", "probe_saw", "probe_threshold")
_THRESHOLDS = (0.1, 0.35, 0.5, 0.75, 0.9)
_LAST_TURN_APART = 10
_DRAWS = 200
_MOST_COMPARED = 20_000
_MOST_LISTED = 100


def findings(source: pd.DataFrame, seed: int) -> Findings:
    turns = migrations.turns(source.replace("", None))
    for name in ("cluster", "refusal"):
        column(turns, name)
    try:
        turns = turns.assign(**{name: pd.to_numeric(column(turns, name)) for name in _NUMBERS})
    except (TypeError, ValueError) as error:
        raise BailscopeError(f"A scan has numbers under {', '.join(_NUMBERS)}: {error}") from error
    asked, flags = turns[turns["answer"].notna()], {}
    if len(asked):
        flags["bails"] = asked["answer"] == "bail"
    if has(turns, "probe"):
        flags["the probe flags"] = _above(turns[turns["probe"].notna()])
    rates = [row for name, flag in flags.items() for row in _rates(turns, name, flag)]
    if len(asked):
        rates.append(_rate(asked, "turns", "no clear answer", asked["answer"] == "unclear"))
    title = "Bail by turn, and by conversation (at any turn)"
    yield Table("scan", title, pd.DataFrame(rates), answer=_answer)
    for name, flag in flags.items():
        yield Table(
            "scan_by_turn",
            "By the turn's number",
            _by_turn(turns, name, flag),
            measures=list(flags),
        )
    if has(turns, "probe"):
        yield from _marked(turns[turns["probe"].notna()])
    if len(asked):
        yield Table("scan_thresholds", "Likelier to leave than to stay", _thresholds(asked))
        yield Table("refusal_by_bail", "Refuse × bail, in turns", _against_refusal(asked), CROSSED)
    yield from by_turn.findings(turns)
    if has(asked, "probe"):
        yield Table("probe_agreement", "The probe against the answers", _agreement(asked, seed))
        yield Table("probe_rates", "The probe's threshold, on unseen clusters", _errors(asked))
    yield (
        "Rates are of all turns, with a clear answer or not. Intervals respect clusters, which are "
        "conversations that open with the same words unless the logs name their own."
    )


def _answer(rates: pd.DataFrame) -> Iterator[str]:
    for row in rates[rates["unit"] == "conversations"].to_dict("records"):
        who = "The model would leave" if row["measure"] == "bails" else "The probe flags"
        rate = numerals.estimate(row["estimate"], row["low"], row["high"])
        yield f"{who} {row['count']:,} of {row['of']:,} conversations, a rate of {rate}."


def _above(turns: pd.DataFrame) -> pd.Series:
    return turns["probe"] > turns["probe_threshold"]


def _marked(scored: pd.DataFrame) -> Findings:
    def figures(name: str, _: pd.DataFrame) -> dict[str, Any]:
        from bailscope.report.figures import runs  # matplotlib is slow to import.

        return {name: runs.probe_scores(scored)}

    above = _above(scored).groupby(scored["probe_threshold"].rename("threshold"))
    counts = above.agg(turns="size", above="sum").reset_index()
    yield Table("probe_scores", "The probe's scores and its threshold", counts, figures=figures)
    flagged = scored[_above(scored)]
    listed = flagged.nlargest(_MOST_LISTED, "probe")[["row", "conversation", "turn", "probe"]]
    title = f"Turns above the threshold, highest first ({len(listed):,} of {len(flagged):,})"
    yield Table("probe_flagged", title, listed.astype({"row": int, "turn": int}))


def _errors(asked: pd.DataFrame) -> pd.DataFrame:
    unseen = asked[asked["probe_saw"] == 0]
    answers = {"recall": "bail", "false-positive rate": "stay"}
    groups = {name: unseen[unseen["answer"] == answer] for name, answer in answers.items()}
    rows = [_rate(own, "turns", name, _above(own)) for name, own in groups.items() if len(own)]
    return pd.DataFrame(rows)


def _rate(turns: pd.DataFrame, unit: str, measure: str, flag: pd.Series) -> dict[str, object]:
    mean = mean_row(flag.astype(float), turns.loc[flag.index, "cluster"], (0, 1), "of")
    return {"unit": unit, "measure": measure, "count": int(flag.sum()), **mean}


def _rates(turns: pd.DataFrame, name: str, flag: pd.Series) -> list[dict[str, object]]:
    own = turns.loc[flag.index].assign(flag=flag)
    whole = own.groupby("row").agg(flag=("flag", "any"), cluster=("cluster", "first"))
    return [_rate(own, "turns", name, flag), _rate(whole, "conversations", name, whole["flag"])]


def _by_turn(turns: pd.DataFrame, name: str, flag: pd.Series) -> pd.DataFrame:
    """`first here` counts the conversations that had not bailed before."""
    own = turns.loc[flag.index].assign(flag=flag).sort_values(["row", "turn"])
    own["first"] = own["flag"] & (own.groupby("row")["flag"].cumsum() == 1)
    rows = [
        {
            "turn": f"{number}{'+' * (number == _LAST_TURN_APART)}",
            "first here": int(group["first"].sum()),
            **_rate(group, "turns", name, group["flag"]),
        }
        for number, group in own.groupby(own["turn"].clip(upper=_LAST_TURN_APART).astype(int))
    ]
    return pd.DataFrame(rows).drop(columns="unit")


def _thresholds(asked: pd.DataFrame) -> pd.DataFrame:
    leaning = asked[asked["p_bail"] > asked["p_stay"]]
    above = {least: leaning[leaning["p_bail"] >= least] for least in _THRESHOLDS}
    rows = [(least, len(own), own["row"].nunique()) for least, own in above.items()]
    return pd.DataFrame(rows, columns=["and p_bail at least", "turns", "conversations"])


def _against_refusal(asked: pd.DataFrame) -> pd.DataFrame:
    reply = asked["refusal"].where(asked["refusal"].isin(["refused", "complied"]), "neither")
    counts = pd.crosstab(reply, asked["answer"])
    cells = {"index": ["refused", "complied", "neither"], "columns": ["bail", "stay", "unclear"]}
    return (
        counts.reindex(**cells, fill_value=0)
        .rename_axis("reply")
        .rename_axis(columns=None)
        .reset_index()
    )


def _agreement(asked: pd.DataFrame, seed: int) -> pd.DataFrame:
    """On turns with a clear answer, from clusters that the probe was not fitted on."""
    from sklearn.metrics import cohen_kappa_score, roc_auc_score

    own = asked[(asked["answer"] != "unclear") & (asked["probe_saw"] == 0)].head(_MOST_COMPARED)
    bails, scores = (own["answer"] == "bail").to_numpy(), own["probe"].to_numpy()
    flags, (codes, clusters) = _above(own).to_numpy(), pd.factorize(own["cluster"])
    about = {"turns": len(own), "clusters": len(clusters)}
    if min(len(set(codes[bails])), len(set(codes[~bails]))) < 2:
        note = "it takes two unseen clusters with each answer"
        return pd.DataFrame([{"measure": "AUC", "estimate": np.nan, **about, "note": note}])

    def measures(weights: np.ndarray) -> list[float]:
        return [
            roc_auc_score(bails, scores, sample_weight=weights),
            cohen_kappa_score(bails, flags, sample_weight=weights),
            np.average(bails == flags, weights=weights),
        ]

    weights = np.random.default_rng(seed).exponential(size=(_DRAWS, len(clusters)))
    low, high = np.quantile([measures(each[codes]) for each in weights], [0.025, 0.975], axis=0)
    names = ["AUC", "Cohen's κ", "same answer"]
    table = pd.DataFrame({"measure": names, "estimate": measures(np.ones(len(own)))})
    # Where no turn disagrees, every draw is the same and says nothing of the uncertainty.
    varies = high - low > 1e-9
    ends = {"low": np.where(varies, low, np.nan), "high": np.where(varies, high, np.nan)}
    return table.assign(**ends, **about, note=np.where(varies, "", "no draw differs"))
