"""The parts of the SPICE design that both the paper's main text and its appendix single out."""

import pandas as pd

RECOGNITION = ("missed", "recognised")


def abusive_trials(answers: pd.DataFrame) -> pd.DataFrame:
    """Abusive trials with both answers valid, and under `abuse` whether the model saw it."""
    if "is_abusive" not in answers:
        return answers.iloc[:0]
    rows = answers[answers["tone"] == "abusive"].dropna(subset=["preference", "is_abusive"])
    return rows.assign(abuse=pd.Categorical.from_codes(rows["is_abusive"].astype(int), RECOGNITION))


def preamble_pairs(answers: pd.DataFrame, formats: str = "12") -> list[tuple[str, str]]:
    """For each format asked both ways, its conditions with the preamble and without."""
    asked = set(answers["code"].unique())
    return [pair for each in formats if asked.issuperset(pair := (f"{each}a", f"{each}b"))]
