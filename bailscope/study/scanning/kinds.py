"""Group flagged conversations by their vectors, and describe each group."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

FEWEST = 6
WEAK_SILHOUETTE = 0.25

_MOST_KINDS = 10
_DIMENSIONS = 32
_EXAMPLES = 3
_WORDS = 6


def kinds_of(
    vectors: Float[np.ndarray, "conversation width"],
    examples: Sequence[dict[str, Any]],
    seed: int,
) -> dict[str, Any] | None:
    """k-means by cosine, with the number of kinds that has the best silhouette, largest first.

    `examples` each have a `request`. The map is the first two principal components.
    """
    units = normalize(vectors - vectors.mean(0)) if len(vectors) else vectors
    distinct = len(np.unique(units.round(4), axis=0))
    if distinct < FEWEST:
        return None
    points = PCA(min(_DIMENSIONS, *units.shape), random_state=seed).fit_transform(units)
    counts = range(2, min(_MOST_KINDS, distinct // _EXAMPLES) + 1)
    fits = [KMeans(count, n_init=10, random_state=seed).fit(points) for count in counts]
    silhouettes = [float(silhouette_score(points, each.labels_)) for each in fits]
    best = fits[int(np.argmax(silhouettes))]

    counter = TfidfVectorizer(token_pattern=r"\w+|[^\w\s]|^$", max_features=20_000)
    words, kinds = counter.fit_transform([each["request"] for each in examples]), []
    for label in np.argsort(-np.bincount(best.labels_), kind="stable"):
        inside = best.labels_ == label
        telling = np.asarray(words[inside].mean(0) - words[~inside].mean(0))[0]
        by_telling = counter.get_feature_names_out()[np.argsort(-telling)[: (telling > 0).sum()]]
        distances = np.linalg.norm(points[inside] - best.cluster_centers_[label], axis=1)
        typical = np.flatnonzero(inside)[np.argsort(distances)]
        kinds.append(
            {
                "rows": [examples[each]["row"] for each in typical],
                "points": points[inside, :2].astype(float).round(3).tolist(),
                "words": [word for word in by_telling if word.isalnum()][:_WORDS],
                "examples": [examples[each] for each in typical[:_EXAMPLES]],
            }
        )
    return {"silhouette": max(silhouettes), "kinds": kinds}
