"""What the fit twins' states look like. Neither table takes any part in the verdict."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike

from bailscope.base.errors import BailscopeError
from bailscope.comparison import geometry
from bailscope.comparison.paths.fitting import Fit
from bailscope.data.items import Item
from bailscope.probes.validation import States, baselines, by_layer


def probes(fit: Fit) -> pd.DataFrame:
    """How well each layer tells the twins of a behaviour's own cause apart."""
    tables = [pd.DataFrame()]
    for name in fit.questions.names:
        twins, states = fit.twins[cause := fit.causes[name]], fit.states[name, cause].flatten(0, 1)
        items = [item for each in twins for item in each]
        labels = np.tile([True, False], len(twins))
        clusters = np.repeat([each.cluster for each in twins], 2)
        tables.append(probed(name, states, items, labels, clusters, fit.seed))
    return pd.concat(tables, ignore_index=True)


def probed(
    name: str,
    states: States,
    items: Sequence[Item],
    labels: ArrayLike,
    clusters: ArrayLike,
    seed: int,
) -> pd.DataFrame:
    texts = ["\n".join(each["content"] for each in item.request) for item in items]
    with suppress(BailscopeError):  # There are too few clusters to hold some out.
        plain = baselines(texts, labels, clusters, seed=seed)
        about = {"length_auc": plain["length"], "words_auc": plain["words"]}
        table = by_layer(states, labels, clusters, seed=seed)
        return table.assign(site="question", behaviour=name, **about)
    return pd.DataFrame()


def cosines(fit: Fit, pair: Sequence[str]) -> pd.DataFrame:
    """Between two behaviours' directions, with a null and a ceiling."""
    causes = {name: fit.causes[name] for name in pair}
    clusters = np.unique([each.cluster for cause in causes.values() for each in fit.twins[cause]])
    terms = []
    for name, cause in causes.items():
        members = torch.tensor(clusters[:, None] == [each.cluster for each in fit.twins[cause]])
        having, lacking = fit.states[name, cause].double().unbind(1)
        differences = fit.sign(name, cause) * (having - lacking)
        terms.append(torch.einsum("ct,tld->lcd", members.double(), differences).numpy())
    with suppress(BailscopeError):
        return geometry.between(terms[0], terms[1], clusters, seed=fit.seed).assign(site="question")
    return pd.DataFrame()
