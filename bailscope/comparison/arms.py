"""The arms of a comparison, and running them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from bailscope import evals
from bailscope.arms import Arm
from bailscope.comparison.controls import gentlest, kls, random_controls
from bailscope.comparison.guard import Guard
from bailscope.comparison.readings import Readings
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.models.model import Model
from bailscope.steering import Ablate

__all__ = ["Arm", "measure"]

_DRAWS_PER_CONTROL = 6


def removed_controls(
    readings: Readings,
    fitted: Sequence[Direction],
    count: int,
    harmless: Sequence[Item],
    guard: Guard,
    seed: int,
) -> list[Direction]:
    """Random directions whose ablation is within the guard's KL, or does no more damage than that
    of the `fitted` ones. Many draws lie along the stream's few huge coordinates, and removing those
    only breaks the model."""
    if not harmless:
        return random_controls(readings, fitted, fitted, count, seed)
    drawn = random_controls(readings, fitted, fitted, count * _DRAWS_PER_CONTROL, seed)
    limit = max(guard.kl, *kls(readings.model, harmless, map(Ablate, fitted)))
    return gentlest(readings.model, drawn, count, harmless, limit)


def measure(
    model: Model,
    behaviours: Mapping[str, evals.Behaviour],
    items: Sequence[Item] | Mapping[str, Sequence[Item]],
    arms: Mapping[str, Arm],
) -> pd.DataFrame:
    """Run each behaviour under the `arms` with `evals.run`, and return one table of trials.

    `items` is one list for all the behaviours, or a list for each behaviour's name.
    """
    tables = []
    for name, behaviour in behaviours.items():
        acting = {key: arm for key, arm in arms.items() if arm.on is None or name in arm.on}
        own = items[name] if isinstance(items, Mapping) else items
        tables.append(evals.run(model, behaviour, own, acting).assign(behaviour=name))
    return pd.concat(tables, ignore_index=True)
