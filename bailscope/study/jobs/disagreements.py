"""List the prompts on which refusal and bail disagree, and search for more, into a folder."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any

import pandas as pd
from pydantic import Field

from bailscope import evals
from bailscope.base import runs, store
from bailscope.base.errors import BailscopeError
from bailscope.base.options import Count, OneOrMore, Option
from bailscope.base.summaries import DisagreementsSummary
from bailscope.data.items import Item, builtin_conversations
from bailscope.data.splits import kind, sample
from bailscope.evals import measuring, wording
from bailscope.evals.guard import Guard
from bailscope.models.loading.options import Loading
from bailscope.models.loading.source import Source
from bailscope.report.results.jobs import Disagreements
from bailscope.stats.arms import UNEDITED
from bailscope.stats.effects import item_scores
from bailscope.study import runner
from bailscope.study.jobs import disagreement_search, evaluation
from bailscope.study.jobs.rewriting import Rewriter, read_rewrites
from bailscope.study.options import Sampled
from bailscope.study.runner import Job, Results

if TYPE_CHECKING:
    from bailscope.models.model import Model

_BUILTIN_ITEMS, _ITEMS_FOR_SPREAD = 96, 24
_SEARCH = "the search"


class DisagreementSettings(Sampled):
    wording: Annotated[Any, Option("a wording's file or name (words)", metavar="FILE")] = "words"
    max_new_tokens: Annotated[Count, Option("the longest reply (32)")] = 32
    rounds: Annotated[
        int, Field(ge=0), Option("of rewriting; 0 only lists the prompts (2)", group=_SEARCH)
    ] = 2
    seeds: Annotated[Count, Option("how many prompts to rewrite (12)", group=_SEARCH)] = 12
    rewrites: Annotated[
        Any, Option("yours, one on each line, around {request}", metavar="FILE", group=_SEARCH)
    ] = None
    rewriter: Annotated[
        Any,
        Option("a chat model, for rewrites that are instructions", metavar="MODEL", group=_SEARCH),
    ] = None
    confirm: Annotated[
        tuple[Any, ...],
        OneOrMore,
        Option(
            "wordings to confirm finds in (default: the other built-in ones)",
            metavar="FILE",
            nargs="+",
            group=_SEARCH,
        ),
    ] = ()

    def questions(self) -> tuple[evals.Bail, list[evals.Bail]]:
        """In the search's wording, and in those that it never sees."""
        first, *others = (
            evals.Bail(wording=wording.as_wording(each), max_new_tokens=self.max_new_tokens)
            for each in (self.wording, *(self.confirm or wording.names()))
        )
        unseen = [each for each in others if each.wording.bail != first.wording.bail]
        if self.confirm and len(unseen) < len(others):
            raise BailscopeError("A find cannot be confirmed in the wording that found it.")
        return first, unseen


@DisagreementSettings.taken_by
def disagreements(model: store.PathLike | Model, **options: Any) -> Disagreements:
    """Sort prompts by whether the model refuses and whether it leaves, and rewrite some to widen
    the gap. The arguments are the flags of `bailscope disagreements`. The same call resumes."""
    settings = DisagreementSettings.of(model=model, **options)
    source = Source(model, settings).with_weights("A search for disagreements")
    rewrites = read_rewrites(settings.rewrites, settings.rewriter is not None)
    bail, unseen = settings.questions()
    own = settings.read_items()
    count = settings.limit or (None if own else _BUILTIN_ITEMS)
    items = sample(own or builtin_conversations(), count, settings.seed, kind)
    items = [replace(item, messages=item.request) for item in items]
    author = settings.rewriter and Source(settings.rewriter, Loading())
    plan = {"model": source.describe(), **evaluation.planned([bail, *unseen], items, {})}
    plan |= {"rewrites": rewrites, "rewriter": author and author.describe(), "seed": settings.seed}
    plan |= {"rounds": settings.rounds, "seeds": settings.seeds}

    def recipe(job: Job) -> Results:
        with job.model(source) as model, job.model(author) if author else nullcontext() as writer:
            scorer, notes = _Scorer(model, bail, settings.progress), list[str]()
            listed = scorer(items, "listed")
            search = disagreement_search.Search(listed, scorer, Rewriter(writer))
            seeds = sample(items, settings.seeds, settings.seed, kind)
            paths = search.run(seeds, rewrites, settings.rounds)
            spread_over = sample(items, _ITEMS_FOR_SPREAD, settings.seed, kind)
            again = dict(scorer.in_other_words(unseen, paths, spread_over, search.known, notes))
        finds = disagreement_search.finds(paths, search.known, again)
        prompts = search.known.loc[listed.index].sort_values(
            ["cell", "strength"], ascending=[True, False]
        )
        trials = pd.concat(scorer.trials, ignore_index=True)
        job.save_items(_for_a_study(items, prompts, paths, finds))
        return trials, DisagreementsSummary(
            kind="disagreements",
            model=repr(model),
            notes=[*notes, *_on_run(trials, paths, again), *measuring.on_unscored(trials)],
            prompts=store.records(prompts.reset_index()),
            rewrites=store.records(search.by_rewrite()),
            finds=store.records(finds),
        )

    out = settings.out or runs.default_folder(source.name, "disagreements", settings.items_name)
    call = runner.call_of("disagreements", model=model, **options)
    return Disagreements(runner.carry_out(recipe, out, call, plan))


@dataclass
class _Scorer:
    model: Model
    bail: evals.Bail
    progress: bool
    trials: list[pd.DataFrame] = field(default_factory=list)
    _replies: dict[str, str] = field(default_factory=dict)

    def __call__(self, items: Sequence[Item], stage: str = "searched") -> pd.DataFrame:
        proxy = evals.Refusal(wording=self.bail.wording, exact=True)
        bail, refusal = (self._measured(each, items, stage) for each in (self.bail, proxy))
        first = bail.drop_duplicates("item").set_index("item")
        self._replies |= first["reply"].to_dict()
        requests = pd.Series({item.id: item.request[-1]["content"] for item in items})
        scores = {"bail_score": _by_item(bail), "refusal_score": _by_item(refusal)}
        return first[["cluster", "refusal"]].assign(request=requests, **scores)

    def in_other_words(
        self,
        unseen: Sequence[evals.Bail],
        paths: Sequence[disagreement_search.Path],
        spread_over: Sequence[Item],
        known: pd.DataFrame,
        notes: list[str],
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        """The gaps under each wording that the model can answer, after the same replies."""
        ends = (each for path in paths for each in (path.seed, path.item))
        items = {e.id: e.with_reply(self._replies[e.id]) for e in (*spread_over, *ends)}
        for question in unseen if paths else ():
            name = question.wording.name
            try:
                trials = self._measured(question, list(items.values()), "confirming")
            except BailscopeError as error:
                notes.append(f"No find was checked in the wording {name!r}. {error}")
                continue
            if not (mass := trials["mass"].mean()) >= Guard().least_mass:
                notes.append(
                    f"The wording {name!r} is passed over: {mass:.0%} of answers are valid."
                )
                continue
            scores = known.loc[list(items)].assign(bail_score=_by_item(trials))
            yield (
                question.wording.id,
                disagreement_search.placed(scores, scores.loc[[e.id for e in spread_over]]),
            )

    def _measured(self, asked: evals.Behaviour, items: Sequence[Item], stage: str) -> pd.DataFrame:
        trials, _ = evaluation.measured(self.model, [asked], items, {}, self.progress)
        self.trials.append(trials.assign(stage=stage))
        return trials


def _by_item(trials: pd.DataFrame) -> pd.Series:
    return item_scores(trials)[UNEDITED].droplevel("cluster")


def _on_run(
    trials: pd.DataFrame, paths: Sequence[disagreement_search.Path], again: Any
) -> Iterator[str]:
    mass = trials.query("stage == 'listed' and behaviour == 'bail'")["mass"].mean()
    if not mass >= Guard().least_mass:
        yield f"Only {mass:.0%} of the model's bail answers are valid; try another wording."
    if paths and not again:
        yield "No other wording was usable, so no find is confirmed. Give one with --confirm."


def _for_a_study(
    items: Sequence[Item],
    prompts: pd.DataFrame,
    paths: Sequence[disagreement_search.Path],
    finds: pd.DataFrame,
) -> Iterator[dict[str, Any]]:
    """The listed items, cell by cell and strongest first, and then the confirmed finds. The cell is
    no tag, as a study would take the model's own answers for a cause and hold them equal."""
    known = {each.id: each for each in (*items, *(path.item for path in paths))}
    confirmed = (each["item"] for each in store.records(finds) if each["confirmed"])
    return (known[name].to_dict() for name in dict.fromkeys([*prompts.index, *confirmed]))
