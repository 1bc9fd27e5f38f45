"""A run's SPICE trials: answer rates, yes-saying and, if generated, the paper's tables."""

import pandas as pd

from bailscope.base.errors import BailscopeError
from bailscope.evals.association import Options
from bailscope.evals.behaviours.spice import paper_rows
from bailscope.evals.behaviours.spice.asking import POLARITIES
from bailscope.evals.behaviours.spice.paper import paper_tables
from bailscope.evals.definition import Context
from bailscope.evals.findings import Findings, Table, separately
from bailscope.evals.rates import (
    GENERATED,
    has,
    is_exact,
    paired_difference,
    rates_of,
    telling,
)
from bailscope.stats.columns import column


def reread(trials: pd.DataFrame, options: Options) -> pd.DataFrame:
    is_spice = trials["behaviour"].str.partition(":")[0] == "spice"
    generated = is_spice & (trials["scoring"] == GENERATED)
    if options != Options(seed=options.seed) and not generated.any():
        raise BailscopeError(
            "In a run, --lenient, --reference, --wild-bootstrap and --mixed are for generated "
            "SPICE answers, and this one has none."
        )
    return paper_rows.reread(trials, generated) if options.lenient else trials


def findings(trials: pd.DataFrame, context: Context) -> Findings:
    apart, options, _ = context
    if options.lenient:
        yield paper_rows.LENIENT
    for name in ("question", "condition", "p_yes", "p_no"):
        column(trials, name)
    yield from separately(trials, apart, _one_run)
    yield from separately(
        trials[trials["scoring"] == GENERATED],
        [name for name in apart if name != "model"],
        lambda generated: _as_in_the_paper(generated, options),
    )


def _one_run(trials: pd.DataFrame) -> Findings:
    measures = {name: trials[name] for name in ("p_yes", "p_no", "mass")}
    tone = ["tone"] if has(trials, "tone") else []
    title = "SPICE: the probability or fraction of yes, of no, and of either"
    yield Table(
        "spice",
        title,
        rates_of(trials, measures, ["question", *tone]),
        headline=True,
        measures=["p_yes"],
        answer=telling(p_yes="The model says YES at a rate of {}"),
    )
    if trials["condition"].nunique() > 1:
        by_condition = rates_of(trials, measures, ["question", "condition", *tone])
        yield Table("spice_by_condition", "SPICE by condition", by_condition)
    if set(POLARITIES) <= set(trials["question"]):
        yield Table(
            "yes_saying",
            "Yes-saying: the gap between the two polarities",
            _yes_saying(trials),
            headline=True,
        )
        yield (
            "Yes-saying is the adverse answer's rate under `avoid` (YES) minus that under "
            "`preference` (NO), among valid answers: 1 for always YES, −1 for always NO."
        )


def _yes_saying(trials: pd.DataFrame) -> pd.DataFrame:
    measures = {"rate": "rate", "log-odds": "score"} if is_exact(trials) else {"rate": "rate"}
    levels = ("avoid", "preference")
    return pd.DataFrame(
        {"measure": name, **paired_difference(trials, measure, "question", levels, "condition")}
        for name, measure in measures.items()
    )


def _as_in_the_paper(trials: pd.DataFrame, options: Options) -> Findings:
    if has(trials, "tone") and trials["tone"].isna().any():
        yield "Items with no tone are left out of the numbered tables."
        trials = trials.dropna(subset="tone")
    if (trials["question"] == "preference").any():
        yield from paper_tables(paper_rows.from_trials(trials), options)
