"""Fit a direction by any method, to residuals or to a model's prompts."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from numpy.typing import ArrayLike
from torch import Tensor

from bailscope.base.arrays import listed, whole
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Conversation
from bailscope.data.items import Item
from bailscope.data.splits import seen_in
from bailscope.directions import methods
from bailscope.directions.classes import classes_of, one_class
from bailscope.directions.controls import mixing, spread_of
from bailscope.directions.direction import Direction, basis_of
from bailscope.directions.methods import Method
from bailscope.models.activations import Activations, batches, conversations, origin_of
from bailscope.models.chat.prompt import Position
from bailscope.models.jobs import ROWS_PER_JOB
from bailscope.models.model import Model

_log = logging.getLogger(__name__)

Examples = Sequence[Item | Conversation]

# Class means closer than this, relative to the residuals' own length, differ only by rounding.
_DEGENERATE = 1e-5
# A coordinate this many times the median one is of the kind that a model cannot do without.
_OUTSIZED = 200


def from_residuals(
    residuals: Float[Tensor, "item d_model"] | Activations,
    labels: ArrayLike,
    *,
    layer: int | np.integer,
    method: str | Method = "mean",
    strata: ArrayLike | None = None,
    non_targets: Sequence[Direction | Tensor] = (),
    **about: Any,
) -> Direction:
    """Fit a direction to residuals that you already have, with a label of 0 or 1 for each.

    It points from class 0 to class 1, and is computed in float64. With `strata`, the classes are
    compared only within each stratum, so that whatever the strata differ in stays out of the
    direction. Other keywords set the `Direction`'s fields, such as `name`. If the residuals are
    stored `Activations`, or a layer read from them, the model, position and clusters are filled in
    for you.
    """
    layer = whole(layer, "A layer")
    residuals = residuals.at(layer) if isinstance(residuals, Activations) else residuals
    about = origin_of(residuals, layer) | about
    find, classes = methods.named(method), classes_of(residuals, labels, strata)
    squares = residuals.detach().cpu().double().square().mean(0)
    _require_difference(classes.difference, squares, layer)
    if non_targets:
        if {basis_of(each).shape[1] for each in non_targets} != {len(squares)}:
            raise BailscopeError(f"Every non-target must be {len(squares)} wide, as the stream is.")
        classes = replace(classes, non_targets=torch.cat(list(map(basis_of, non_targets))))
    about["provenance"] = {"method": methods.name_of(method), **about.get("provenance", {})}
    about["spread"] = spread_of(torch.cat([classes.positive, classes.negative]))
    means = classes.negative.mean(0), classes.difference
    return _direction(torch.atleast_2d(find(classes)).double(), *means, squares, layer, about)


def fit(
    model: Model,
    positive: Iterable[Any],
    negative: Iterable[Any],
    *,
    layer: int | np.integer,
    method: str | Method = "mean",
    position: Position = "prompt_end",
    name: str = "direction",
    non_targets: Sequence[Direction | Tensor] = (),
) -> Direction:
    """The direction between two sets of items or conversations, at one layer.

    For the default method the means accumulate in float64, and no residuals are kept.
    """
    (layer,) = model.local.stream.layers([whole(layer, "A layer")])
    positive, negative = (listed(side, "examples for each class") for side in (positive, negative))
    about = described(model, positive, negative, position, name)
    if methods.named(method) is methods.named("mean"):
        found = _streamed(model, positive, negative, layer, about)
    else:
        states, labels = labelled(model, positive, negative, layer, position)
        found = from_residuals(
            states, labels, layer=layer, method=method, non_targets=non_targets, **about
        )
    if found.warning:
        _log.warning(found.warning)
    return found


def described(
    model: Model, positive: Examples, negative: Examples, position: Position, name: str
) -> dict[str, Any]:
    """The fields of a direction that is fitted on these examples."""
    positive, negative = (listed(side, "examples for each class") for side in (positive, negative))
    if not (len(positive) and len(negative)):
        raise one_class(len(positive), len(negative))
    items = (each if isinstance(each, Item) else Item.of(each) for each in (*positive, *negative))
    return {
        "position": position,
        "name": name,
        "model": model.fingerprint,
        **seen_in(items),
        "provenance": {"model": model.name, "positive": len(positive), "negative": len(negative)},
    }


def labelled(
    model: Model, positive: Examples, negative: Examples, layer: int, position: Position
) -> tuple[Float[Tensor, "item d_model"], np.ndarray]:
    asked = conversations([*positive, *negative])
    states = model.residuals(asked, position=position, layers=[layer])[:, 0]
    return states, np.arange(len(asked)) < len(positive)


def _streamed(
    model: Model, positive: Examples, negative: Examples, layer: int, about: dict[str, Any]
) -> Direction:
    examples = [*positive, *negative]
    is_positive = torch.arange(len(examples))[:, None] < len(positive)
    sides = torch.cat([is_positive, ~is_positive], 1).double()
    weights = torch.cat([sides / sides.sum(0), mixing(len(examples))], 1)

    def sums(batch: tuple[Examples, Tensor]) -> Float[Tensor, "sum d_model"]:
        asked, own = conversations(batch[0]), batch[1].T
        states = model.residuals(asked, position=about["position"], layers=[layer])[:, 0].double()
        return torch.cat([own[:2].mean(0, keepdim=True) @ states.square(), own @ states])

    parts = zip(batches(examples), weights.split(ROWS_PER_JOB), strict=True)
    squares, mean, negative_mean, *spread = reduce(
        torch.add, model.host.map(sums, [(some, own.clone()) for some, own in parts])
    )
    difference, about = mean - negative_mean, {**about, "spread": torch.stack(spread).float()}
    _require_difference(difference, squares, layer)
    about = {**about, "provenance": {"method": "mean", **about["provenance"]}}
    return _direction(difference[None], negative_mean, difference, squares, layer, about)


def _require_difference(
    difference: Float[Tensor, " d_model"], mean_squares: Float[Tensor, " d_model"], layer: int
) -> None:
    if not difference.norm() > _DEGENERATE * mean_squares.sum().sqrt():
        raise BailscopeError(f"Layer {layer} is degenerate: both classes have the same mean.")


def _direction(
    vectors: Float[Tensor, "rank d_model"],
    negative_mean: Float[Tensor, " d_model"],
    difference: Float[Tensor, " d_model"],
    mean_squares: Float[Tensor, " d_model"],
    layer: int,
    about: dict[str, Any],
) -> Direction:
    lengths = vectors.norm(dim=1, keepdim=True)
    units = vectors / lengths * torch.where(vectors @ difference < 0, -1, 1)[:, None]
    unit, sizes = units[0], mean_squares.sqrt()
    if not (units.isfinite().all() and unit @ difference > _DEGENERATE * difference.norm()):
        raise BailscopeError(f"At layer {layer} the method leaves nothing that parts the classes.")
    if (huge := sizes > _OUTSIZED * sizes[sizes > 0].median()).any():
        outsized = {
            "coordinates": huge.nonzero()[:, 0].tolist(),
            "share": float(unit[huge].square().sum()),
        }
        about = {**about, "provenance": {**about["provenance"], "outsized": outsized}}
    along = float(unit @ difference), float(unit @ negative_mean)
    further = units[1:].float() if len(units) > 1 else None
    return Direction(unit.float(), *along, layer, **about, further=further)
