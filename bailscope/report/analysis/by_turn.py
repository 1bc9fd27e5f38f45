"""How bail builds over a scan's turns, unedited and under each edit."""

from typing import TYPE_CHECKING

import pandas as pd

from bailscope.evals.findings import Findings, Section, Table
from bailscope.evals.rates import mean_row
from bailscope.stats.arms import UNEDITED, Role

if TYPE_CHECKING:
    from matplotlib.figure import Figure

BEFORE_REPLY, AT_QUESTION, SEEN = "before_reply", "at_question", "edit_saw"

_SECTION = Section("along", "Along the conversation")
_LAST_TURN_APART = 20
_MEASURES = {
    "log_odds": "log-odds of leaving",
    "p_bail": "probability of leaving",
    BEFORE_REPLY: "direction, before the reply",
    AT_QUESTION: "direction, at the question",
}


def column_for(measure: str, arm: str) -> str:
    return f"{measure}:{arm}"


def findings(source: pd.DataFrame) -> Findings:
    if SEEN not in source:
        return
    names = [name for name in source if name.partition(":")[0] in _MEASURES and ":" in name]
    turns = source.astype(dict.fromkeys([*names, SEEN], float)).sort_values(["row", "turn"])
    if seen := turns.loc[turns[SEEN] > 0, "row"].nunique():
        yield f"An edit's direction was fitted on {seen:,} conversations, which its tables omit."
    if (turns := turns[~turns["row"].isin(turns.loc[turns[SEEN] > 0, "row"])]).empty:
        return
    rows = [
        {"measure": _MEASURES[measure], "arm": arm, "turn": int(number)}
        | mean_row(own[name], own["cluster"], (0, 1) if measure == "p_bail" else None, "turns")
        for name in names
        for measure, _, arm in [name.partition(":")]
        for number, own in turns.groupby(turns["turn"].clip(upper=_LAST_TURN_APART))
    ]
    score = "log_odds" if column_for("log_odds", UNEDITED) in turns else "p_bail"
    arms = [name.partition(":")[2] for name in names if name.startswith(f"{score}:")]
    changes = pd.DataFrame(row for arm in arms for row in _changes(turns, score, arm))
    title = (
        f"The rise from the first turn to the last, and each edit's effect, in {_MEASURES[score]}"
    )
    yield Table("scan_edits", title, changes, _SECTION, headline=True)
    title = f"Means by turn; turn {_LAST_TURN_APART} includes any later ones"
    yield Table("scan_along", title, pd.DataFrame(rows), _SECTION, figures=_figures)
    yield "Later turns come only from the longer conversations. A rise is paired within each one."


def _changes(turns: pd.DataFrame, score: str, arm: str) -> list[dict[str, object]]:
    own, unedited = (turns[column_for(score, each)] for each in (arm, UNEDITED))
    conversations = turns.groupby("row")
    clusters, is_long = conversations["cluster"].first(), conversations.size() > 1

    def rise(values: pd.Series) -> pd.Series:
        by_row = values.groupby(turns["row"])
        return (by_row.last() - by_row.first()).where(is_long)

    measures = {"rise": rise(own)}
    if arm != UNEDITED:
        change = own - unedited
        measures |= {"change in the rise": rise(change)}
        measures |= {"change at every turn": change.groupby(turns["row"]).mean()}
    return [
        {"arm": arm, "measure": name, **mean_row(values, clusters, None, "conversations")}
        for name, values in measures.items()
        if values.notna().any()
    ]


def _figures(name: str, rows: pd.DataFrame) -> "dict[str, Figure]":
    from bailscope.report.figures import drawing

    control = rows["arm"].map(lambda arm: Role.named(arm).is_control)
    lines = rows.assign(
        x=rows["turn"], label=rows["arm"].replace(UNEDITED, "unedited"), control=control
    )
    panels = {("", "turn", measure): own for measure, own in lines.groupby("measure", sort=False)}
    return {name: drawing.curves(panels)}
