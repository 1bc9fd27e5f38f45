"""The edits that a study tests."""

from collections.abc import Mapping

from bailscope import store
from bailscope.directions import Direction, random_like
from bailscope.steering import Ablate, Add, Edit
from bailscope.study.presets import Preset


def arms(found: Mapping[str, Direction], preset: Preset, seed: int) -> dict[str, Edit]:
    """Ablate and add each steered direction, and random ones in the same way.

    Ablation ignores layer and scale, so its controls serve every direction; an added control is
    matched to one direction in both.
    """
    steered = {name: found[name] for name in preset.steered if name in found}

    ablations: dict[str, Edit] = {f"ablate:{name}": Ablate(each) for name, each in steered.items()}
    additions: dict[str, Edit] = {f"add:{name}": Add(each) for name, each in steered.items()}
    for index in range(preset.random_controls if steered else 0):
        ablations[f"ablate:random{index}"] = Ablate(
            control(next(iter(steered.values())), seed, index)
        )
    for name, like in steered.items():
        for index in range(added_controls(preset)):
            additions[f"add:random{index}-{name}"] = Add(control(like, seed, index, name))
    return ablations | additions


def control(like: Direction, *label: object) -> Direction:
    return random_like(like, int(store.digest(*label)[:8], 16))


def added_controls(preset: Preset) -> int:
    """For each steered direction: together about as many as there are ablated controls."""
    return -(-preset.random_controls // max(1, len(preset.steered)))


def count(preset: Preset) -> int:
    return preset.random_controls + len(preset.steered) * (2 + added_controls(preset))
