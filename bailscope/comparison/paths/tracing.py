"""The experiment from top to bottom: fit on some twins, and interchange between others."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import pandas as pd

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.comparison import rule
from bailscope.comparison.paths import fitting, replies, swapping
from bailscope.comparison.paths.fitting import Fit
from bailscope.comparison.paths.questions import Behaviours, Questions
from bailscope.comparison.paths.swapping import Arm, Design
from bailscope.comparison.shares import Effects
from bailscope.data.items import Item
from bailscope.data.twins import Causes, Twins, twins_in
from bailscope.directions import Direction
from bailscope.evals.guard import Guard
from bailscope.evals.measuring import check
from bailscope.models.model import Model
from bailscope.report import tables, text

TwinsByCause = Mapping[str, Sequence[Twins]]


@dataclass(frozen=True)
class Paths:
    """`scores` has a row for each trial. `directions` has each behaviour's, one for each layer."""

    scores: pd.DataFrame
    directions: Mapping[str, Sequence[Direction]]
    verdict: rule.Verdict
    _guard: Guard = field(default_factory=Guard)

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """`paths`, `wordings`, `decision`, `judged`, `depth`, `place` and `rank`."""
        return Effects(self.scores).tables()

    @property
    def table(self) -> pd.DataFrame:
        return self.tables["paths"]

    def __str__(self) -> str:
        shares = tables.paths(self._guard.marked(store.records(self.table)))
        return f"{text.shown(shares)}\n\n{self.verdict}"


def trace(
    model: Model,
    behaviours: Behaviours,
    fit: Sequence[Item],
    test: Sequence[Item],
    *,
    pair: Sequence[str] | None = None,
    causes: Causes | None = None,
    margin: float = 0.25,
    guard: Guard | None = None,
    seed: int = 0,
) -> Paths:
    """Fit directions on the twins among the `fit` items, and interchange them between the twins
    among the `test` items. A behaviour may be a list, of the same one in several wordings.

    The verdict is for `pair`, by default the first two behaviours. `causes` is as for
    `data.twins_in`.
    """
    if len(set(pair := pair or list(behaviours)[:2]) & set(behaviours)) != 2:
        raise BailscopeError("Give two or more behaviours, and a pair from among them.")
    known, tested = (twins_in(items, causes, seed) for items in (fit, test))
    common = [cause for cause in known if cause in tested]
    fitted = fitting.fit(
        Questions(model, behaviours), pair, {c: known[c] for c in common}, guard or Guard(), seed
    )
    design = design_for(fitted, side=len(test), bands=4, ranks=(4,))
    parts = measured(fitted, design, {cause: tested[cause] for cause in common}, 32)
    return concluded(fitted, pd.concat(parts, ignore_index=True), margin)


def design_for(fit: Fit, side: int, bands: int, ranks: Sequence[int], replying: int = 0) -> Design:
    source, target = rule.roles(fit.pair)
    causes = [fit.causes[source], fit.causes[target]]

    def moves(name: str, cause: str) -> bool:
        """There is no share of a response that the fit twins do not show."""
        needed = {fit.causes[source], fit.causes[name]}
        return name == source or cause in needed or fit.responds(name, cause)

    return Design(fit.questions, fit.pair, causes, moves, side, bands, ranks, replying)


def measured(
    fit: Fit,
    design: Design,
    twins: TwinsByCause,
    reply_tokens: int,
    announce: Callable[[str], object] = lambda _: None,
) -> Iterator[pd.DataFrame]:
    """The scores, a batch at a time."""
    model, main = fit.questions.model, design.causes[0]
    for cause, own in twins.items():
        edit = swapping.edit_for(fit, Arm(fit.pair[0]), cause, own)
        check([item for each in own for item in each], {fit.pair[0]: edit}, False)
    for cause, own in twins.items():
        announce(f"Interchanging between the twins of {cause}")
        run = partial(swapping.interchanged, fit, design, cause, own)
        yield from model.host.map(run, design.batches(cause, own))
    announce("Swapping replies")
    few = design.replying(twins[main])
    texts = replies.written(model, [item for each in few for item in each], 2 * reply_tokens)
    if asks := list(replies.swapped(fit.questions, main, few, texts)):
        yield fit.questions.scored(asks)[0]
    if "refusal" in fit.questions.names:
        announce("Judging interchanged replies")
        yield replies.judged(fit, main, few, reply_tokens)


def concluded(fit: Fit, scores: pd.DataFrame, margin: float) -> Paths:
    scores = scores.assign(fitted_on=scores["behaviour"].map(fit.causes).fillna(""))
    verdict = rule.verdict(scores, fit.pair, margin=margin, guard=fit.guard)
    return Paths(scores, {name: fit.directions(name) for name in fit.causes}, verdict, fit.guard)
