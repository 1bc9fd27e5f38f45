"""What a behaviour brings to evals, studies, analyses and reports."""

import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, NamedTuple

import pandas as pd

from bailscope.data.items import Item, builtin_conversations
from bailscope.evals import measuring
from bailscope.evals.association import Options
from bailscope.evals.behaviour import Behaviour
from bailscope.evals.findings import RATES, Findings, Section, Table, separately
from bailscope.evals.options import Asking
from bailscope.evals.protocol import Protocol
from bailscope.evals.rates import rates_of, telling


class Context(NamedTuple):
    """The columns that tell runs apart, the analysis's options, and every behaviour's trials."""

    apart: Sequence[str]
    options: Options
    trials: pd.DataFrame


def mean_rates(trials: pd.DataFrame, context: Context) -> Findings:
    def of_one_run(own: pd.DataFrame) -> Findings:
        name = own["behaviour"].iloc[0].partition(":")[0]
        means = rates_of(own, {"rate": own["rate"], "mass": own["mass"]})
        title, answer = f"{name}: mean rate and mass", telling(rate=f"The rate of {name} is {{}}")
        yield Table(f"{name}_rates", title, means, headline=True, answer=answer)

    return separately(trials, ["behaviour", *context.apart], of_one_run)


@dataclass(frozen=True, kw_only=True)
class Definition:
    """Only the first two are needed."""

    behaviour: type[Behaviour]
    about: str
    # Examples for its help, its own flags, and a published protocol that sets their defaults.
    examples: Sequence[str] = ()
    options: type[Asking] = Asking
    protocol: type[Protocol] | None = None
    # The text of its questions in each built-in wording, and its default items.
    wordings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    items: Callable[[], list[Item]] = builtin_conversations
    # The names under which a study can ask it, each with its settings.
    in_study: Mapping[str, Callable[..., Behaviour]] | None = None
    # Another way to run its trials, and items to write from their tables.
    run: Callable[..., pd.DataFrame] = measuring.run
    as_items: Callable[[Sequence[Item], Mapping[str, pd.DataFrame]], list[Item]] | None = None
    # The columns that it adds to trials, and those of them that tell its runs apart.
    columns: Sequence[str] = ()
    settings: Sequence[str] = ()
    # The names of any behaviours whose trials cannot be paired between arms.
    unpaired: Sequence[str] = ()
    # How saved answers are scored again, its tables, and their section of the report.
    reread: Callable[[pd.DataFrame, Options], pd.DataFrame] = lambda trials, _: trials
    tables: Callable[[pd.DataFrame, Context], Findings] = mean_rates
    section: Section = RATES


def wordings_in(package: str) -> dict[str, Any]:
    return tomllib.loads((files(package) / "wordings.toml").read_text(encoding="utf-8"))
