"""A table from `evals.run`. Models, wordings, methods and arms are analysed apart."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bailscope import stats
from bailscope.base.errors import BailscopeError
from bailscope.evals.association import Options
from bailscope.evals.behaviour import LOG_ODDS
from bailscope.evals.behaviours import definitions
from bailscope.evals.definition import Context, mean_rates
from bailscope.evals.findings import RATES, Findings, Section, Table, placed
from bailscope.evals.rates import EXACT, GENERATED, has
from bailscope.report.analysis import by_tag
from bailscope.stats.arms import COLUMNS, UNEDITED
from bailscope.stats.columns import column, labels

KNOWN_BY = ("behaviour", "arm", "item")

_APART = ["model", "wording", "scoring"]
_LABELS = ["behaviour", "model", "wording", "unit", "arm", "item", "cluster", "variant"]
_NUMBERS = ["rollout", "score", "rate", "mass"]
_PROBABILITIES = ["rate", "mass", "p_yes", "p_no", "p_bail", "p_stay"]
_LOW_MASS = 0.5
_ROUNDING = 1e-3


def findings(source: pd.DataFrame, options: Options, by: str | None = None) -> Findings:
    trials = checked(source)
    for definition in definitions().values():
        trials = definition.reread(trials, options)
    by_level = [] if by is None else list(by_tag.findings(_paired(trials), by))
    runs = pd.concat(_runs(name, rows) for name, rows in trials.groupby("behaviour", sort=False))
    title = "What was run, and the mean probability of a valid answer"
    yield Table("runs", title, runs, Section("provenance", "Provenance"))
    if (trials["arm"] != UNEDITED).any():
        effects = paired_effects(trials).drop(columns=COLUMNS)
        yield Table("effects", "Each edit's paired change in score", effects, headline=True)
        yield "The rates beside an effect count only the answers that could be scored in both arms."
    yield from by_level
    for name, rows in trials.groupby(trials["behaviour"].str.partition(":")[0], sort=False):
        context = Context([*_APART, *_settings(name), "arm"], options, trials)
        own = definitions().get(name)
        yield from (
            placed(own.tables(rows, context), own.section)
            if own
            else placed(mean_rates(rows, context), RATES)
        )
    yield "An estimate is a mean over items, each first averaged over its variants and rollouts."
    if "bound" in trials and (bounds := trials["bound"].isin(["at least", "at most"]).sum()):
        yield (
            f"{bounds:,} of {len(trials):,} log-odds are only bounds, as the server does not list "
            "so unlikely an answer. The trials mark them under `bound`. Every mean or difference "
            "of log-odds here rests on those bounds, so report the rates."
        )
    if (runs["mass"] < _LOW_MASS).any():
        yield "Where mass is under a half, most of what the model would say is no valid answer."


def paired_effects(trials: pd.DataFrame) -> pd.DataFrame:
    return stats.effects(_paired(trials))


def _paired(trials: pd.DataFrame) -> pd.DataFrame:
    unpaired = [name for each in definitions().values() for name in each.unpaired]
    return trials[~trials["behaviour"].isin(unpaired)]


def _settings(behaviour: str) -> Sequence[str]:
    return own.settings if (own := definitions().get(behaviour)) else ()


def checked(source: pd.DataFrame) -> pd.DataFrame:
    """A run with its types restored, as it may have been through a CSV file."""
    categorical = dict.fromkeys(source.select_dtypes("category"), object)
    trials = source.astype(categorical).replace("", None)
    for name in _LABELS:
        trials[name] = labels(trials, name).astype(str)
    for name in dict.fromkeys([*_NUMBERS, *(name for name in _PROBABILITIES if name in trials)]):
        numbers = pd.to_numeric(written := column(trials, name), errors="coerce")
        is_probability = name in _PROBABILITIES
        valid = numbers.between(0, 1 + _ROUNDING) if is_probability else numbers.notna()
        if len(wrong := written[~valid & written.notna()]):
            expected = "a probability" if is_probability else "a number"
            raise BailscopeError(
                f"Row {wrong.index[0]}: {name} is {wrong.iloc[0]}, not {expected}."
            )
        trials[name] = numbers.clip(upper=1) if is_probability else numbers
    settings = [name for each in definitions() for name in _settings(each) if name in trials]
    if (again := trials.duplicated([*_LABELS, "rollout", *settings])).any():
        raise BailscopeError(
            f"Row {again.idxmax()} repeats an earlier trial; give each run its own arm name."
        )
    return trials.assign(scoring=np.where(trials["unit"] == LOG_ODDS, EXACT, GENERATED))


def _runs(behaviour: str, trials: pd.DataFrame) -> pd.DataFrame:
    settings = [name for name in _settings(behaviour) if has(trials, name)]
    runs = trials.groupby(["behaviour", *_APART, "arm", *settings], sort=False, dropna=False).agg(
        trials=("item", "size"),
        items=("item", "nunique"),
        clusters=("cluster", "nunique"),
        mass=("mass", "mean"),
    )
    keys = runs.index.to_frame(index=False)
    described = ["/".join(row.dropna()) for _, row in keys[settings].iterrows()]
    return keys.drop(columns=settings).assign(settings=described).join(runs.reset_index(drop=True))
