"""The arms of a comparison, and running them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from bailscope import evals
from bailscope.data.items import Item
from bailscope.models.model import Model
from bailscope.stats.arms import Arm

__all__ = ["Arm", "measure"]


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
