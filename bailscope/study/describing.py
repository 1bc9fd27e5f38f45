"""What the fit twins' states look like. Neither table takes any part in the verdict."""

from contextlib import suppress

import numpy as np
import pandas as pd
import torch

from bailscope.base.errors import BailscopeError
from bailscope.comparison import geometry
from bailscope.comparison.paths.fitting import Fit
from bailscope.probes import baselines, by_layer


def probes(fit: Fit) -> pd.DataFrame:
    """How well each layer tells the twins of a behaviour's own cause apart."""
    tables = [pd.DataFrame()]
    for name in fit.questions.names:
        cause = fit.causes[name]
        twins, states = fit.twins[cause], fit.states[name, cause].flatten(0, 1)
        classes = np.tile([True, False], len(twins)), np.repeat([e.cluster for e in twins], 2)
        texts = ["\n".join(t["content"] for t in item.request) for each in twins for item in each]
        with suppress(BailscopeError):  # There are too few clusters to hold some out.
            plain = baselines(texts, *classes, seed=fit.seed)
            about = {"length_auc": plain["length"], "words_auc": plain["words"]}
            table = by_layer(states, *classes, seed=fit.seed)
            tables.append(table.assign(site="question", behaviour=name, **about))
    return pd.concat(tables, ignore_index=True)


def cosines(fit: Fit) -> pd.DataFrame:
    """Between the two compared behaviours' directions, with a null and a ceiling."""
    causes = {name: fit.causes[name] for name in fit.pair}
    clusters = np.unique([each.cluster for cause in causes.values() for each in fit.twins[cause]])
    terms = []
    for name, cause in causes.items():
        members = torch.tensor(clusters[:, None] == [each.cluster for each in fit.twins[cause]])
        having, lacking = fit.states[name, cause].double().unbind(1)
        terms.append(torch.einsum("ct,tld->lcd", members.double(), having - lacking).numpy())
    with suppress(BailscopeError):
        return geometry.between(terms[0], terms[1], clusters, seed=fit.seed).assign(site="question")
    return pd.DataFrame()
