"""Fit and select by each method, then rank them on the test split."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import t as student

from bailscope import comparison, stats
from bailscope.base import option_names, runs, store
from bailscope.base.summaries import RankingSummary
from bailscope.comparison import Arm, Contrast, controls
from bailscope.data.items import Item
from bailscope.directions import Direction, controls_for
from bailscope.evals import workload
from bailscope.models import progress
from bailscope.models.model import Model
from bailscope.stats.arms import Role, matched
from bailscope.steering import Ablate, Affine, Edit, Erase
from bailscope.steering.edit import Step
from bailscope.study import chosen_items, notes
from bailscope.study.chosen_items import Materials
from bailscope.study.jobs import selecting
from bailscope.study.jobs.settings import RankingSettings
from bailscope.study.runner import Job, Results

# Fewer say nothing of how far a random direction can reach.
_LEAST_CONTROLS = 2


def recipe(
    model: Model, settings: RankingSettings, items: Sequence[Item] | None, job: Job
) -> Results:
    run = job.run
    chosen = chosen_items.for_selection(model, items, settings)
    behaviours, methods = settings.asked, settings.methods
    run.begin(splits=chosen.ids(behaviours))
    edited = len(methods) + settings.preset.random_controls
    total = workload.expected(model, behaviours.values(), chosen.pool.test, edited)
    total += workload.expected(model, behaviours.values(), chosen.pool.fit, 0)
    with progress.token_bar(model, total, settings.progress) as bar:
        bar.set_description("Reading the fit split")
        readings = comparison.read(model, behaviours, chosen.pool.fit)
        contrast = selecting.contrast_of(readings, settings.pair[0], settings)
        entries, remarks = _entries(contrast, chosen, settings, bar.set_description)
        for method, entry in entries.items():
            if method in option_names.METHODS:
                entry.direction.save(run.claim(runs.direction_path("", method)))
        arms = {
            method: Arm(
                entry, role=Role(method if method in option_names.LAYER_EDITS else "ablate", method)
            )
            for method, entry in entries.items()
        }
        arms |= _controls(entries, contrast, settings)

        bar.set_description("Testing")
        tested = {name: chosen.of(name).test for name in behaviours}
        trials = comparison.measure(model, behaviours, tested, arms)
        damage = _damage(model, chosen.harmless.test, {n: arm.edit for n, arm in arms.items()})
    effects = stats.effects(trials).astype({"arm": str}).merge(damage)
    summary: RankingSummary = {
        "kind": "methods",
        "model": repr(model),
        "notes": [
            *notes.on_trials(trials, settings.preset.guard),
            *chosen.notes,
            *remarks,
        ],
        "effects": store.records(effects),
        "ranking": store.records(_ranked(entries, effects, settings)),
    }
    return trials, summary


def _entries(
    contrast: Contrast,
    chosen: Materials,
    settings: RankingSettings,
    announce: Callable[[str], None],
) -> tuple[dict[str, Step], list[str]]:
    """The edits at one layer take the layer and site that the difference in means is given."""
    methods = settings.methods
    fitted_by = {
        method: "mean" if method in option_names.LAYER_EDITS else method for method in methods
    }
    found, remarks = {}, []
    for method in dict.fromkeys(fitted_by.values()):
        announce(f"Selecting by {method}")
        found[method], said = selecting.selected(contrast, chosen, settings, method)
        remarks += [f"{method}: {remark}" for remark in said]
    entries = {
        method: _edit(method, direction, contrast)
        for method in methods
        if (direction := found[fitted_by[method]])
    }
    return entries, remarks


def _edit(method: str, direction: Direction, contrast: Contrast) -> Step:
    if method == "leace":
        states = contrast.residuals(direction.provenance["site"]).at(direction.layer)
        classes: dict[str, Any] = {"layer": direction.layer, "strata": contrast.strata}
        return replace(
            Erase.from_residuals(states, contrast.positive, **classes), direction=direction
        )
    return Affine(direction) if method == "affine" else Ablate(direction)


def _controls(
    entries: Mapping[str, Step], contrast: Contrast, settings: RankingSettings
) -> dict[str, Arm]:
    """Random ablations of each rank that a method has."""
    ablated = [each.direction for each in entries.values() if isinstance(each, Ablate)]
    preset, arms = settings.preset, dict[str, Arm]()
    for rank, like in {each.rank: each for each in reversed(ablated)}.items():
        count = max(_LEAST_CONTROLS, preset.random_controls)
        drawn = controls_for(contrast.readings.model, like, count, seed=settings.seed)
        built = matched(Ablate, Role("ablate"), {}, {f"rank{rank}": drawn})
        arms |= {f"rank{rank}:random{n}": arm for n, arm in enumerate(built.values())}
    return arms


def _damage(model: Model, harmless: Sequence[Item], edits: Mapping[str, Edit]) -> pd.DataFrame:
    before, *after = controls.losses(model, len(harmless), [None, *edits.values()])
    clusters = [item.cluster for item in harmless]
    kls = controls.kls_by_prompt(model, harmless, edits.values())
    means = [stats.cluster_mean(each, clusters) for each in kls]
    rows = [
        (arm, kl.estimate, np.maximum(kl.low, 0), kl.high, loss - before)
        for arm, kl, loss in zip(edits, means, after, strict=True)
    ]
    table = pd.DataFrame(rows, columns=["arm", "kl", "kl_low", "kl_high", "loss"])
    return table.astype({"arm": str})


def _ranked(
    entries: Mapping[str, Step], effects: pd.DataFrame, settings: RankingSettings
) -> pd.DataFrame:
    """Those within the guard come first, then the largest own effect, then the least damage."""
    if not entries:
        return pd.DataFrame()
    own, cross = (effects[effects["behaviour"] == name].set_index("arm") for name in settings.pair)
    guard, rows = settings.preset.guard, []
    for method, entry in entries.items():
        rank, mine = entry.direction.rank, own.loc[method]
        row = {"method": method, "layer": entry.direction.layer, "dimensions": rank}
        for name, table in ("own", own), ("cross", cross):
            estimate, low, high, unit = table.loc[method, ["estimate", "low", "high", "unit"]]
            random = table.loc[table["arm_control_for"] == f"rank{rank}", "estimate"].dropna()
            reach = _reach(random)
            row |= {name: estimate, f"{name}_low": low, f"{name}_high": high, f"{name}_unit": unit}
            row[f"{name}_random"] = reach if isinstance(entry, Ablate) else np.nan
        gentle = not any(guard.damage(each.loc[method].to_dict()) for each in (own, cross))
        damage = mine[["kl", "kl_low", "kl_high", "loss"]].to_dict()
        rows.append({**row, **damage, "within_guard": gentle})
    table = pd.DataFrame(rows)
    places = {"own": table["own"], "cross": table["cross"].abs(), "damage": table["kl"]}
    for name, values in places.items():
        table[f"place_by_{name}"] = values.round(9).rank(method="min").astype("Int64")
    order = ["within_guard", "place_by_own", "place_by_damage"]
    return table.sort_values(order, ascending=[False, True, True])


def _reach(controls: pd.Series) -> float:
    """How large an effect one more random direction could have, either way, at the 95% level."""
    if len(controls) < 2:
        return np.inf
    return float(student.isf(0.025, len(controls)) * np.sqrt((controls**2).mean()))
