"""The one kind of control: a direction that is fitted on labels drawn by chance.

Such a direction follows the stream's covariance, as a real one does. One drawn uniformly mostly
points where the stream hardly varies, so even a fit to coin flips would beat it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.items import Item, builtin_conversations
from bailscope.data.splits import harmless_prompts, sample
from bailscope.directions.derived import along, remainder
from bailscope.directions.direction import Direction, basis_of, orthonormal
from bailscope.models.chat.prompt import Position
from bailscope.models.model import Model

SPREAD_ROWS = 32

_ITEMS_FOR_SPREAD = 48
_ROUNDING = 1e-5


def by_chance(
    rows: Float[Tensor, "row *layers d_model"], seed: int, rank: int
) -> Float[Tensor, "*layers rank d_model"]:
    """The difference between two random halves of the rows, `rank` times over."""
    generator = np.random.default_rng(seed)
    signs = np.array([generator.permutation(len(rows)) % 2 * 2 - 1 for _ in range(rank)])
    return torch.einsum("rt,t...d->...rd", torch.from_numpy(signs).to(rows), rows)


def mixing(items: int, seed: int = 0) -> Float[Tensor, "item row"]:
    """Weights that sum up any number of residuals in a few rows with the same covariance."""
    weights = np.random.default_rng(seed).standard_normal((items, SPREAD_ROWS))
    return torch.from_numpy((weights - weights.mean(0)) / items**0.5)


def spread_of(
    residuals: Float[Tensor, "item d_model"], seed: int = 0
) -> Float[Tensor, "row d_model"]:
    return (mixing(len(residuals), seed).T @ residuals.detach().cpu().double()).float()


def random_like(
    direction: Direction,
    seed: int,
    residuals: Float[Tensor, "item d_model"] | None = None,
    apart_from: Sequence[Direction] = (),
) -> Direction:
    """Draw a control with the layer, scale and rank of `direction`.

    It is fitted on labels drawn by chance, to the residuals that the direction was fitted on, or
    to the `residuals` given. It is at right angles to the direction and to those in `apart_from`.
    """
    spread = direction.spread if residuals is None else spread_of(residuals, seed)
    if spread is None:
        raise BailscopeError(
            f"The {direction.name} direction does not record how the stream varies, which a "
            "control must follow. Give residuals=, or use controls_for(model, direction)."
        )
    drawn = by_chance(spread.cpu().double(), seed, direction.rank)
    vectors = remainder(drawn, [direction, *apart_from])
    is_left = (vectors.norm(dim=1) > _ROUNDING * drawn.norm(dim=1)).all()
    if not is_left or len(orthonormal(vectors)) < direction.rank:
        raise BailscopeError("The residuals vary too little to draw a control; use more items.")
    provenance = {"like": direction.name, "seed": seed}
    control = replace(along(direction, vectors), name=f"random{seed}", provenance=provenance)
    if residuals is None or direction.negative_mean is None:
        return control
    # The classes differ along the fitted direction, so elsewhere the negative one has the mean.
    mean = residuals.detach().cpu().double().mean(0)
    return replace(control, negative_mean=float(mean @ basis_of(control)[0]))


def controls_for(
    model: Model,
    direction: Direction,
    count: int = 2,
    *,
    seed: int = 0,
    layer: int | None = None,
    items: Sequence[Item] = (),
) -> list[Direction]:
    """Draw `count` controls, as `random_like` does, for any direction and for use at any `layer`.

    Where the direction cannot say how this model's stream varies there, that is measured on the
    `items`, or else on built-in ones.
    """
    layer = direction.layer if layer is None else layer
    is_own = layer == direction.layer and direction.model in (None, model.fingerprint)
    if count and not (is_own and _is_rich(direction.spread, direction)):
        some = sample(items or builtin_conversations(), _ITEMS_FOR_SPREAD, seed)
        asked = [item.request for item in (*some, *harmless_prompts())]
        # At layer 0 every prompt ends in the same token, and only its text varies.
        position: Position = "prompt_end" if layer else "user_text"
        states = model.residuals(asked, position=position, layers=[layer])[:, 0]
        direction = replace(direction, spread=spread_of(states))
    return [random_like(direction, seed_for(seed, n, direction.name)) for n in range(count)]


def seed_for(*label: object) -> int:
    return int(store.digest(*label)[:8], 16)


def _is_rich(spread: Float[Tensor, "row d_model"] | None, direction: Direction) -> bool:
    """A fit to a handful of prompts leaves too little room for controls that differ."""
    return spread is not None and len(orthonormal(spread.double())) > 2 * direction.rank + 2
