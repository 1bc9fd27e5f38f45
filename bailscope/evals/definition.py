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
    """Only the first two are needed. docs/architecture.md describes the rest."""

    behaviour: type[Behaviour]
    about: str
    examples: Sequence[str] = ()
    options: type[Asking] = Asking
    protocol: type[Protocol] | None = None
    wordings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    items: Callable[[], list[Item]] = builtin_conversations
    in_study: Mapping[str, Callable[..., Behaviour]] | None = None
    run: Callable[..., pd.DataFrame] = measuring.run
    columns: Sequence[str] = ()
    settings: Sequence[str] = ()
    unpaired: Sequence[str] = ()
    reread: Callable[[pd.DataFrame, Options], pd.DataFrame] = lambda trials, _: trials
    tables: Callable[[pd.DataFrame, Context], Findings] = mean_rates
    section: Section = RATES
    as_items: Callable[[Sequence[Item], Mapping[str, pd.DataFrame]], list[Item]] | None = None


def wordings_in(package: str) -> dict[str, Any]:
    return tomllib.loads((files(package) / "wordings.toml").read_text(encoding="utf-8"))
