"""Each behaviour's candidate directions, and first-order predictions of removing them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from einops import einsum
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from bailscope import store
from bailscope.comparison import by_score
from bailscope.comparison.readings import SITES
from bailscope.data.splits import seen_in
from bailscope.directions import Direction
from bailscope.engine.gradients import Candidates
from bailscope.paths.baselines import Baselines
from bailscope.paths.causes import ANY, Causes
from bailscope.paths.reading import direction_read

FOLDS, RANDOM = 5, 200

_MOST_TAGS, _ITEMS_PER_TAG = 3, 4
_PREFERRED = "question", "request", "user_text", "user_end"
# Covariances smaller than this beside the largest are rounding.
_INDEPENDENT = 1e-3


class Spot(NamedTuple):
    """Where a behaviour's candidate direction is fitted."""

    behaviour: str
    layer: int
    site: str


@dataclass(frozen=True)
class Predictions:
    baselines: Baselines
    causes: Mapping[str, Causes]
    seed: int = 0

    @cached_property
    def layers(self) -> list[int]:
        """Layer 0 is only the text, and after the last block nothing passes between tokens."""
        return list(range(1, self.baselines.readings.model.n_layers))

    @cached_property
    def table(self) -> pd.DataFrame:
        """The predicted share of its `own` behaviour's response, and of the `other`'s, that each
        candidate carries. Items are scored with a direction that was fitted without their fold.
        `wobble` is the sum of the two shares' standard errors from refitting."""
        rows, folds = [], torch.from_numpy(self._folds)
        for name, other in self.baselines.pair, self.baselines.pair[::-1]:
            shares, units = [], self._units[name]
            for each in name, other:
                removed = self._removed(name, each, units[folds + 1]).numpy()
                shares.append(np.tensordot(self._weights(each, ANY), removed, 1) / self.gap(each))
            wobble = np.add(*(self._refitting(name, e, ANY) / self.gap(e) for e in (name, other)))
            for (i, layer), (j, site) in product(enumerate(self.layers), enumerate(self._sites)):
                if self._is_for(name, site) and units[0, i, j].any():
                    rows.append((name, layer, site[1], *(e[i, j] for e in (*shares, wobble))))
        table = pd.DataFrame(rows, columns=[*Spot._fields, "own", "other", "wobble"])
        return table.astype({"own": float, "other": float, "wobble": float}).fillna(0.0)

    def gap(self, behaviour: str) -> float:
        return float(self._weights(behaviour, ANY) @ self._scores[behaviour]) or np.nan

    def direction(self, spot: Spot) -> Direction:
        readings, place = self.baselines.readings, self._place(spot)
        vector = normalize(self._units[spot.behaviour][0][place] @ self._bases[place], dim=0)
        classes = by_score(readings, spot.behaviour)
        along = classes.residuals(spot.site).at(spot.layer).double().numpy() @ vector.numpy()
        high, low = (float(along[side].mean()) for side in (classes.positive, ~classes.positive))
        sign = -1 if high < low else 1
        about = {"model": readings.model.name, "site": spot.site, "method": "gradient"}
        direction = Direction(
            sign * vector.float(),
            abs(high - low),
            sign * low,
            spot.layer,
            SITES[spot.site],
            spot.behaviour,
            readings.model.fingerprint,
            provenance=about | classes.about,
            **seen_in(readings.items),
        )
        return self.baselines.knowing(direction)

    def refitting(self, spot: Spot, behaviour: str, cause: str) -> float:
        """The jackknife's standard error, in the score's unit, for having fitted on these items."""
        return float(self._refitting(spot.behaviour, behaviour, cause)[self._place(spot)])

    def strongest_random(self, spot: Spot) -> tuple[Direction, float]:
        """Of the random directions at that layer, the one that would do most, and how much."""
        name, layer = spot.behaviour, self.layers.index(spot.layer)
        removed = self._found[name]["random"][:, layer, self.baselines.pair.index(name)]
        sizes = np.abs(self._weights(name, ANY) @ removed.numpy())
        vector = self._random[layer, sizes.argmax()].float()
        drawn = Direction(vector, 1.0, None, spot.layer, name="random", provenance={"like": name})
        return drawn, float(sizes.max())

    def _refitting(self, through: str, behaviour: str, cause: str) -> Any:
        """By layer and site."""
        carried = self._found[behaviour]["carried"][:, :, self.baselines.pair.index(through)]
        total = torch.tensordot(torch.tensor(self._weights(behaviour, cause)), carried, 1)
        units = self._units[through][1:]
        removed = ((total @ units[..., None])[..., 0] * units).sum(-1)
        return np.nan_to_num(removed.std(0, correction=0).numpy() * (FOLDS - 1) ** 0.5)

    def _removed(
        self, through: str, behaviour: str, units: Float[Tensor, "item layer site axis"]
    ) -> Float[Tensor, "item layer site"]:
        carried = self._found[behaviour]["carried"][:, :, self.baselines.pair.index(through)]
        return ((carried @ units[..., None])[..., 0] * units).sum(-1)

    def _weights(self, behaviour: str, cause: str) -> Float[np.ndarray, " item"]:
        return self._all_weights[behaviour, cause]

    @cached_property
    def _all_weights(self) -> dict[tuple[str, str], Float[np.ndarray, " item"]]:
        items = self.baselines.readings.items
        return {
            (name, cause): own.gap(cause, items, self._scores[name]).weights
            for name, own in self.causes.items()
            for cause in own.names
        }

    @cached_property
    def _scores(self) -> dict[str, Float[np.ndarray, " item"]]:
        return {n: self.baselines.readings.scores[n].to_numpy(float) for n in self.baselines.pair}

    @cached_property
    def _sites(self) -> list[tuple[str, str]]:
        """Pairs of a behaviour and a site. Only at the question do the behaviours' states differ,
        so the other sites are listed once."""
        first, second = self.baselines.pair
        return [(second, "question"), *((first, site) for site in _PREFERRED)]

    def _is_for(self, behaviour: str, site: tuple[str, str]) -> bool:
        trial = self.baselines.readings.asked[behaviour].trials[0]
        if site[1] == "request":
            return trial.messages != trial.item.request  # Otherwise it is the question.
        return site[1] != "question" or site[0] == behaviour

    def _place(self, spot: Spot) -> tuple[int, int]:
        whose = spot.behaviour if spot.site == "question" else self.baselines.pair[0]
        return self.layers.index(spot.layer), self._sites.index((whose, spot.site))

    @cached_property
    def _folds(self) -> np.ndarray:
        clusters = [item.cluster for item in self.baselines.readings.items]
        order = sorted(set(clusters), key=lambda each: store.digest(self.seed, each))
        return pd.Index(order).get_indexer(clusters) % FOLDS

    @cached_property
    def _tags(self) -> list[Float[np.ndarray, " item"]]:
        """Those to which either behaviour responds most, less any that repeats the others."""
        items, strengths = self.baselines.readings.items, {}
        for (name, tag), weights in self._all_weights.items():
            if tag != ANY:
                strengths[name, tag] = np.nan_to_num(weights @ self._scores[name] / self.gap(name))
        kept = {ANY: np.ones(len(items))}
        for name, tag in sorted(strengths, key=strengths.__getitem__, reverse=True):
            wider = {tag: self.causes[name].sides(items, tag)} | kept
            if np.linalg.matrix_rank(np.stack(list(wider.values()))) == len(wider):
                kept = kept | wider
        return list(kept.values())[1 : 1 + min(_MOST_TAGS, len(items) // _ITEMS_PER_TAG)]

    @cached_property
    def _targets(self) -> Float[Tensor, "item target"]:
        """The tags and then the scores, each less what those before it explain."""
        columns = np.column_stack([np.ones(len(self._folds)), *self._tags, *self._scores.values()])
        return torch.linalg.qr(torch.from_numpy(columns)).Q[:, 1:]

    def _states(self, site: tuple[str, str], layer: int) -> Float[Tensor, "item d_model"]:
        states = self.baselines.readings.residuals(*site).at(layer).double()
        return states - states.mean(0)

    @cached_property
    def _patterns(self) -> Float[Tensor, "layer site fold target d_model"]:
        """Each fold's part of the covariances."""
        members = torch.from_numpy(self._folds == np.arange(FOLDS)[:, None]).double()
        targets = einsum(members, self._targets, "f i, i t -> f t i")
        by_site = ([targets @ self._states(s, layer) for s in self._sites] for layer in self.layers)
        return torch.stack(list(map(torch.stack, by_site)))

    @cached_property
    def _bases(self) -> Float[Tensor, "layer site axis d_model"]:
        return torch.linalg.qr(self._patterns.flatten(2, 3).mT).Q.mT

    @cached_property
    def _random(self) -> Float[Tensor, "layer random d_model"]:
        """With the stream's covariance, and at right angles to every candidate, unless the stream
        is so narrow that the candidates fill it."""
        items, generator = len(self._folds), np.random.default_rng(self.seed)
        mixes = torch.from_numpy(generator.standard_normal((RANDOM, items)))
        drawn = []
        for layer, patterns in zip(self.layers, self._patterns.sum(2), strict=True):
            states = torch.stack([self._states(site, layer) for site in self._sites])
            vectors = mixes @ normalize(states.flatten(1)).view_as(states).sum(0)
            # A little of everything, in case the items vary along the candidates alone.
            anywhere = normalize(torch.from_numpy(generator.standard_normal(vectors.shape)))
            vectors, spanned = vectors + _INDEPENDENT * anywhere, normalize(patterns.flatten(0, 1))
            left = vectors - vectors @ torch.linalg.pinv(spanned, rtol=_INDEPENDENT) @ spanned
            has_room = torch.linalg.matrix_rank(spanned, rtol=_INDEPENDENT) < spanned.shape[1]
            drawn.append(normalize(left if has_room else vectors))
        return torch.stack(drawn)

    @cached_property
    def _found(self) -> dict[str, dict[str, Tensor]]:
        """What the backward passes gave, by behaviour and summed by item."""
        baselines, readings = self.baselines, self.baselines.readings
        means = torch.stack([baselines.means(name)[:, self.layers] for name in baselines.pair])
        vectors = self._bases.float().contiguous(), self._random.float()
        candidates, found = Candidates(self.layers, baselines.places, means, *vectors), {}
        numbers = {item.id: number for number, item in enumerate(readings.items)}
        for name, prompts in baselines.prompts.items():
            asked = readings.asked[name]
            weights = asked.slopes(numbers)
            parts = readings.model.local.attribute(prompts, asked.answers, weights, candidates)
            owners = parts.pop("item")
            found[name] = {
                key: part.new_zeros(len(numbers), *part.shape[1:])
                .index_add_(0, owners, part)
                .double()
                for key, part in parts.items()
            }
        return found

    @cached_property
    def _units(self) -> dict[str, Float[Tensor, "fit layer site axis"]]:
        """Each behaviour's candidates, fitted on all items and then without each fold in turn."""
        kept = np.arange(FOLDS) != np.arange(-1, FOLDS)[:, None]
        within = self._patterns @ self._bases[:, :, None].mT
        parts = einsum(torch.from_numpy(kept).double(), within, "k f, l s f t a -> k l s f t a")
        items, units = torch.from_numpy(kept[:, self._folds]).double(), {}
        for name, found in self._found.items():
            gradients = einsum(items, found["read"], "k i, i l s a -> k l s a")
            units[name] = direction_read(gradients, parts, len(self._tags))
        return units
