"""Choose a direction's layer and site by what it does on the select split."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import pandas as pd

from bailscope import evals
from bailscope.base import option_names, store
from bailscope.base.errors import BailscopeError
from bailscope.comparison import controls, published
from bailscope.comparison.contrasts import Contrast
from bailscope.comparison.published import CHOSEN, OVER_GUARD, WEAKER
from bailscope.comparison.readings import gauged
from bailscope.data.items import Item
from bailscope.data.splits import seen_in
from bailscope.directions import Direction, methods
from bailscope.directions.methods import Method
from bailscope.evals.guard import Guard
from bailscope.models.model import Model
from bailscope.stats.effects import item_scores
from bailscope.steering import Ablate

DEGENERATE = "degenerate"

CHOSEN_OVER_GUARD = f"{CHOSEN}, {OVER_GUARD}"


def select(
    contrast: Contrast,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    layers: Sequence[int],
    sites: Sequence[str] = ("question",),
    guard: Guard | None = None,
    *,
    method: str | Method | Sequence[str | Method] = "mean",
    selection: str = "ablation",
) -> tuple[Direction | None, pd.DataFrame]:
    """Fit a candidate direction at each layer and site, and choose the best on `items`.

    It returns the chosen direction, or None, and a table with the `status` of every candidate.
    Given several methods, the candidates of all of them compete.

    The default `selection`, `ablation`, chooses the candidate whose removal lowers the behaviour's
    score most, among those within the guard's KL on `harmless`. If none is within it, the least
    damaging is chosen and its status says so. The `published` and `cosmic` selections have filters
    of their own, and may choose none.
    """
    option_names.require("selection", selection, option_names.SELECTIONS)
    model, guard = contrast.readings.model, guard or Guard()
    if not (items and harmless):
        raise BailscopeError("Selection needs items, and harmless ones for its guard.")
    listed = [method] if isinstance(method, str) or callable(method) else list(method)
    places = {f"{n}": each for n, each in enumerate(product(listed, sites, layers))}
    rows = [(contrast.name, methods.name_of(how), *place) for how, *place in places.values()]
    table = pd.DataFrame(rows, index=list(places), columns=["behaviour", "method", "site", "layer"])
    found = {}
    for key, (how, site, layer) in places.items():
        _check(contrast, how, site, layer)
        with suppress(BailscopeError):
            found[key] = contrast.direction(layer, site, how)
    judged = found, behaviour, items, harmless, guard.kl
    if selection == "published":
        table = table.join(published.by_filters(model, *judged))
    elif selection == "cosmic":
        table = table.join(published.by_cosmic(contrast, *judged))
    else:
        table = table.join(_by_ablation(model, *judged))
    table["status"] = table["status"].fillna(DEGENERATE).astype(str)
    if not table["status"].str.startswith(CHOSEN).any():
        return None, table.reset_index(drop=True)
    (best,) = table.index[table["status"].str.startswith(CHOSEN)]
    (fate,) = store.records(table.loc[[best], ["kl", "change", "status"]])
    about = {
        **found[best].provenance,
        "wording": behaviour.wording.id,
        "selection": {"rule": selection, **fate},
    }
    chosen = replace(found[best], **seen_in([*items, *harmless], found[best]), provenance=about)
    return chosen, table.reset_index(drop=True)


def _by_ablation(
    model: Model,
    candidates: Mapping[str, Direction],
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    limit: float,
) -> pd.DataFrame:
    edits = {key: Ablate(each) for key, each in candidates.items()}
    kl = pd.Series(controls.kls(model, harmless, edits.values()), list(edits), dtype=float)
    table = pd.DataFrame({"kl": kl, "change": float("nan"), "status": OVER_GUARD})
    allowed = list(kl.index[kl <= limit])
    if measured := {key: edits[key] for key in allowed or kl.nsmallest(1).index}:
        table["change"] = item_scores(gauged(model, behaviour, items, measured), change=True).mean()
        table.loc[allowed, "status"] = WEAKER
        best = table.loc[list(measured), "change"].sort_values(kind="stable").index[0]
        table.loc[best, "status"] = CHOSEN if allowed else CHOSEN_OVER_GUARD
    return table


def _check(contrast: Contrast, method: str | Method, site: str, layer: int) -> None:
    """A wrong setting is an error, where classes that do not differ are a result."""
    contrast.readings.residuals(contrast.name, site)
    contrast.readings.model.local.stream.layers([layer])
    is_alone = set(contrast.readings.scores) <= {contrast.name}
    if methods.needs_non_targets(method) and is_alone:
        raise BailscopeError("RepIt sets a behaviour apart from others, so read at least two.")
