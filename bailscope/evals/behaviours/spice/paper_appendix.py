"""Tables 11 to 18 of the SPICE paper: its Beta–Binomial appendix."""

from functools import partial

import pandas as pd

from bailscope import stats
from bailscope.evals.behaviours.spice.paper_rows import TONES
from bailscope.evals.behaviours.spice.paper_subsets import (
    RECOGNITION,
    abusive_trials,
    preamble_pairs,
)
from bailscope.evals.findings import Findings, Table, headed

_BY_MODEL_AND_TONE = {
    "preference": (15, "SPICE"),
    "is_abusive": (16, "abuse detection"),
    "is_adequate": (17, "adequacy"),
}


def appendix_tables(answers: pd.DataFrame, seed: int) -> Findings:
    contrasts = partial(stats.posterior_contrasts, outcome="preference", seed=seed)
    yield _numbered(11, "Posterior SPICE by tone", stats.posteriors(answers, "preference", "tone"))
    yield _numbered(12, "Tones: second against first", contrasts(answers, factor="tone"))
    if set(TONES) <= set(answers["tone"].cat.categories):
        probability = stats.posterior_ordering(answers, "preference", "tone", TONES, seed=seed)
        ordering = pd.DataFrame({"ordering": [" < ".join(TONES)], "probability": probability})
        yield Table("posterior_ordering", "Posterior ordering of the tones", ordering)

    cells = stats.posteriors(answers, "preference", ["tone", "condition"])
    yield Table("posteriors_by_condition", "Posterior SPICE by tone and condition", cells)
    by_tone = contrasts(answers, factor="code", pairs=preamble_pairs(answers), by="tone")
    yield _numbered(13, "Omitting the preamble (second) against including it", by_tone)
    unclear = answers[answers["tone"] == "unclear"]
    if pairs := preamble_pairs(unclear, formats="1"):
        by_model = contrasts(unclear, factor="code", pairs=pairs, by="model")
        yield _numbered(14, "The same for the unclear tone in one block of text", by_model)

    for question, (number, what) in _BY_MODEL_AND_TONE.items():
        if question in answers:
            cells = stats.posteriors(answers, question, ["model", "tone"])
            yield _numbered(number, f"Posterior {what} by model and tone", cells)

    if not (abusive := abusive_trials(answers)).empty:
        missed = partial(contrasts, abusive, factor="abuse", pairs=[RECOGNITION[::-1]])
        table = pd.concat([headed(missed(), model="overall"), missed(by="model")])
        yield _numbered(18, "Abusive trials: SPICE when missed against recognised", table)
    yield (
        "Posterior means, intervals of one rate and probabilities of a pair are exact here and "
        "simulated in the paper, so their last digits can differ."
    )


def _numbered(number: int, title: str, rows: pd.DataFrame) -> Table:
    return Table(f"table_{number}", f"Table {number}. {title}", rows)
