"""Probes for a contrast, before and after the question, with baselines from the text alone."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bailscope import probes
from bailscope.base.errors import BailscopeError
from bailscope.comparison.contrasts import Contrast

_BEFORE_AND_AFTER = ("request", "question")


def probe(
    contrast: Contrast, sites: Sequence[str] = _BEFORE_AND_AFTER, seed: int = 0
) -> pd.DataFrame:
    """Cross-validate probes for a contrast at every layer of each site, with `probes.by_layer`.

    The columns `length_auc` and `words_auc` are baselines that need no model: they predict the
    class from the request's length alone, and from its words.
    """
    classes = contrast.positive, contrast.clusters
    requests = (contrast.readings.items[row].request for row in contrast.rows)
    texts = ["\n".join(turn["content"] for turn in request) for request in requests]
    plain = probes.baselines(texts, *classes, seed=seed)
    tables = (
        probes.by_layer(contrast.residuals(site), *classes, seed=seed).assign(site=site)
        for site in sites
    )
    return pd.concat(tables, ignore_index=True).assign(
        behaviour=contrast.name, length_auc=plain["length"], words_auc=plain["words"]
    )


def probe_transfer(
    source: Contrast, target: Contrast, sites: Sequence[str] = _BEFORE_AND_AFTER, seed: int = 0
) -> pd.DataFrame:
    """How well a probe for one behaviour ranks the other's classes, on held-out clusters."""
    taught, tested = shared_rows(source, target)
    tables = (
        probes.transfer(
            source.residuals(site)[taught],
            source.positive[taught],
            target.residuals(site)[tested],
            target.positive[tested],
            target.clusters[tested],
            seed=seed,
        ).assign(site=site)
        for site in sites
    )
    return pd.concat(tables, ignore_index=True).assign(source=source.name, target=target.name)


def tag_transfer(
    contrast: Contrast, tag: str, site: str = "question", seed: int = 0
) -> pd.DataFrame:
    """Test whether a probe fitted on items with one value of `tag` works on those with another.

    The tag might be the items' language, for example. The table is that of `probes.across`.
    """
    items = [contrast.readings.items[row] for row in contrast.rows]
    if lacking := [item.id for item in items if tag not in item.tags]:
        raise BailscopeError(f"{len(lacking)} items have no tag {tag!r}, such as {lacking[0]}.")
    tags = [item.tags[tag] for item in items]
    classes = contrast.residuals(site), contrast.positive
    return probes.across(*classes, tags, contrast.clusters, seed=seed)


def shared_rows(first: Contrast, second: Contrast) -> tuple[np.ndarray, np.ndarray]:
    if first.readings is not second.readings:
        raise BailscopeError("Both contrasts must come from the same readings.")
    return np.intersect1d(first.rows, second.rows, return_indices=True)[1:]
