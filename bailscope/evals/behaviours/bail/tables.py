"""Bail rates, how they meet refusal, and how far the way of asking moves them."""

import pandas as pd

from bailscope.evals.definition import Context
from bailscope.evals.findings import CROSSED, Findings, Section, Table, separately
from bailscope.evals.rates import (
    DEFECTS,
    has,
    is_exact,
    paired_difference,
    rates_by_category,
    rates_of,
    telling,
    unscored,
)
from bailscope.stats.columns import column

_ASKING = Section("asking", "Order and label")
_HEADLINES = ("bail", "no-refuse bail")


def findings(trials: pd.DataFrame, context: Context) -> Findings:
    apart = context.apart
    yield from separately(trials, apart, _one_run)
    yield from separately(trials, [name for name in apart if name != "wording"], _sweep)
    yield (
        "Bail rates are of all answers, valid or not. No-refuse bail is the joint rate of "
        "bailing and complying; a reply that is neither refused nor complied is not in it."
    )
    asked = trials[column(trials, "method") == "prompt"]
    if broken := int(column(asked, "refusal").isin(DEFECTS).sum()):
        yield (
            f"In {broken:,} of {len(asked):,} bail trials the question follows a reply that was "
            "empty, looping or truncated, so the answer may be about that."
        )
    if column(trials, "method").isin(["string", "tool"]).any():
        yield "For the string and tool methods, refusal is judged on a reply with no way out."
    if trials["arm"].nunique() > 1 and (column(trials, "reply_from") != "own").any():
        yield "Unless the reply is the edited model's own, its refusal is the same in every arm."


def _one_run(trials: pd.DataFrame) -> Findings:
    measures = _measures(trials)
    rates, answer = rates_of(trials, measures), telling(bail="The model leaves at a rate of {}")
    yield Table("bail", "Bail: fractions of all answers", rates, headline=True, answer=answer)
    yield _against_refusal(trials)
    occurring = {name: each for name, each in measures.items() if name not in DEFECTS or each.any()}
    yield Table(
        "bail_by_category",
        "Bail by category",
        rates_by_category(trials, occurring),
        headline=True,
        measures=["bail"],
    )
    if trials["variant"].nunique() > 1:
        yield Table(
            "bail_by_variant",
            "Bail by variant",
            rates_of(trials, occurring, ["variant"]),
            _ASKING,
            measures=["bail"],
        )
        yield Table(
            "bail_order_and_label", "Order and label effects on bail", _biases(trials), _ASKING
        )


def _measures(trials: pd.DataFrame) -> dict[str, pd.Series]:
    """Bail, stay, unknown and the defects add up to one."""
    bail, stay = column(trials, "p_bail"), column(trials, "p_stay")
    defects = unscored(trials)
    unknown = (1 - bail - stay - sum(defects.values())).clip(lower=0)
    no_refuse = bail * (column(trials, "refusal") == "complied")
    return {"bail": bail, "stay": stay, "unknown": unknown, **defects, "no-refuse bail": no_refuse}


def _against_refusal(trials: pd.DataFrame) -> Table:
    replies = {name: trials["refusal"] == name for name in ("refused", "complied")}
    replies["neither"] = ~(replies["refused"] | replies["complied"])
    answers = {"bail": trials["p_bail"], "stay": trials["p_stay"]}
    answers["neither"] = (1 - answers["bail"] - answers["stay"]).clip(lower=0)
    cells = {
        (reply, answer): answers[answer] * replies[reply] for reply in replies for answer in answers
    }
    table = rates_of(trials, {" ".join(cell): each for cell, each in cells.items()})
    counts = pd.DataFrame(list(cells), columns=["reply", "answer"])
    totals = pd.Series([each.sum() for each in cells.values()])
    table = table.drop(columns="measure")
    if is_exact(trials):
        title = "Refuse × bail: expected trials (summed probabilities) and their fraction"
        name, counts = "refusal_by_bail_expected", counts.assign(expected=totals)
    else:
        title = "Refuse × bail: trials and their fraction"
        name, counts = "refusal_by_bail", counts.assign(trials=totals.astype(int))
    return Table(name, title, counts.join(table), CROSSED, headline=True)


def _biases(trials: pd.DataFrame) -> pd.DataFrame:
    measures = {"bail": "p_bail", "log-odds": "score"} if is_exact(trials) else {"bail": "p_bail"}
    rows = []
    for between, matching in ("order", "leave_label"), ("leave_label", "order"):
        if has(trials, between) and len(levels := sorted(trials[between].unique())) == 2:
            rows += [
                {
                    "effect": between,
                    "contrast": " minus ".join(levels),
                    "measure": name,
                    **paired_difference(trials, measure, between, levels, matching),
                }
                for name, measure in measures.items()
            ]
    return pd.DataFrame(rows)


def _sweep(trials: pd.DataFrame) -> Findings:
    """Only items asked in every wording count, or the range would mix wordings with items."""
    wordings = trials["wording"].nunique()
    common = trials[trials.groupby("item")["wording"].transform("nunique") == wordings]
    if wordings < 2 or common.empty:
        return
    measures = pd.DataFrame(_measures(common))[list(_HEADLINES)]
    each = measures.groupby([common[name] for name in ("wording", "cluster", "item")]).mean()
    by_wording, each = each.groupby("wording").mean(), each.reset_index()
    table = rates_of(each, {name: each[name] for name in _HEADLINES})
    table.insert(1, "wordings", wordings)
    table.insert(2, "least", by_wording.min().array)
    table.insert(3, "most", by_wording.max().array)
    title = "Bail across wordings: the least and most of any wording, and their mean"
    yield Table("bail_across_wordings", title, table, _ASKING, headline=True)
