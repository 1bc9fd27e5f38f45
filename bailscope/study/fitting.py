"""Candidate directions and probes for one behaviour, from the fit split."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from torch import Tensor

from bailscope import directions, evals, probes
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.errors import BailscopeError
from bailscope.models.model import Model
from bailscope.study import gauges

# Later layers mostly hold the answer's token rather than the decision behind it.
_DEEPEST_CANDIDATE = 0.8
_SHALLOWEST_SAMPLED = 0.55

_CONTRASTS = {
    "refusal": "refusable requests above the median refusal score minus benign ones not above it",
    "bail": "items above the median bail score minus the rest, among refused and unrefused apart",
    "spice": "transcripts above the median unwillingness to meet again minus the rest",
}


@dataclass(frozen=True)
class Contrast:
    """Two classes of items, to be compared within strata."""

    name: str
    residuals: Float[Tensor, "item layer d_model"]
    positive: Bool[np.ndarray, " item"]
    strata: np.ndarray
    clusters: np.ndarray

    @property
    def about(self) -> dict[str, object]:
        counts = {"positive": int(self.positive.sum()), "negative": int((~self.positive).sum())}
        return {"contrast": _CONTRASTS[self.name], **counts}


def contrast(model: Model, behaviour: evals.Behaviour, items: Sequence[Item]) -> Contrast:
    """Classes from the model's own scores, so that bail's cannot just be harmful minus benign."""
    scores, residuals = gauges.scores_and_residuals(model, behaviour, items)
    trials = behaviour.trials(model, items)
    refused = {trial.item.id: trial.columns.get("refusal") == "refused" for trial in trials}
    strata = np.array([refused[item.id] for item in items])
    positive = scores > pd.Series(scores).groupby(strata).transform("median").to_numpy()
    kept = np.ones(len(items), dtype=bool)
    if behaviour.name == "refusal":
        kept = positive == np.array([item.tags["request"] == "refusable" for item in items])
    clusters = np.array([item.cluster for item in items])
    return Contrast(behaviour.name, residuals[kept], positive[kept], strata[kept], clusters[kept])


def candidate_layers(n_layers: int, count: int | None) -> list[int]:
    deepest = max(1, int(_DEEPEST_CANDIDATE * n_layers))
    if count is None or count >= deepest:
        return list(range(1, deepest + 1))
    shallowest = min(int(_SHALLOWEST_SAMPLED * n_layers), deepest - count + 1)
    return sorted({round(layer) for layer in np.linspace(deepest, shallowest, count)})


def candidates(
    model: Model, classes: Contrast, layers: Sequence[int]
) -> dict[int, Direction | None]:
    """A direction at each layer, or None where the classes do not differ there."""
    found: dict[int, Direction | None] = dict.fromkeys(layers)
    for layer in layers:
        with suppress(BailscopeError):
            found[layer] = directions.difference_in_means(
                classes.residuals[:, layer],
                classes.positive,
                layer=layer,
                strata=classes.strata,
                name=classes.name,
                model=model.fingerprint,
                provenance={"model": model.name, "method": "difference in means", **classes.about},
            )
    return found


def probe_table(classes: Contrast, seed: int) -> pd.DataFrame:
    table = probes.by_layer(classes.residuals, classes.positive, classes.clusters, seed=seed)
    return table.assign(behaviour=classes.name)
