"""Where a cause's trace is: the effect of patching the whole stream, by layer and place."""

from collections.abc import Sequence

import pandas as pd

from bailscope import evals
from bailscope.base.errors import BailscopeError
from bailscope.comparison.paths.questions import Questions
from bailscope.comparison.shares import UNEDITED, Effects
from bailscope.data.twins import Twins
from bailscope.models.engine.rewrites import Place
from bailscope.models.model import Model
from bailscope.models.side_by_side import Dealt
from bailscope.steering import Patch

_COLUMNS = ["share", "low", "high", "restored", "restored_low", "restored_high"]
_COLUMNS += ["response", "response_low", "response_high", "twins", "clusters"]


def patching_map(
    model: Model,
    behaviour: evals.Behaviour,
    twins: Sequence[Twins],
    *,
    places: Sequence[Place] = ("all", -1),
    layers: Sequence[int] | None = None,
) -> pd.DataFrame:
    """A row for each layer and place, at which each twin is given the other's whole stream.

    The columns are those of the paths. `places` are as for `steering.Patch`.
    """
    require_twins(twins, places)
    questions = Questions(model, {behaviour.name: behaviour})
    cells = [(n, place) for n in model.local.stream.layers(layers) for place in places]
    effects = Effects(patched_scores(questions, twins, cells))
    found = pd.DataFrame(effects.record(behaviour.name, "", str(n)) for n in range(len(cells)))
    return pd.DataFrame(cells, columns=["layer", "place"]).join(found[_COLUMNS])


def require_twins(twins: Sequence[Twins], places: Sequence[Place]) -> None:
    if not (twins and all(isinstance(each, Twins) for each in twins) and places):
        raise BailscopeError("Give one or more twins from `data.twins_in`, and one or more places.")


def patched_scores(
    questions: Questions, twins: Sequence[Twins], cells: Sequence[tuple[int, Place]]
) -> pd.DataFrame:
    """Each prompt unedited, and then `through` the number of each cell."""
    edits = tuple(Patch(layer, twins, place=place) for layer, place in cells)
    arms = [UNEDITED, *map(str, range(len(cells)))]
    about = {"cause": "", "refit": -1, "part": ""}
    asks = [
        ask._replace(columns={**ask.columns, **about, "through": arm})
        for number, each in enumerate(twins)
        for ask in questions.ask(questions.names[0], each, number)
        for arm in arms
    ]
    return questions.scored(asks, Dealt(edits, (None, *range(len(cells)))))[0]
