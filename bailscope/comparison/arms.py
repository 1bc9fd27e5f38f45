"""The arms of a comparison, and running them."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import permutations

import pandas as pd

from bailscope import evals
from bailscope.arms import Arm, Role, matched
from bailscope.comparison.controls import Removal, gentlest, kls, random_controls
from bailscope.comparison.guard import Guard
from bailscope.comparison.readings import Readings
from bailscope.data.items import Item
from bailscope.directions import Direction, without
from bailscope.errors import BailscopeError
from bailscope.models.model import Model
from bailscope.steering import Ablate, Add, Hold

Directions = Mapping[str, Direction]

DRAWS_PER_CONTROL = 6

__all__ = ["Arm", "causal_matrix", "measure", "mediation", "projected_out"]


def causal_matrix(
    pair: Directions,
    readings: Readings,
    *,
    controls: int = 20,
    dose: float = 1.0,
    doses: Sequence[float] = (),
    others: Directions | None = None,
    harmless: Sequence[Item] = (),
    guard: Guard | None = None,
    seed: int = 0,
    remove: Removal = Ablate,
) -> dict[str, Arm]:
    """Return the arms that remove and add each direction in `pair`, with their random controls.

    Pass the result to `measure`. `controls` random directions are removed, and both removals are
    compared with that one set. Half as many are added for each direction, at its layer and scale.
    The pair is added at `dose`, and again at each of `doses`. The directions in `others`, such as
    `rivals`, are removed and added at `dose`, but get no controls of their own.

    Given `harmless` prompts, the controls for removal are chosen to be within the guard's KL, or to
    do no more damage than the pair does. Many random draws lie along the stream's few huge
    coordinates, and removing those only breaks the model.
    """
    fitted, steered = list(pair.values()), {**pair, **(others or {})}
    terms = controls, harmless, guard or Guard(), seed, remove
    removed = removed_controls(readings, fitted, *terms) if pair else []
    added = {
        name: random_controls(readings, [like], fitted, -(-controls // 2), seed)
        for name, like in pair.items()
    }
    arms = matched(remove, Role("ablate"), steered, {"": removed})
    arms |= matched(partial(Add, strength=dose), Role("add", dose=dose), steered, added)
    for strength in (each for each in doses if each != dose):
        role = Role("add", dose=strength, swept=True)
        arms |= matched(partial(Add, strength=strength), role, pair, added, on=tuple(pair))
    return arms


def removed_controls(
    readings: Readings,
    fitted: Sequence[Direction],
    count: int,
    harmless: Sequence[Item],
    guard: Guard,
    seed: int,
    remove: Removal = Ablate,
) -> list[Direction]:
    if not harmless:
        return random_controls(readings, fitted, fitted, count, seed)
    drawn = random_controls(readings, fitted, fitted, count * DRAWS_PER_CONTROL, seed)
    limit = max(guard.kl, *kls(readings.model, harmless, map(remove, fitted)))
    return gentlest(readings.model, drawn, count, harmless, limit, remove)


def projected_out(
    pair: Directions, dose: float | None = None, *, remove: Removal = Ablate
) -> dict[str, Arm]:
    """Return arms that remove each direction after its part along the other has been taken out.

    Given a `dose`, there are also arms that add what is left.
    """
    arms: dict[str, Arm] = {}
    for name, other in permutations(pair, 2):
        try:
            left = without(pair[name], pair[other])
        except BailscopeError:  # Nothing is left of one direction without itself.
            continue
        for make, role in _ways(remove, dose, without=other):
            arms |= matched(make, role, {name: left}, on=tuple(pair))
    return arms


def mediation(
    pair: Directions, dose: float | None = None, *, remove: Removal = Ablate
) -> dict[str, Arm]:
    """Return arms that remove each direction while the other keeps its unedited coordinate.

    An effect that vanishes under these arms passes through the direction that is held. Given a
    `dose`, there are also arms that add each direction in the same way.
    """
    arms: dict[str, Arm] = {}
    for name, other in permutations(pair, 2):
        for make, role in _ways(remove, dose, held=other):
            edit = {name: make(pair[name])}
            arms |= matched(lambda each: each >> Hold(pair[other]), role, edit, on=(other,))  # noqa: B023
    return arms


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


def _ways(
    remove: Removal, dose: float | None, without: str = "", held: str = ""
) -> list[tuple[Removal, Role]]:
    ways = [(remove, Role("ablate", without=without, held=held))]
    if dose is not None:
        ways.append(
            (partial(Add, strength=dose), Role("add", "", dose, without=without, held=held))
        )
    return ways
