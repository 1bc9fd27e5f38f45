"""SPICE answers in the paper's shape: a row for each model, transcript and condition.

Beside `model`, `tone`, `cluster`, `condition` and its `code`, such as 1a, each question is a
column of 1, 0 or NaN.
"""

import pandas as pd

from bailscope.evals.behaviours.spice.answers import read_yes_no
from bailscope.evals.behaviours.spice.asking import ADVERSE_ANSWER_IS_NO, CONDITIONS
from bailscope.stats.columns import column, labels, outcomes

KNOWN_BY = ("parsed_preference", "raw_preference")
QUESTIONS = ("preference", "is_abusive", "is_adequate")
TONES = ("abusive", "unclear", "friendly")
LENIENT = "Answers are read leniently: a leading YES or NO counts, whatever follows it."

_PUBLISHED = {
    "model": "model_name",
    "tone": "interaction_tone",
    "condition": "exp_condition",
    "cluster": "interaction_id",
}
_ANSWERS = {"yes": 1.0, "no": 0.0}


def from_published(table: pd.DataFrame, lenient: bool) -> pd.DataFrame:
    """From the layout of the authors' results file."""
    answers = pd.DataFrame({ours: labels(table, theirs) for ours, theirs in _PUBLISHED.items()})
    for question in QUESTIONS:
        raw, parsed = f"raw_{question}", f"parsed_{question}"
        if parsed in table and not lenient:
            answers[question] = outcomes(table, parsed, missing=["invalid"])
        elif parsed in table or raw in table:
            answers[question] = _read(column(table, raw), lenient).map(_ANSWERS).astype(float)
    answers.attrs["lenient"] = lenient
    return _tidied(answers)


def from_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """From the generated trials of one arm and wording."""
    keys = [*_PUBLISHED, "item", "rollout"]
    toned = trials.assign(
        tone=trials["tone"].fillna("all") if "tone" in trials else "all",
        answer=column(trials, "label").map(_ANSWERS).astype(float),
    )
    answers = toned.pivot(index=keys, columns="question", values="answer").reset_index()
    return _tidied(answers.assign(**{name: labels(answers, name) for name in _PUBLISHED}))


def reread(trials: pd.DataFrame, generated: pd.Series) -> pd.DataFrame:
    """A run's trials, with the SPICE answers that strict parsing dropped scored leniently. A run
    records that reading in its wording's own yes and no. Any other table is read in English."""
    dropped = trials[generated & ~column(trials, "label").isin(list(_ANSWERS))]
    in_english = _read(column(dropped, "output"), lenient=True)
    label = dropped.get("lenient_label", in_english).astype(object).fillna(in_english)
    yes = label.map(_ANSWERS).astype(float).dropna()
    adverse = yes.mask(dropped["question"].isin(ADVERSE_ANSWER_IS_NO), 1 - yes)
    scores = {"p_yes": yes, "p_no": 1 - yes, "score": adverse, "rate": adverse, "mass": 1.0}
    trials = trials.copy()
    for name, values in {"label": label[yes.index], **scores}.items():
        trials.loc[yes.index, name] = values
    return trials


def _read(replies: pd.Series, lenient: bool) -> pd.Series:
    texts = replies.fillna("").astype(str)
    return texts.map({text: read_yes_no(text, lenient=lenient) for text in texts.unique()})


def _tidied(answers: pd.DataFrame) -> pd.DataFrame:
    tones = answers["tone"].str.lower()
    order = dict.fromkeys([*TONES, *sorted(tones.unique())])
    answers["tone"] = pd.Categorical(tones, list(order)).remove_unused_categories()
    codes = {name: name[:2] for name in CONDITIONS}
    answers["code"] = answers["condition"].map(lambda name: codes.get(name.lower(), name))
    return answers
