"""Choose a direction's layer by what ablating it does on the select split."""

import math
from collections.abc import Mapping, Sequence

import pandas as pd

from bailscope import evals
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models.model import Model
from bailscope.steering import Ablate, Edit
from bailscope.study import gauges

CHOSEN = "chosen"
DEGENERATE = "degenerate"
OVER_GUARD = "over the KL guard"
CHOSEN_OVER_GUARD = "chosen, over the KL guard"


def damage(model: Model, harmless: Sequence[Item], edit: Edit) -> float:
    return float(model.divergence([item.messages for item in harmless], edit).mean())


def select(
    model: Model,
    behaviour: evals.Behaviour,
    candidates: Mapping[int, Direction | None],
    items: Sequence[Item],
    harmless: Sequence[Item],
    max_kl: float,
) -> tuple[Direction | None, pd.DataFrame]:
    """The candidate within the guard that lowers the score most, and what became of each.

    If none is within the guard, the least damaging is taken and its status says so.
    """
    edits = {layer: Ablate(found) for layer, found in candidates.items() if found is not None}
    kl = {layer: damage(model, harmless, edit) for layer, edit in edits.items()}
    allowed = [layer for layer in edits if kl[layer] <= max_kl]
    tried = allowed or sorted(edits, key=kl.__getitem__)[:1]
    unedited = gauges.scores(model, behaviour, items)
    change = {
        layer: float((gauges.scores(model, behaviour, items, edits[layer]) - unedited).mean())
        for layer in tried
    }
    best = min(tried, key=change.__getitem__, default=None)

    def status(layer: int) -> str:
        if layer == best:
            return CHOSEN if allowed else CHOSEN_OVER_GUARD
        return "weaker" if layer in allowed else OVER_GUARD if layer in edits else DEGENERATE

    rows = [
        (behaviour.name, layer, kl.get(layer, math.nan), change.get(layer, math.nan), status(layer))
        for layer in candidates
    ]
    table = pd.DataFrame(rows, columns=["behaviour", "layer", "kl", "change", "status"])
    return None if best is None else candidates[best], table
