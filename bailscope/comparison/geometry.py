"""The cosine between two behaviours' directions, with its null and its ceiling."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from einops import einsum
from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.comparison.contrasts import Contrast
from bailscope.comparison.readings import Readings
from bailscope.directions import Direction, principal_angles
from bailscope.directions.classes import within_strata
from bailscope.directions.controls import by_chance, seed_for, spread_of

_HALVINGS = 10
_FEWEST_CLUSTERS = 4
_ROUNDING = 1e-5
_COLUMNS = ["site", "layer", "raw", "cosine", "null_low", "null_high", "p", "ceiling"]

Terms = Float[np.ndarray, "cluster d_model"]
Weights = Float[np.ndarray, "draw half cluster"]


def cosines(
    first: Contrast,
    second: Contrast,
    site: str = "question",
    *,
    permutations: int = 199,
    seed: int = 0,
) -> pd.DataFrame:
    """Return the cosine between two contrasts' difference-in-means directions, at each layer.

    For `cosine`, the two directions are fitted on separate halves of the clusters, so that shared
    items cannot make them look alike. `raw` is the usual cosine, with both fitted on all items.
    `null_low`, `null_high` and `p` come from swapping the labels of whole clusters at random.
    `ceiling` is the cosine that identical directions would reach with this many items, which is the
    geometric mean of the two split-half reliabilities.
    """
    clusters = np.union1d(first.clusters, second.clusters)
    terms = (terms_by_layer(each, site, clusters) for each in (first, second))
    return between(next(terms), next(terms), clusters, permutations, seed).assign(site=site)[
        _COLUMNS
    ]


def terms_by_layer(contrast: Contrast, site: str, clusters: np.ndarray) -> Iterator[Terms]:
    """Yield each cluster's part of the difference in means, layer by layer. A cosine needs nothing
    else, so the model can be unloaded afterwards."""
    residuals = contrast.residuals(site)
    for layer in range(residuals.shape[1]):
        yield _terms(contrast, residuals[:, layer].double().numpy(), clusters)


def between(
    first: Iterable[Terms],
    second: Iterable[Terms],
    clusters: np.ndarray,
    permutations: int = 199,
    seed: int = 0,
) -> pd.DataFrame:
    if len(clusters) < _FEWEST_CLUSTERS:
        raise BailscopeError(f"A cosine's null needs {_FEWEST_CLUSTERS} clusters or more.")
    generator = np.random.default_rng(seed)
    halves = np.array([generator.permutation(len(clusters)) % 2 for _ in range(_HALVINGS)])
    here = np.concatenate([halves, 1 - halves])[None].astype(float)
    there, whole = 1 - here, np.ones((1, 1, len(clusters)))
    swaps = generator.choice([-1.0, 1.0], (2, permutations, 1, len(clusters)))
    rows = []
    for layer, (one, other) in enumerate(zip(first, second, strict=True)):
        if not (one.any() and other.any()):
            continue
        (cosine,) = _mean_cosine(one, here, other, there)
        null = _mean_cosine(one, swaps[0] * here, other, swaps[1] * there)
        reliabilities = [max(0, *_mean_cosine(each, here, each, there)) for each in (one, other)]
        rows.append(
            {
                "layer": layer,
                "raw": _mean_cosine(one, whole, other, whole)[0],
                "cosine": cosine,
                "null_low": np.quantile(null, 0.025),
                "null_high": np.quantile(null, 0.975),
                "p": (1 + (abs(null) >= abs(cosine)).sum()) / (1 + permutations),
                "ceiling": np.sqrt(np.prod(reliabilities)),
            }
        )
    return pd.DataFrame(rows, columns=_COLUMNS[1:])


def angles(
    readings: Readings, first: Direction, second: Direction, *, draws: int = 199, seed: int = 0
) -> pd.DataFrame:
    """The principal angles between two directions' spans in `degrees`, from the smallest.

    The null is the middle 95% of each angle between random spans of the same ranks, drawn with
    the stream's covariance where each direction was fitted.
    """

    def random(like: Direction, side: int) -> Iterator[Tensor]:
        states = readings.residuals(like.name, like.provenance.get("site", "request"))[
            :, like.layer
        ]
        for each in (seed_for(seed, side, draw) for draw in range(draws)):
            yield by_chance(spread_of(states, each), each, like.rank)

    null = list(map(principal_angles, random(first, 0), random(second, 1)))
    degrees = principal_angles(first, second)
    low, high = np.quantile(null, [0.025, 0.975], axis=0)[:, : len(degrees)]
    return pd.DataFrame({"degrees": degrees, "null_low": low, "null_high": high})


def _terms(
    contrast: Contrast, states: Float[np.ndarray, "item d_model"], clusters: np.ndarray
) -> Terms:
    """Each cluster's term in the difference in means, or zeros where the items do not differ."""
    centred = within_strata(states, contrast.strata)
    varies = np.linalg.norm(centred) > _ROUNDING * np.linalg.norm(states)
    weights = within_strata(contrast.positive.astype(float), contrast.strata)
    return ((clusters[:, None] == contrast.clusters) * weights * varies) @ centred


def _mean_cosine(
    one: Terms, one_weights: Weights, other: Terms, other_weights: Weights
) -> Float[np.ndarray, " draw"]:
    def dot(left: Terms, left_weights: Weights, right: Terms, weights: Weights) -> np.ndarray:
        mixed = left_weights @ (left @ right.T)
        return einsum(mixed, weights, "draw half cluster, draw half cluster -> draw half")

    sides = (one, one_weights), (other, other_weights)
    lengths = np.sqrt(np.prod([dot(*side, *side) for side in sides], axis=0).clip(0))
    return (dot(*sides[0], *sides[1]) / np.where(lengths > 0, lengths, np.inf)).mean(1)
