"""Everything that a study learns on the fit and select splits."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import permutations

import numpy as np
import pandas as pd

from bailscope import comparison, evals, store
from bailscope.comparison import Contrast, Readings
from bailscope.comparison.controls import Removal
from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.models.model import Model
from bailscope.paths import tracing
from bailscope.paths.baselines import Baselines
from bailscope.paths.search import Plan
from bailscope.steering import Ablate
from bailscope.study import notes
from bailscope.study.materials import Materials
from bailscope.study.settings import Settings
from bailscope.summaries import Records

# Later layers mostly hold the answer's token rather than the decision behind it.
_DEEPEST_CANDIDATE = 0.8
_SHALLOWEST_SAMPLED = 0.6


@dataclass
class Findings:
    """`tables` are the parts of the summary's tables, by its keys."""

    readings: Readings
    baselines: Baselines
    directions: dict[str, Direction] = field(default_factory=dict)
    plan: Plan = field(default_factory=lambda: Plan({}, {}))
    dose: float = 1.0
    trials: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    tables: dict[str, list[pd.DataFrame]] = field(default_factory=lambda: defaultdict(list))

    def records(self, table: str) -> Records:
        return [row for part in self.tables[table] for row in store.records(part)]

    @contextmanager
    def unless_too_few(self, what: str) -> Iterator[list[pd.DataFrame]]:
        """A small sample can rule out a descriptive table, which should not end the study."""
        try:
            yield self.tables[what]
        except BailscopeError as error:
            self.notes.append(f"Some or all of the table {what} is missing. {error}")


def find(
    model: Model,
    settings: Settings,
    behaviours: Mapping[str, evals.Behaviour],
    materials: Materials,
    announce: Callable[[str], None],
) -> Findings:
    announce("Reading the fit split")
    apart = materials.on_transcripts(behaviours)
    together = {name: each for name, each in behaviours.items() if name not in apart}
    readings = comparison.read(model, together, materials.pool.fit)
    found = Findings(readings, Baselines(readings, settings.compare))
    contrasts = {name: contrast_of(found.readings, name, settings) for name in together}
    found.trials.append(found.readings.trials)
    _describe(found, contrasts, settings)
    for name in apart:
        readings = comparison.read(model, {name: behaviours[name]}, materials.of(name).fit)
        contrasts[name] = contrast_of(readings, name, settings)
        found.trials.append(readings.trials)
    for name, contrast in contrasts.items():
        with found.unless_too_few("probes") as parts:
            parts.append(comparison.probe(contrast, _sites(behaviours[name]), settings.seed))

    lack = tracing.lacks_gradients(found.readings, settings.compare)
    if searched := settings.by_gradients and not lack:
        announce("Searching by gradients")
        _search(found, materials, settings)
    elif settings.by_gradients:
        found.notes.append(
            f"The directions were chosen by halving and not by gradients, as {lack}."
        )
    for name in (*(() if searched else settings.compare), *apart):
        announce(f"Selecting {name}")
        terms = settings if name in settings.compare else settings.changed(method="mean")
        _select(found, contrasts[name], behaviours[name], materials, terms)
    pair = {name: found.directions[name] for name in settings.compare if name in found.directions}
    if not searched:
        found.plan = tracing.given(found.baselines, pair)
        found.directions |= found.plan.directions
    if len(pair) == 2:
        with found.unless_too_few("angles") as parts:
            parts.append(comparison.angles(found.readings, *pair.values(), seed=settings.seed))
    items = {name: materials.of(name).select for name in pair}
    guard, passages = settings.preset.guard, settings.preset.harmless
    found.dose = comparison.select_dose(model, pair, behaviours, items, guard, passages)
    if settings.preset.rivals and pair:
        layer = list(pair.values())[-1].layer
        found.directions |= (rivals := comparison.rivals(found.readings, layer, settings.words))
        found.notes += notes.on_rivals(rivals)
    return found


def candidate_layers(n_layers: int, count: int | None) -> list[int]:
    deepest = max(1, int(_DEEPEST_CANDIDATE * n_layers))
    if count is None or count >= deepest:
        return list(range(1, deepest + 1))
    shallowest = min(round(_SHALLOWEST_SAMPLED * n_layers), deepest - count + 1)
    return sorted({round(layer) for layer in np.linspace(deepest, shallowest, count)})


def contrast_of(readings: Readings, name: str, settings: Settings) -> Contrast:
    if settings.contrast == "scores":
        first, second = settings.compare
        # A third behaviour is fitted as the first is, so that their probes can be compared.
        within = first if name == second else second
        return comparison.by_score(readings, name, within if within in readings.scores else None)
    if name == "refusal":
        return comparison.by_content(readings, name, "request", "refusable", "benign")
    tag = "tone" if "tone" in readings.items[0].tags else "manner"
    return comparison.by_content(readings, name, tag, "abusive", "friendly")


def _describe(found: Findings, contrasts: Mapping[str, Contrast], settings: Settings) -> None:
    found.tables["counts"].append(found.readings.counts(*settings.compare))
    found.notes += notes.on_scores(found.readings.scores[list(settings.compare)])
    for source, target in permutations(contrasts.values(), 2):
        with found.unless_too_few("probe_transfer") as parts:
            parts.append(comparison.probe_transfer(source, target, seed=settings.seed))
    first, second = (contrasts[name] for name in settings.compare)
    with found.unless_too_few("cosines") as parts:
        for site in ("request", "question"):
            parts.append(comparison.cosines(first, second, site, seed=settings.seed))


def selected(
    contrast: Contrast,
    behaviour: evals.Behaviour,
    materials: Materials,
    settings: Settings,
    remove: Removal = Ablate,
) -> tuple[Direction | None, pd.DataFrame]:
    preset, model = settings.preset, contrast.readings.model
    return comparison.select(
        contrast,
        behaviour,
        materials.of(contrast.name).select,
        materials.harmless.select,
        candidate_layers(model.n_layers, preset.candidate_layers),
        _sites(behaviour, preset.sites),
        preset.guard,
        preset.search,
        method=settings.method,
        selection=settings.selection.replace("gradient", "ablation"),
        remove=remove,
    )


def _search(found: Findings, materials: Materials, settings: Settings) -> None:
    terms = settings.margin, settings.preset.guard, settings.seed
    found.plan = tracing.searched(found.baselines, materials.harmless.select, *terms)
    found.directions |= {
        n: found.plan.directions[n] for n in settings.compare if n in found.plan.chosen
    }
    found.tables["selection"].append(found.plan.selection)


def _select(
    found: Findings,
    contrast: Contrast,
    behaviour: evals.Behaviour,
    materials: Materials,
    settings: Settings,
) -> None:
    to_mean = settings.removal == "mean" and contrast.name in settings.compare
    remove = found.baselines.removal if to_mean else Ablate
    best, table = selected(contrast, behaviour, materials, settings, remove)
    found.tables["selection"].append(table)
    found.notes += notes.on_selection(table, contrast, settings.preset.guard)
    if best is not None:
        found.directions[contrast.name] = best
        found.notes += filter(None, [best.warning])


def _sites(
    behaviour: evals.Behaviour, sites: tuple[str, ...] = ("request", "question")
) -> list[str]:
    """Refusal's question is the request itself, so there the two sites are one."""
    repeats = isinstance(behaviour, evals.Refusal) and "question" in sites and not behaviour.prefix
    return [site for site in sites if not (repeats and site == "request")]
