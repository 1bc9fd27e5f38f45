"""Search the fit items for each behaviour's direction, then measure the paths on the test items."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import pandas as pd

from bailscope import display, numerals
from bailscope.comparison import Guard, Readings, Verdict
from bailscope.comparison.rule import INCONCLUSIVE, check_margin
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.engine.gradients import has_gradients
from bailscope.errors import BailscopeError
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.measuring import check
from bailscope.paths import rule, search
from bailscope.paths.baselines import Baselines
from bailscope.paths.causes import Causes
from bailscope.paths.evidence import Doubt, Evidence, Transfer
from bailscope.paths.measurements import Measurements
from bailscope.paths.predictions import Predictions
from bailscope.paths.search import Plan, Removal
from bailscope.paths.shares import Amount, Shares

REPLY = "reply"

_COLUMNS = ["behaviour", "cause", "through", "share", "low", "high", "direct", "layer"]
_COLUMNS += ["between", "response", "response_low", "response_high", "unit"]
_MOST_GROWTH = 25
_SCOPE = (
    "Other items or another wording could change it, and so could a mechanism that no single "
    "direction carries."
)


@dataclass(frozen=True)
class Paths:
    """How much of each behaviour passes through each direction, as `trace` returns it.

    `table` has a row for each behaviour, cause and route (`through`), with the `share` of the
    response that takes that route and its 95% interval. A route is a direction or the model's
    reply. `depth` has the shares that gradients predict for the best direction at each layer, and
    `scores` has the trials behind `table`. If more items may settle an inconclusive verdict,
    `wanted` says how many to `fit` and `test` on.
    """

    table: pd.DataFrame
    depth: pd.DataFrame
    verdict: Verdict
    directions: dict[str, Direction]
    scores: pd.DataFrame
    wanted: dict[str, int]

    def __str__(self) -> str:
        return f"{self.table[_COLUMNS[:6]].round(2).to_string(index=False)}\n{self.verdict}"

    def _repr_html_(self) -> str:
        return display.html(("The paths", self.table)) + self.verdict._repr_html_()


def trace(
    readings: Readings,
    test: Sequence[Item],
    harmless: Sequence[Item],
    pair: Sequence[str] = ("bail", "refusal"),
    *,
    margin: float = 0.25,
    guard: Guard | None = None,
    seed: int = 0,
) -> Paths:
    """Find each behaviour's direction by gradients, and measure the paths on the `test` items.

    `readings` is the result of `comparison.read` on the fit items. The `harmless` prompts are used
    to measure damage: alternate ones while the directions are chosen, and the rest when they are
    tested. A transfer within ± `margin` counts as none.
    """
    check_margin(margin)
    if len(set(map(readings.known, pair))) != 2 or len(harmless) < 2:
        raise BailscopeError(
            "Paths need two different behaviours, and two or more harmless prompts."
        )
    if lack := lacks_gradients(readings, pair):
        raise BailscopeError(f"Cannot search by gradients, as {lack}.")
    guard = guard or Guard()
    plan = searched(Baselines(readings, tuple(pair)), harmless[::2], margin, guard, seed)
    return judged(evidence_on(readings, plan, pair, test, harmless[1::2], margin, guard))


def lacks_gradients(readings: Readings, pair: Sequence[str]) -> str | None:
    for name in pair:
        behaviour = readings.asked[name].behaviour
        if not behaviour.exact or type(behaviour).measure is not Behaviour.measure:
            return f"{name} is not scored by exact probabilities"
        if not readings.scores[name].map(math.isfinite).all():
            return f"some {name} scores are not numbers"
    if readings.model.n_layers < 2 or not readings.model.local.runner.run(has_gradients):
        return "this backend or this way of loading the model has none"
    return None


def searched(
    baselines: Baselines, harmless: Sequence[Item], margin: float, guard: Guard, seed: int
) -> Plan:
    predictions = Predictions(baselines, _causes(baselines.readings, baselines.pair), seed)
    return search.plan(predictions, harmless, guard.kl, margin)


def given(baselines: Baselines, directions: Mapping[str, Direction]) -> Plan:
    """For directions that were found in some other way."""
    removals = {(n, search.UPSTREAM): Removal(baselines.removal(d)) for n, d in directions.items()}
    return Plan(removals, dict.fromkeys(directions, search.UPSTREAM))


def evidence_on(
    readings: Readings,
    plan: Plan,
    pair: Sequence[str],
    test: Sequence[Item],
    harmless: Sequence[Item],
    margin: float,
    guard: Guard,
    fewer: Mapping[str, Sequence[Item]] | None = None,
) -> Evidence:
    for (name, _), removal in plan.removals.items():
        check(test, {name: removal.edit}, allow_seen_clusters=False)
    shares = Shares(Measurements(readings, test, fewer), plan, _causes(readings, pair))
    return Evidence(readings, shares, harmless, margin, guard)


def judged(evidence: Evidence) -> Paths:
    name, statement, doubts = rule.decide(evidence)
    reasons = [doubt.reason for doubt in doubts] or list(_support(evidence))
    wanted = _wanted(evidence, doubts)
    remedies = [doubt.remedy for doubt in doubts if doubt.remedy]
    columns = [each.name for each in fields(Transfer)[:-3]]
    transfers = pd.DataFrame(map(vars, evidence.seen.values()), columns=columns)
    lines = reasons, remedies if name == INCONCLUSIVE else [_SCOPE]
    once = (list(dict.fromkeys(each)) for each in lines)
    verdict = Verdict(name, statement, next(once), next(once), evidence.own_table, transfers)
    found = table(evidence.shares), depth(evidence.plan), verdict, evidence.plan.directions
    return Paths(*found, evidence.shares.measured.table, wanted)


def table(shares: Shares) -> pd.DataFrame:
    return pd.DataFrame(_rows(shares), columns=_COLUMNS)


def depth(plan: Plan) -> pd.DataFrame:
    """At each layer, what the best candidate of each behaviour is predicted to carry."""
    if plan.candidates.empty:
        return pd.DataFrame(columns=["through", "layer", "site", "own", "other"])
    best = plan.candidates[plan.candidates["leads"]]
    return best[["behaviour", "layer", "site", "own", "other"]].rename(
        columns={"behaviour": "through"}
    )


def _rows(shares: Shares) -> Iterator[tuple[Any, ...]]:
    for name, causes in shares.causes.items():
        for cause in causes.names:
            response = shares.response(name, cause)
            about = causes.describe(cause), *response.interval, shares.measured.under(name).unit
            for through in shares.causes:
                total = direct = layer = None
                if kind := shares.plan.chosen.get(through):
                    total, direct = (
                        shares.removed(name, through, kind, cause, o) for o in (True, False)
                    )
                    layer = shares.plan.directions[through].layer
                parts = *share_of(total, response), share_of(direct, response)[0]
                yield name, cause, through, *parts, layer, *about
            by_reply = shares.lost(name, shares.measured.with_one_reply(name), cause)
            yield name, cause, REPLY, *share_of(by_reply, response), math.nan, None, *about


def share_of(part: Amount | None, response: Amount) -> tuple[float, float, float]:
    """A response that could be zero has no shares."""
    found = part.over(response) if part else None
    return found if found and math.isfinite(found.high - found.low) else (math.nan,) * 3


def _causes(readings: Readings, pair: Sequence[str]) -> dict[str, Causes]:
    return {n: Causes.learn(readings.items, readings.scores[n].to_numpy(float)) for n in pair}


def _support(evidence: Evidence) -> Iterator[str]:
    for name, direction in evidence.plan.directions.items():
        response = evidence.shares.response(name)
        share = numerals.estimate(*evidence.own(name).over(response))
        yield (
            f"Removing {name}'s direction at layer {direction.layer} takes away {share} "
            f"of its response of {response.estimate:.2f} log-odds."
        )
    for (_, reply), each in evidence.seen.items():
        if reply == "own" or str(each) != str(evidence.seen.get((each.removed, "own"))):
            how = ", with the unedited reply kept," if reply == "frozen" else ""
            yield (
                f"Removing {each.removed}{how} has a transfer to {each.behaviour} of {each}, with "
                "a 90% interval."
            )


def _wanted(evidence: Evidence, doubts: Sequence[Doubt]) -> dict[str, int]:
    """Nothing, if some doubt has another remedy, which more items would not replace."""
    if not doubts or any(doubt.remedy for doubt in doubts):
        return {}
    fit, test = (
        min(_MOST_GROWTH, max(getattr(d, part) for d in doubts)) for part in ("fit", "test")
    )
    counts = len(evidence.readings.items), len(evidence.shares.measured.items)
    return {"fit": math.ceil(fit * counts[0]), "test": math.ceil(test * counts[1])}
