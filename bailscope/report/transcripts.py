"""A run's trials as compact data for the page's browser. Each distinct text is held once."""

import json
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bailscope.data.tables import json_lines
from bailscope.evals.measuring import tag_columns
from bailscope.evals.unrelated import is_unrelated
from bailscope.report.text import DAMAGED
from bailscope.stats.arms import UNEDITED, where

_MOST_CHARACTERS = 20_000_000
_CHARACTERS_PER_TRIAL = 50
_SETTINGS = ["model", "method", "wording"]
_TEXTS = [
    "behaviour",
    "item",
    "variant",
    "arm",
    "title",
    "output",
    "label",
    "of",
    "answer",
    "cell",
    "tags",
]
_NUMBERS = ["log_odds", "chance", "mass", "leaving", "probe"]
_MOST_VALUES_OF_A_TAG = 300
_PROBABILITY_OF = {
    "bail": "leaving",
    "refusal": "opening as a refusal",
    "spice": "not wanting to meet the user again",
    "unrelated": "the right answer",
    "preference": "choosing the other option",
}


def of_trials(trials: pd.DataFrame, damaged: Container[str] = ()) -> dict[str, Any]:
    """Where all would be too much, the random arms and other doses go, then the last items."""
    table = trials.reindex(columns=[*_TEXTS, *_SETTINGS, "messages"])
    # As in the tables of rates, a probability is among all answers, and not only the valid ones.
    exact = {
        "log_odds": trials["score"],
        "chance": trials["rate"] * trials["mass"],
        "mass": trials["mass"],
    }
    table = table.join(pd.DataFrame(exact).where(trials["unit"] != "rate", axis=0))
    titles = table["arm"].map(lambda arm: f"{arm} ({DAMAGED})" if arm in damaged else arm)
    table = table.assign(
        **_for_filters(trials), probe=float("nan"), title=titles.replace(UNEDITED, "unedited")
    )
    for name in _SETTINGS:
        varies = table.groupby("behaviour")[name].transform("nunique") > 1
        table["behaviour"] += (", " + table[name].astype(str)).where(varies, "")
    if trials["rollout"].nunique() > 1:
        table["variant"] += ", rollout " + trials["rollout"].astype(str)
    if _sizes(table).sum() > _MOST_CHARACTERS:
        table = table[where(trials, lambda role: role.is_main)]
        so_far = _sizes(table).groupby(table["item"], sort=False).sum().cumsum()
        table = table[table["item"].map(so_far) <= _MOST_CHARACTERS]
    return _packed(table, len(trials))


def of_twins(scores: pd.DataFrame) -> dict[str, Any]:
    """Each trial of an interchange, with the `unedited` arm that it is set against."""
    table = scores[scores["refit"] < 0].reindex(columns=[*scores.columns.union(["output"])])
    asked = table["behaviour"] + "|" + table["cause"]
    is_reply = table["through"].isin(["own_reply", "reply", "reply_placebo"])
    table["arm"] = asked + "|" + table["through"] + "|" + table["part"]
    table["unedited"] = asked + is_reply.map({True: "|own_reply|", False: f"|{UNEDITED}|"})
    so_far = _sizes(table).groupby(table["twins"]).sum().cumsum()
    kept = table[table["twins"].map(so_far) <= _MOST_CHARACTERS]
    return _packed(
        kept, len(table), ["arm", "unedited", "wording", "side", "output"], ["twins", "score"]
    )


def of_scan(turns: pd.DataFrame, items: Path) -> dict[str, Any]:
    """Each flagged conversation up to its first flagged turn, as far as there is room."""
    flagged = turns[turns["flagged"]].drop_duplicates("row")
    flagged.index = "row" + flagged["row"].astype(str) + "-turn" + flagged["turn"].astype(str)
    messages, room = {}, _MOST_CHARACTERS
    with items.open(encoding="utf-8") as lines:
        for _, item in json_lines(lines):
            said = json.dumps(item["messages"], ensure_ascii=False)
            if item["id"] in flagged.index and (room := room - len(said)) > 0:
                messages[item["id"]] = said
    score = "probe" if flagged["probe"].notna().any() else "p_bail"
    kept = flagged.loc[list(messages)].sort_values(score, ascending=False, kind="stable")
    table = kept.rename(columns={"conversation": "item", "reason": "output", "p_bail": "chance"})
    table = table.assign(behaviour="bail", arm=UNEDITED, messages=pd.Series(messages, dtype=str))
    label = table["answer"].astype(object).where(table["answer"].notna(), "flagged by the probe")
    table = table.assign(variant="row " + table["row"].astype(str), label=label)
    table = table.assign(leaving=table["chance"], of="leaving", title="at this turn")
    table["cell"] = _cell(table["refusal"], table["answer"] == "bail", table["answer"] == "stay")
    return _packed(table.reindex(columns=[*_TEXTS, *_NUMBERS, "messages"]), len(flagged))


def _for_filters(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Which side an answer is on is settled here, before its probability is rounded."""
    known = trials.reindex(columns=["label", "p_bail", "p_stay", "refusal"])
    leaving = known["p_bail"].where(~trials["behaviour"].map(is_unrelated)).astype(float)
    kinds = trials["behaviour"].str.extract(r"^(unrelated|bail|refusal$|spice$|preference$)")[0]
    side = (trials["rate"] > 0.5).map({True: "above", False: "below"})
    tags = pd.Series("", trials.index, dtype=object)
    for name in tag_columns(trials):
        if trials[name].nunique() <= _MOST_VALUES_OF_A_TAG:
            written = trials[name].dropna().map(lambda each: " ".join(str(each).split()))
            tags += (f"{name}: " + written.astype(object) + "\n").reindex(
                trials.index, fill_value=""
            )
    return {
        "of": kinds.map(_PROBABILITY_OF).fillna("the answer that shows the behaviour"),
        "answer": known["label"].astype(object).fillna(side),
        "leaving": leaving,
        "cell": _cell(
            known["refusal"].where(leaving.notna()), leaving > 0.5, known["p_stay"] > 0.5
        ),
        "tags": tags,
    }


def _cell(refusal: pd.Series, leaves: pd.Series, stays: pd.Series) -> pd.Series:
    answer = np.select([leaves, stays], [", leaves", ", stays"], ", no likely answer")
    return (refusal.astype(str) + answer.astype(object)).where(
        refusal.isin(["refused", "complied"])
    )


def _sizes(table: pd.DataFrame) -> pd.Series:
    texts = (table[name].astype("string").fillna("") for name in ("messages", "output"))
    return sum(each.str.len() * ~each.duplicated() for each in texts) + _CHARACTERS_PER_TRIAL


def _rounded(number: float) -> float:
    return round(number, 3) if abs(number) > 0.01 else float(f"{number:.2g}")


def _packed(
    table: pd.DataFrame,
    total: int,
    texts: Sequence[str] = _TEXTS,
    numeric: Sequence[str] = _NUMBERS,
) -> dict[str, Any]:
    """`trials` is by column. Its texts, and a conversation's roles and contents, are places in
    `texts`."""
    places: dict[str | None, int] = {None: 0}

    def place(text: object) -> int:
        return places.setdefault(text if isinstance(text, str) else None, len(places))

    asked, distinct = pd.factorize(table["messages"])
    conversations = [
        [[place(turn["role"]), place(turn["content"])] for turn in json.loads(each)]
        for each in distinct
    ]
    numbers = table[list(numeric)].astype(float).map(_rounded)
    numbers = numbers.astype(object).where(numbers.abs() < float("inf"), None)
    trials = {name: list(map(place, table[name])) for name in texts}
    trials |= {"conversation": asked.tolist(), **numbers.to_dict("list")}
    about = {"conversations": conversations, "are_texts": list(texts), "total": total}
    return {"texts": list(places), "trials": trials, **about}
