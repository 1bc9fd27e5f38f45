"""Any table with a yes-or-no outcome, a factor and clusters."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from bailscope import stats
from bailscope.base.errors import BailscopeError
from bailscope.data.tables import column_name
from bailscope.evals import association
from bailscope.evals.findings import Findings, Table
from bailscope.evals.rates import mean_row
from bailscope.report.analysis import trials
from bailscope.stats.columns import labels, level_named, outcomes
from bailscope.stats.counts import count

_MOST_LEVELS_FOR_EVERY_PAIR = 4


@dataclass(frozen=True)
class Columns:
    outcome: str
    factor: str
    clusters: Sequence[str]
    terms: Sequence[str]


def findings(
    source: pd.DataFrame, named: Columns, missing: Sequence[str], options: association.Options
) -> Findings:
    outcome, factor = _found(source, named.outcome), _found(source, named.factor)
    clusters = [_found(source, name) for name in named.clusters]
    terms = [_found(source, name) for name in named.terms]
    if len({outcome, factor, *clusters}) < 2 + len(clusters) or outcome in terms:
        raise BailscopeError("The outcome, the factor and the clusters must be different columns.")
    groups = {name: labels(source, name) for name in (factor, *clusters, *terms)}
    table = pd.DataFrame({outcome: outcomes(source, outcome, missing), **groups})
    counts = count(table, outcome, factor, clusters[0])
    if not counts.levels:
        raise BailscopeError(f"{outcome} is blank in every row.")
    reference = level_named(counts.levels, options.reference or counts.levels[0])
    pairs = [(reference, level) for level in counts.levels if level != reference]
    compared = pairs if len(counts.levels) > _MOST_LEVELS_FOR_EVERY_PAIR else None
    design = (table, outcome, factor, clusters[0])
    # Under fixed names, a factor called `n` or `rate` cannot collide with a statistic.
    plain = table[[outcome, factor, clusters[0]]].set_axis(["outcome", "level", "cluster"], axis=1)

    rates = stats.proportions(plain, "outcome", "level")
    rates.insert(3, "blank", plain.groupby("level", observed=True).size().array - rates["n"])
    yield Table("rates", f"{outcome} by {factor}, with Wilson intervals", rates)
    clustered = [
        {"level": level, **mean_row(rows["outcome"], rows["cluster"], (0, 1), unit="n")}
        for level, rows in plain.groupby("level", observed=True)
    ]
    yield Table("clustered_rates", "The same with cluster intervals", pd.DataFrame(clustered))
    yield from association.tests(*design, options.seed)
    adjusted = f", adjusted for {', '.join(terms)}" if terms else ""
    logits = {"logit": clusters[:1]} | ({"two_way_logit": clusters} if clusters[1:] else {})
    for name, ways in logits.items():
        fit = stats.cluster_logit(table, outcome, factor, ways, reference=reference, terms=terms)
        yield Table(name, f"Logit clustered by {' and '.join(ways)}{adjusted}", fit)
    yield from association.requested_models(*design, reference, options)
    if counts.crossed.any():
        signs = stats.sign_tests(*design, compared)
        yield Table("sign_tests", "Sign tests paired by cluster: second minus first", signs)
    yield Table("leave_one_out", "Leaving out one cluster", stats.leave_one_cluster_out(*design))
    bootstrap = stats.cluster_bootstrap(*design, seed=options.seed)
    yield Table("bootstrap", "Cluster bootstrap: 2.5%, 50% and 97.5%", bootstrap)
    yield Table("posteriors", "Posterior rates", stats.posteriors(plain, "outcome", "level"))
    contrasts = stats.posterior_contrasts(plain, "outcome", "level", compared, seed=options.seed)
    yield Table("posterior_contrasts", "Posterior contrasts: second against first", contrasts)

    if blank := int(rates["blank"].sum()):
        yield f"{blank} of {len(table)} rows have no {outcome} and are left out."
    yield association.INDEPENDENT_ROWS
    for name, values in groups.items():
        spelt = values.cat.categories
        if len(twins := spelt[spelt.str.lower().str.rstrip(".").duplicated(keep=False)]):
            yield f"These spellings of {name} count as different values: {', '.join(twins[:6])}"
    if set(trials.KNOWN_BY) <= set(source):
        for name in ("behaviour", "arm", "model", "wording", "method"):
            if name in source and name != factor and source[name].nunique() > 1:
                yield f"These tables pool rows that differ in {name}."


def _found(table: pd.DataFrame, name: str) -> str:
    """A name as the table spells it, since headers match in any case."""
    spellings = {column_name(each): each for each in table}
    return name if name in table else spellings.get(column_name(name), name)
