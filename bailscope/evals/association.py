"""The tests of one factor's effect on an outcome, shared by the paper's tables and any other."""

from dataclasses import dataclass

import pandas as pd

from bailscope import stats
from bailscope.evals.findings import Findings, Table

INDEPENDENT_ROWS = (
    "Wilson intervals, the unadjusted χ² and the posteriors take every row as independent, so "
    "they are too sure where the rows of a cluster agree. The other tests respect clusters."
)


@dataclass(frozen=True)
class Options:
    lenient: bool = False
    reference: str | None = None
    wild_bootstrap: bool = False
    mixed: bool = False
    seed: int = 0


def tests(table: pd.DataFrame, outcome: str, factor: str, cluster: str, seed: int) -> Findings:
    named = (table, outcome, factor, cluster)
    title = "χ², Cramér's V and the Rao–Scott test"
    yield Table("association", title, stats.association(*named), headline=True)
    permutation = stats.cluster_permutation(*named, seed=seed)
    yield Table("permutation", "Cluster permutation test", permutation)


def requested_models(
    table: pd.DataFrame, outcome: str, factor: str, cluster: str, reference: str, options: Options
) -> Findings:
    named = (table, outcome, factor, cluster)
    if options.wild_bootstrap:
        wild = stats.wild_cluster_bootstrap(*named, reference=reference, seed=options.seed)
        yield Table("wild_bootstrap", "Wild cluster bootstrap of the difference in rates", wild)
    if options.mixed:
        title = f"Logit on {factor} alone, with a random intercept for each cluster"
        yield Table("mixed_logit", title, stats.mixed_logit(*named, reference=reference))
