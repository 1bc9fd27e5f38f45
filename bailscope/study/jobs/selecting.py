"""Fit a direction at several layers and choose one, for the jobs that need a single direction."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from bailscope import comparison, evals
from bailscope.comparison import Contrast, Guard, Readings, published
from bailscope.comparison.paths.fitting import layers_of
from bailscope.comparison.selection import CHOSEN_OVER_GUARD, DEGENERATE
from bailscope.directions import Direction
from bailscope.study.chosen_items import Materials
from bailscope.study.jobs.settings import Fitting

_SHALLOWEST_SAMPLED = 0.6


def contrast_of(readings: Readings, name: str, settings: Fitting) -> Contrast:
    if settings.contrast == "scores":
        (other,) = set(settings.pair) - {name}
        return comparison.by_score(readings, name, other)
    if name == "refusal":
        return comparison.by_content(readings, name, "request", "refusable", "benign")
    tag = "tone" if "tone" in readings.items[0].tags else "manner"
    return comparison.by_content(readings, name, tag, "abusive", "friendly")


def selected(
    contrast: Contrast, materials: Materials, settings: Fitting, method: str = "mean"
) -> tuple[Direction | None, list[str]]:
    """The direction, if there is one, and notes."""
    preset, behaviour = settings.preset, settings.asked[contrast.name]
    # Refusal's question is the request itself, so there the two sites are one.
    repeats = isinstance(behaviour, evals.Refusal) and "question" in preset.sites
    best, table = comparison.select(
        contrast,
        behaviour,
        materials.of(contrast.name).select,
        materials.harmless.select,
        _candidate_layers(contrast.readings.model.n_layers, preset.candidate_layers),
        [site for site in preset.sites if not (repeats and site == "request")],
        preset.guard,
        method=method,
        selection=settings.selection,
    )
    return best, list(_on_selection(table, contrast, preset.guard))


def _candidate_layers(n_layers: int, count: int | None) -> list[int]:
    deepest = layers_of(n_layers)[-1]
    if count is None or count >= deepest:
        return list(range(1, deepest + 1))
    shallowest = min(round(_SHALLOWEST_SAMPLED * n_layers), deepest - count + 1)
    return sorted({round(layer) for layer in np.linspace(deepest, shallowest, count)})


def _on_selection(rows: pd.DataFrame, classes: Contrast, guard: Guard) -> Iterator[str]:
    name, chosen = classes.name, rows[rows["status"].str.startswith(published.CHOSEN)]
    if chosen.empty and (rows["status"] != DEGENERATE).any():
        fates = ", ".join(f"{n} {fate}" for fate, n in rows["status"].value_counts().items())
        yield (
            f"There is no {name} direction, as no candidate passed the published filters, whose "
            f"KL guard is at most {published.MOST_KL}: {fates}. Use more layers and items, or the "
            "default selection."
        )
        return
    if chosen.empty:
        yield (
            f"There is no {name} direction: {classes.about['positive']} positive and "
            f"{classes.about['negative']} negative items give no difference at any of the "
            f"{len(rows)} candidates. Use more items, or more varied ones."
        )
        return
    best = chosen.iloc[0]
    if best["status"] == CHOSEN_OVER_GUARD:
        degenerate = (rows["status"] == DEGENERATE).sum()
        yield (
            f"No {name} candidate passed: {len(rows) - degenerate} were over the KL guard of "
            f"{guard.kl} and {degenerate} degenerate. The least damaging (layer "
            f"{best['layer']}, KL {best['kl']:z.2f}) is used, so its effects may be damage. "
            "Try more layers and items, as in the full preset."
        )
    if best["change"] >= 0:
        yield f"Ablating the best {name} candidate did not lower {name} on the select split."
