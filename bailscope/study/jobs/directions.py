"""Fit directions at every layer, describe them, and recommend one layer for each."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations, permutations
from typing import Any

import numpy as np
import pandas as pd

from bailscope import directions, probes
from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.summaries import DirectionsSummary
from bailscope.comparison.contrasts import LEAST_MASS
from bailscope.comparison.paths import fitting
from bailscope.comparison.paths.fitting import Fit
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models import activations, progress
from bailscope.models.model import Model
from bailscope.study import chosen_items, describing
from bailscope.study.editing import DEPTH
from bailscope.study.jobs.settings import DirectionSettings
from bailscope.study.runner import Job, Results, Watch
from bailscope.study.settings import Settings

# Held-out AUCs this close are not told apart by a few dozen items.
_AS_GOOD = 0.02


def of_behaviours(
    model: Model, settings: DirectionSettings, items: Sequence[Item] | None, job: Job
) -> Results:
    """They are a study's own directions, so its test items stay unseen."""
    chosen = chosen_items.for_a_study(model, items, settings)

    def fitted(settings: Settings, model: Model, _: Watch) -> Fit:
        terms = settings.compare, chosen.fit, settings.preset.guard, settings.seed
        return fitting.fit(settings.questions(model), *terms, decision=False)

    fit = job.counted(model, settings, fitted)
    job.notes += chosen.notes
    found = dict(_usable(fit, job.notes))
    cosines = [
        describing.cosines(fit, pair).assign(pair=" and ".join(pair))
        for pair in combinations(found, 2)
    ]
    tables = {
        "probes": [
            row for row in store.records(describing.probes(fit)) if row["behaviour"] in found
        ],
        "transfer": [row for each in _transfer(fit, list(found)) for row in store.records(each)],
        "cosines": [row for each in cosines for row in store.records(each)],
    }
    return fit.scores, _saved(model, found, tables, job)


def of_prompts(
    model: Model, settings: DirectionSettings, sides: Sequence[Sequence[Item]], job: Job
) -> Results:
    items, name = [item for side in sides for item in side], settings.name
    classes = np.arange(len(items)) < len(sides[0]), [item.cluster for item in items]
    folder = job.run.cache / store.digest(job.run.plan)
    with progress.token_bar(
        model, model.count_tokens([e.request for e in items]), settings.progress
    ):
        states = activations.capture(model, items, folder, position=settings.position)
    about = {"contrast": "your two files", "positive": len(sides[0]), "negative": len(sides[1])}
    found = []
    for layer in states.layers:
        with suppress(BailscopeError):  # The classes do not differ at this layer.
            fitted = directions.from_residuals(
                states, classes[0], layer=layer, name=name, provenance=about
            )
            found.append(fitted)
    if not found:
        raise BailscopeError("The two files' prompts give the same mean at every layer.")
    table = describing.probed(name, states, items, *classes, settings.seed).assign(site="")
    trials = pd.DataFrame({"item": states.ids, "cluster": classes[1], "positive": classes[0]})
    tables = {"probes": store.records(table), "transfer": [], "cosines": []}
    return trials, _saved(model, {name: found}, tables, job)


def _usable(fit: Fit, notes: list[str]) -> Iterator[tuple[str, list[Direction]]]:
    mass = fit.scores.groupby("behaviour")["mass"].mean()
    for name in fit.questions.names:
        if mass[name] < LEAST_MASS:
            notes.append(
                f"There is no {name} direction: {mass[name]:.1%} of its answers are valid."
            )
        elif found := fit.directions(name):
            if not fit.responds(name, cause := fit.causes[name]):
                notes.append(
                    f"No cause moves {name} by much, so its direction is only the trace of "
                    f"`{cause}`, and may have nothing to do with {name}."
                )
            yield name, found


def _transfer(fit: Fit, names: Sequence[str]) -> Iterator[pd.DataFrame]:
    for source, target in permutations(names, 2):
        twins = fit.twins[cause := fit.causes[source]]
        labels = np.tile([True, False], len(twins))
        taught, tested = (fit.states[name, cause].flatten(0, 1) for name in (source, target))
        clusters = np.repeat([each.cluster for each in twins], 2)
        with suppress(BailscopeError):  # There are too few clusters to hold some out.
            table = probes.transfer(taught, labels, tested, labels, clusters, seed=fit.seed)
            yield table.assign(source=source, target=target, cause=cause)


def _saved(
    model: Model, found: Mapping[str, list[Direction]], tables: dict[str, Any], job: Job
) -> DirectionsSummary:
    job.run.begin()
    rows = []
    for name, every in found.items():
        own = (e for e in tables["probes"] if (e["behaviour"], e["kind"]) == (name, "mass_mean"))
        best, reason = _recommended(every, {e["layer"]: e for e in own}, model.n_layers)
        best.save(job.run.claim(runs.direction_path("", name)))
        directions.save_layers(every, job.run.claim(runs.layers_path("", name)))
        rows.append({"name": name, "layer": best.layer, "scale": best.scale, "why": reason})
        job.notes += filter(None, [best.warning])
    return DirectionsSummary(
        kind="directions",
        model=repr(model),
        notes=[],
        directions=rows,
        probes=tables["probes"],
        transfer=tables["transfer"],
        cosines=tables["cosines"],
    )


def _recommended(
    found: Sequence[Direction], probed: Mapping[int, Any], n_layers: int
) -> tuple[Direction, str]:
    """Many layers part the classes about as well, and edits tend to work best past the middle."""
    candidates = [each for each in found if each.layer in fitting.layers_of(n_layers)] or found
    if probed:
        most = max(probed[each.layer]["auc"] for each in candidates)
        candidates = [each for each in candidates if probed[each.layer]["auc"] >= most - _AS_GOOD]
    best = min(candidates, key=lambda each: abs(each.layer - DEPTH * n_layers))
    if not probed:
        return best, f"There are too few clusters to compare layers, so it is {DEPTH:.0%} deep."
    own = probed[best.layer]
    return best, (
        f"Its held-out AUC is {own['auc']:.2f}, where shuffled labels give "
        f"{own['shuffled_auc'] or np.nan:.2f} and the words alone {own['words_auc']:.2f}. Of the "
        f"layers that do about as well as any, it is the nearest to {DEPTH:.0%} of the depth."
    )
