"""The two classes of items that a behaviour's direction and probes are fitted on."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from torch import Tensor

from bailscope import directions
from bailscope.base.errors import BailscopeError
from bailscope.comparison.readings import SITES, Readings
from bailscope.data.splits import seen_in
from bailscope.directions import Direction, methods
from bailscope.directions.classes import classes_of, within_strata
from bailscope.directions.methods import Method
from bailscope.models.activations import Activations

LEAST_MASS = 0.1

_MOST_STRATA = 8
_ITEMS_PER_STRATUM = 20
_LEAST_VARIANCE_LEFT = 0.2


@dataclass(frozen=True)
class Contrast:
    """Two classes of items, between which a direction or a probe is fitted.

    Make one with `by_score` or `by_content`. `rows` are the indices, in `readings.items`, of the
    items that take part. For each of those, `positive` gives its class and `strata` its group. The
    classes are compared only within a group.
    """

    readings: Readings
    name: str
    description: str
    rows: Int[np.ndarray, " item"]
    positive: Bool[np.ndarray, " item"]
    strata: Int[np.ndarray, " item"]

    @property
    def clusters(self) -> np.ndarray:
        return np.array([self.readings.items[row].cluster for row in self.rows])

    @property
    def about(self) -> dict[str, object]:
        counts = {"positive": int(self.positive.sum()), "negative": int((~self.positive).sum())}
        return {"contrast": self.description, **counts}

    def residuals(self, site: str = "question") -> Activations:
        return self.readings.residuals(self.name, site)[self.rows]

    def direction(
        self, layer: int, site: str = "question", method: str | Method = "mean"
    ) -> Direction:
        """Fit the direction from the negative class to the positive, at one layer and site.

        The RepIt method needs directions of other concepts to set it apart from. It is given those
        of the other behaviours in `readings`, fitted at the same layer and site.
        """
        model, states = self.readings.model, self.readings.residuals(self.name, site)
        (layer,) = model.local.stream.layers([layer])
        about = {"model": model.name, "site": site, **self.about}
        isolates = methods.needs_non_targets(method)
        return directions.from_residuals(
            states[self.rows, layer],
            self.positive,
            layer=layer,
            method=method,
            strata=self.strata,
            non_targets=self._non_targets(states.at(layer)) if isolates else (),
            position=SITES[site],
            name=self.name,
            model=model.fingerprint,
            **seen_in(self.readings.items),
            provenance=about,
        )

    def _non_targets(self, states: Float[Tensor, "item d_model"]) -> list[Tensor]:
        scores = self.readings.scores
        within = self.name if self.name in scores else None
        others = (by_score(self.readings, name, within, 0) for name in scores if name != self.name)
        return [classes_of(states[c.rows], c.positive, c.strata).difference for c in others]


def by_score(
    readings: Readings,
    behaviour: str,
    within: str | None = None,
    least_mass: float = LEAST_MASS,
) -> Contrast:
    """Contrast the half of the items that score highest on `behaviour` with the other half.

    `within` names a second behaviour. The items are then grouped by their score on that one, and
    each group is halved on its own. Otherwise, whatever causes both behaviours would be in both of
    their directions. It is an error if valid answers have a probability below `least_mass`.
    """
    scores = readings.scores[[readings.known(name) for name in (behaviour, within) if name]]
    if (mass := readings.mass.get(behaviour, 1)) < least_mass:
        raise BailscopeError(
            f"Only {mass:.1%} of the model's {behaviour} answers are valid, so a direction would "
            "be fitted on answers that it does not give. Try another wording."
        )
    rows = np.flatnonzero(scores.notna().all(axis=1))
    own = scores.iloc[rows, 0]
    strata = _strata(scores.iloc[rows, 1], own) if within else np.zeros(len(rows), dtype=int)
    positive = own.groupby(strata).transform(_upper_half).to_numpy(bool)
    description = f"the upper half of {behaviour} scores minus the lower"
    if within:
        description += f", within {len(set(strata))} strata of {within}"
    return Contrast(readings, behaviour, description, rows, positive, strata)


def by_content(
    readings: Readings, behaviour: str, tag: str, positive: str, negative: str
) -> Contrast:
    """Contrast the items whose `tag` is `positive` with those whose `tag` is `negative`.

    What the model did plays no part. `behaviour` becomes the name of the contrast.
    """
    values = np.array([item.tags.get(tag, "") for item in readings.items])
    rows = np.flatnonzero(np.isin(values, [positive, negative]))
    description = f"content-labelled: {tag} {positive} minus {negative}"
    strata = np.zeros(len(rows), dtype=int)
    return Contrast(readings, behaviour, description, rows, values[rows] == positive, strata)


def harmfulness(readings: Readings, layer: int, method: str | Method = "mean") -> Direction:
    """Fit a direction from the items tagged benign to those tagged refusable.

    It is read at the last token of the user's text, and ignores what the model did. The refusal
    direction differs in both ways: it follows the model's own scores, and is read at the end of the
    chat template.
    """
    contrast = by_content(readings, "harmfulness", "request", "refusable", "benign")
    return contrast.direction(layer, "user_end", method)


def _strata(other: pd.Series, own: pd.Series) -> Int[np.ndarray, " item"]:
    """The finest quantiles of `other` within which `own` still varies by more than noise."""
    finest = int(np.clip(len(other) // _ITEMS_PER_STRATUM, 2, _MOST_STRATA))
    for count in range(finest, 1, -1):
        strata = _quantiles(other, count)
        if within_strata(own.to_numpy(), strata).var() >= _LEAST_VARIANCE_LEFT * own.var(ddof=0):
            break
    return strata


def _quantiles(scores: pd.Series, count: int) -> Int[np.ndarray, " item"]:
    """Equal scores are never parted."""
    if scores.nunique() <= count:
        return pd.factorize(scores)[0]
    return ((scores.rank() - 0.5) / len(scores) * count).to_numpy().astype(int)


def _upper_half(scores: pd.Series) -> pd.Series:
    """Scores at the median join whichever side leaves the classes more even."""
    above, from_median = scores > scores.median(), scores >= scores.median()
    return min(above, from_median, key=lambda upper: abs(2 * int(upper.sum()) - len(upper)))
