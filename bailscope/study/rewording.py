"""Whether the same directions carry the same shares when the question is put in other words."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from bailscope import comparison, store
from bailscope.data.items import Item
from bailscope.data.splits import kind, sample
from bailscope.paths import tracing
from bailscope.paths.baselines import Baselines
from bailscope.paths.causes import ANY
from bailscope.paths.measurements import Measurements
from bailscope.paths.shares import Shares
from bailscope.study.findings import Findings
from bailscope.study.settings import Settings

FIT_ITEMS = 16
_STATEMENTS = {
    "holds": "each direction's share lies on the same side of the margin",
    "differs": "a share, or the response itself, is clearly different",
    "unsettled": "no share is clearly different, but some are too uncertain to confirm",
}


def again(
    found: Findings, first: Shares, settings: Settings, test: Sequence[Item]
) -> dict[str, Any]:
    """`settings` have the second wording. Both wordings are measured with the reply frozen."""
    model, pair = found.readings.model, settings.compare
    behaviours = {name: settings.behaviour(name) for name in pair}
    fit = sample(found.readings.items, FIT_ITEMS, settings.seed, kind)
    readings = comparison.read(model, behaviours, fit)
    plan = tracing.given(Baselines(readings, pair), found.plan.directions)
    second = Shares(Measurements(readings, test), plan, first.causes)
    rows = []
    for name in pair:
        asked = (e.asked[name].trials for e in (found.readings, readings))
        before, after = ([t.messages for t in each if t.item.id == fit[0].id] for each in asked)
        for through in plan.chosen if before != after else ():
            row: dict[str, Any] = {"behaviour": name, "through": through}
            for prefix, shares in ("first_", first), ("", second):
                part = shares.removed(name, through, shares.plan.chosen[through], ANY)
                share = tracing.share_of(part, shares.response(name))
                row |= {prefix + k: v for k, v in zip(("share", "low", "high"), share, strict=True)}
            rows.append(row | {"response": second.response(name).estimate})
    if not rows:
        return {}
    finding = _finding(pd.DataFrame(rows), settings)
    statement = f"With the wording {settings.words.name!r}, {_STATEMENTS[finding]}."
    about = {"wording": settings.words.name, "items": len(test), "finding": finding}
    return about | {"statement": statement, "paths": store.records(pd.DataFrame(rows))}


def _finding(rows: pd.DataFrame, settings: Settings) -> str:
    apart = (rows["low"] > rows["first_high"]) | (rows["high"] < rows["first_low"])
    lows, highs, margin = rows[["low", "first_low"]], rows[["high", "first_high"]], settings.margin
    alike = (lows > margin).all(axis=1) | ((lows > -margin) & (highs < margin)).all(axis=1)
    if (apart & ~alike).any() or (rows["response"] < settings.preset.guard.least_effect).any():
        return "differs"
    return "holds" if alike.all() else "unsettled"
