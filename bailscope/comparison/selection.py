"""Choose a direction's layer, site and dose by what it does on the select split."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product

import pandas as pd

from bailscope import choices, evals, store
from bailscope.arms import UNEDITED
from bailscope.comparison import controls, published, shortlist
from bailscope.comparison.contrasts import Contrast
from bailscope.comparison.guard import Guard
from bailscope.comparison.search import CHOSEN, compete
from bailscope.data.items import Item
from bailscope.data.splits import seen_in
from bailscope.directions import Direction, methods
from bailscope.directions.methods import Method
from bailscope.errors import BailscopeError
from bailscope.models.model import Model
from bailscope.steering import Ablate, Add

DEGENERATE = "degenerate"

# Dose 1 moves one class's mean onto the other's. More would leave the range of real prompts.
_DOSES = (1.0, 0.5, 0.25)


def select(
    contrast: Contrast,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    layers: Sequence[int],
    sites: Sequence[str] = ("question",),
    guard: Guard | None = None,
    search: str = "halving",
    *,
    method: str | Method | Sequence[str | Method] = "mean",
    selection: str = "ablation",
    remove: controls.Removal = Ablate,
) -> tuple[Direction | None, pd.DataFrame]:
    """Fit a candidate direction at each layer and site, and choose the best on `items`.

    It returns the chosen direction, or None, and a table with the `status` of every candidate.
    Given several methods, the candidates of all of them compete.

    The default `selection`, `ablation`, chooses the candidate whose removal lowers the behaviour's
    score most, among those within the guard's KL on `harmless`. If none is within it, the least
    damaging is chosen and its status says so. `remove` makes the edit that removes a candidate. The
    `published` and `cosmic` selections have filters of their own, and may choose none.

    `search` sets how much is measured. `exhaustive` measures every candidate on every item, and
    `halving` drops weak ones after a few items. `gradient` measures only those that a backward pass
    favours, and falls back to halving where that cannot be done.
    """
    choices.require("selection", selection, choices.SELECTIONS)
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
    by_gradients = search == "gradient" and shortlist.is_possible(model, found, behaviour)
    if selection == "published":
        choose = published.by_filters_and_gradients if by_gradients else published.by_filters
        table = table.join(choose(model, *judged))
    elif selection == "cosmic":
        table = table.join(published.by_cosmic(contrast, *judged))
    else:
        fates = shortlist.compete(model, *judged) if by_gradients and remove is Ablate else None
        if fates is None or CHOSEN not in set(fates["status"]):
            fates = compete(model, *judged, search, remove)
        table = table.join(fates)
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


def _check(contrast: Contrast, method: str | Method, site: str, layer: int) -> None:
    """A wrong setting is an error, where classes that do not differ are a result."""
    contrast.readings.residuals(contrast.name, site)
    contrast.readings.model.local.stream.layers([layer])
    is_alone = set(contrast.readings.scores) <= {contrast.name}
    if methods.needs_non_targets(method) and is_alone:
        raise BailscopeError("RepIt sets a behaviour apart from others, so read at least two.")


def select_dose(
    model: Model,
    directions: Mapping[str, Direction],
    behaviours: Mapping[str, evals.Behaviour],
    items: Mapping[str, Sequence[Item]],
    guard: Guard | None = None,
    passages: int = 8,
) -> float:
    """Return the largest dose of 1, ½ and ¼ at which adding each direction is within the guard.

    If none is, it returns ¼. All the directions get the same dose, because a transfer would
    otherwise compare a large push with a small one.
    """
    limits = guard or Guard()

    def is_gentle(name: str, dose: float) -> bool:
        edit = Add(directions[name], dose)
        before, after = controls.losses(model, passages, [None, edit])
        if after - before > limits.loss:
            return False
        if isinstance(behaviours[name], evals.Refusal):  # Its proxy has no answer mass to lose.
            return True
        trials = evals.run(model, behaviours[name], items[name], edit, allow_seen_clusters=True)
        mass = trials.groupby(trials["arm"] == UNEDITED)["mass"].mean()
        return bool(mass[False] >= limits.kept_mass * mass[True])

    gentle = (dose for dose in _DOSES if all(is_gentle(name, dose) for name in directions))
    return next(gentle, _DOSES[-1])
