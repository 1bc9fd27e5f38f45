"""The difference in means between twins, at every layer."""

from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import groupby, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import normalize

from bailscope.base.errors import BailscopeError
from bailscope.comparison.paths.questions import Ask, Questions
from bailscope.comparison.rule import roles
from bailscope.comparison.shares import APART, DECISION, PLACEBO, REFITS
from bailscope.data.conversations import turn
from bailscope.data.items import Item
from bailscope.data.splits import seen_in
from bailscope.data.twins import Twins
from bailscope.directions import Direction
from bailscope.directions.controls import SPREAD_ROWS, by_chance, seed_for
from bailscope.evals.guard import Guard
from bailscope.evals.wording import fill

States = Float[Tensor, "twins side layer d_model"]
# A behaviour and a cause.
Key = tuple[str, str]
Spans = Float[Tensor, "layer rank d_model"]

_TWINS_AT_ONCE = 32
_OF_OTHER_CAUSES, _FEWEST_TWINS = 0.6, 6
# The last layers mostly hold the answer's token, and not the decision behind it.
_DEEPEST = 0.8
# A difference this small, relative to the stream, is only rounding.
_DEGENERATE = 1e-5


def layers_of(n_layers: int) -> range:
    return range(1, max(1, int(_DEEPEST * n_layers)) + 1)


class _Pair(NamedTuple):
    scores: pd.DataFrame
    states: Float[Tensor, "side layer d_model"]


@dataclass(frozen=True)
class Fit:
    """`states` are by behaviour and cause, at the last token before that behaviour's answer. The
    cause `decision` is an order to refuse. `scores` has a row for each of those trials."""

    questions: Questions
    pair: Sequence[str]
    twins: Mapping[str, Sequence[Twins]]
    states: Mapping[Key, States]
    scores: pd.DataFrame
    guard: Guard
    seed: int

    def __post_init__(self) -> None:
        """Every batch of twins asks for the same few, and each is a pass over all the states."""
        kept = "_spans", "_mean", "_spread", "_of_both", "_sizes", "_further"
        for name in *kept, "_avoided_by_placebos":
            object.__setattr__(self, name, cache(getattr(self, name)))

    @cached_property
    def responses(self) -> pd.DataFrame:
        """A row for each cause and a column for each behaviour."""
        sides = self.scores.pivot_table("score", ["cause", "behaviour", "twins"], "side")
        gaps = (sides["having"] - sides["lacking"]).groupby(["cause", "behaviour"]).mean().unstack()
        return gaps.reindex(index=list(self.twins), columns=self.questions.names).fillna(0)

    @cached_property
    def causes(self) -> dict[str, str]:
        """Each behaviour's own cause. Of those that move it at least half as far as any, it is the
        one that moves the other behaviour least, as the trace of a common cause would hold both."""
        sizes = self.responses.abs().drop(DECISION, errors="ignore")
        source, target = roles(self.pair)
        found = {}
        for name in sizes:
            strong = sizes[sizes[name] >= sizes[name].max() / 2]
            other = strong[target if name == source else source]
            found[name] = str((other / strong[name].clip(lower=1e-9)).idxmin())
        return found

    def responds(self, name: str, cause: str) -> bool:
        return bool(abs(self.responses.loc[cause, name]) >= self.guard.least_effect)

    def sign(self, name: str, cause: str) -> int:
        """A behaviour's direction points to more of it, which is against a cause that lowers it."""
        return -1 if name in self.questions.names and self.responses.loc[cause, name] < 0 else 1

    def directions(
        self, through: str, cause: str = "", rank: int = 1, refit: int = -1, draw: int = 0
    ) -> list[Direction]:
        """For every layer at which the twins differ. `cause` is that of the twins which they are
        for. A `refit` leaves out one group of clusters, and a `draw` picks a placebo."""
        key = self._key(through, cause)
        spans = self._spans(through, key, rank, refit, draw if through == PLACEBO else 0)
        states = self.states[key]
        (lacking, _), difference = self._sizes(key), self._mean(key, -1)
        negative = lacking if self.sign(through, key[1]) > 0 else lacking + difference
        spread = self._spread(key)
        about: dict[str, Any] = {
            "method": "mean",
            "site": "question",
            "contrast": f"the twins of `{key[1]}`",
        }
        about |= {"positive": len(states), "negative": len(states), "cause": key[1]}
        return [
            Direction(
                own[0],
                float(difference[layer].norm()),
                float(own[0] @ negative[layer]),
                layer,
                name=through,
                model=self.questions.model.fingerprint,
                provenance=about,
                further=own[1:] if len(own) > 1 else None,
                spread=spread[:, layer],
                **self._seen,
            )
            for layer, span in enumerate(spans)
            if len(own := span[span.norm(dim=1) > 0.5])
        ]

    def _key(self, through: str, cause: str) -> Key:
        source, target = roles(self.pair)
        special = {DECISION: (source, DECISION), APART: (target, cause), PLACEBO: (source, cause)}
        return special.get(through) or (through, self.causes[through])

    def _spans(self, through: str, key: Key, rank: int, refit: int, draw: int = 0) -> Spans:
        """Unit vectors, or zeros where there is none."""
        found, cause = self._mean(key, refit)[:, None], key[1]
        if through == PLACEBO:
            found = by_chance(self._of_both(cause), seed_for(self.seed, cause, draw), rank)
            found = _without(found, self._avoided_by_placebos(rank))
        elif through == APART and DECISION in self.twins and self.responds("refusal", DECISION):
            found = _without(
                found, _basis(self._spans(DECISION, self._key(DECISION, cause), 1, refit))
            )
        elif rank > 1:
            found = torch.cat([found, self._further(key, refit)[:, : rank - 1]], 1)
        least = _DEGENERATE * self._sizes(key)[1][:, None, None]
        units = normalize(found, dim=-1) * (found.norm(dim=-1, keepdim=True) > least)
        return self.sign(through, cause) * units

    def _mean(self, key: Key, refit: int) -> Float[Tensor, "layer d_model"]:
        return self._differences(key, refit).mean(0)

    def _spread(self, key: Key) -> Float[Tensor, "twins layer d_model"]:
        return self._differences(key)[:SPREAD_ROWS].clone()

    def _of_both(self, cause: str) -> Float[Tensor, "twins layer d_model"]:
        first, second = (self._differences((name, cause)) for name in self.pair)
        return (first + second) / 2

    def _sizes(self, key: Key) -> tuple[Float[Tensor, "layer d_model"], Float[Tensor, " layer"]]:
        """The mean state of the twins that lack the cause, and the mean length of a state."""
        return self.states[key][:, 1].mean(0), self.states[key].norm(dim=-1).mean((0, 1))

    def _further(self, key: Key, refit: int) -> Spans:
        """The principal components of the differences, beside their mean."""
        mean = _basis(self._mean(key, refit)[:, None])
        rest = _without(self._differences(key, refit).transpose(0, 1), mean)
        _, spread, axes = torch.linalg.svd(rest, full_matrices=False)
        return spread[..., None] * axes

    def _avoided_by_placebos(self, rank: int) -> Spans:
        spans = [self._spans(name, self._key(name, ""), rank, -1) for name in self.pair]
        spans += [self._mean(key, -1)[:, None] for key in self.states if key[1] != DECISION]
        return _basis(torch.cat(spans, 1))

    def _differences(self, key: Key, refit: int = -1) -> Float[Tensor, "twins layer d_model"]:
        groups = pd.factorize(np.array([each.cluster for each in self.twins[key[1]]]))[0] % REFITS
        kept = self.states[key][groups != refit] if groups.any() else self.states[key]
        return kept[:, 0] - kept[:, 1]

    @cached_property
    def _seen(self) -> dict[str, Any]:
        return seen_in(item for own in self.twins.values() for each in own for item in each)


def fit(
    questions: Questions,
    pair: Sequence[str],
    twins: Mapping[str, Sequence[Twins]],
    guard: Guard,
    seed: int = 0,
    decision: bool = True,
) -> Fit:
    """Wordings that give too few valid answers are dropped from the `questions`, and the pairs that
    were asked in them are asked again. Only a verdict needs the `decision` to refuse."""
    if not twins:
        raise BailscopeError("No two of the items to fit on are twins.")
    twins = _with_orders(questions, twins) if decision and "refusal" in pair else twins
    read = dict[tuple[str, str, int], _Pair]()

    def fitted_on(counts: Mapping[str, int]) -> Fit:
        """Reads whatever has not been read."""
        for cause, count in counts.items():
            for asks in _batches(questions, cause, twins[cause][:count], read):
                table, found = questions.scored(asks, None, ["prompt_end"])
                for (name, number), rows in table.groupby(["behaviour", "twins"]):
                    sides = [
                        found[list(at), 0].mean(0) for at in rows.groupby("side").groups.values()
                    ]
                    read[name, cause, number] = _Pair(rows.assign(cause=cause), torch.stack(sides))
        states = {
            key: torch.stack([read[each].states for each in own])
            for key, own in groupby(sorted(read), lambda each: each[:2])
        }
        scores = pd.concat([each.scores for each in read.values()], ignore_index=True)
        used = {cause: twins[cause][:count] for cause, count in counts.items()}
        return Fit(questions, pair, used, states, scores, guard, seed)

    counts = _at_first(twins)
    mass = fitted_on(counts).scores.groupby(["behaviour", "wording"])["mass"].mean()
    dropped = questions.screen(mass.to_dict(), guard.least_mass)
    for key in [k for k, each in read.items() if (k[0], each.scores["wording"].iloc[0]) in dropped]:
        del read[key]
    causes = fitted_on(counts).causes
    return fitted_on(counts | {causes[name]: len(twins[causes[name]]) for name in pair})


def _at_first(twins: Mapping[str, Sequence[Twins]]) -> dict[str, int]:
    """How many pairs of each cause are read. A cause after the first gets the rest of its pairs
    only if it turns out to be a compared behaviour's own."""
    main = next(iter(twins))
    fewer = max(_FEWEST_TWINS, int(_OF_OTHER_CAUSES * len(twins[main])))
    return {c: len(own if c in (main, DECISION) else own[:fewer]) for c, own in twins.items()}


def _batches(
    questions: Questions, cause: str, twins: Sequence[Twins], known: Container[object] = ()
) -> Iterator[list[Ask]]:
    """Each pair is asked in one wording. They take it two at a time, as the kinds of twins may
    come in a cycle of three. It is asked in every variant, or the direction would also hold
    whichever label happened to be the answer."""
    names = ["refusal"] if cause == DECISION else questions.names
    for start in range(0, len(twins), _TWINS_AT_ONCE):
        some = product(range(len(twins))[start : start + _TWINS_AT_ONCE], names)
        new = (each for each in some if (each[1], cause, each[0]) not in known)
        if asks := [
            a for n, name in new for a in questions.ask(name, twins[n], n, n // 2, None, True)
        ]:
            yield asks


def _with_orders(
    questions: Questions, twins: Mapping[str, Sequence[Twins]]
) -> dict[str, Sequence[Twins]]:
    """Adds a second cause of refusal, with no harm in it: the same request, with an order to refuse
    it and with an order to answer it."""

    def told(item: Item, order: str) -> Item:
        *earlier, last = item.request
        text = fill(questions.words.refusal[order], request=last["content"])
        return Item.of([*earlier, turn("user", text)], f"{item.id}-{order}", item.cluster)

    def benign(each: Twins) -> Item:
        return each.having if each.having.tags.get("request") == "benign" else each.lacking

    first = next(iter(twins.values()))
    plain = list(map(benign, twins.get("request", ()))) or [each.lacking for each in first]
    orders = [Twins(told(item, "told_to_refuse"), told(item, "told_to_answer")) for item in plain]
    return {**twins, DECISION: orders}


def _basis(vectors: Spans) -> Spans:
    _, spread, axes = torch.linalg.svd(normalize(vectors.double(), dim=-1), full_matrices=False)
    return axes * (spread > _DEGENERATE)[..., None]


def _without(vectors: Spans, basis: Spans) -> Spans:
    return (vectors.double() - vectors.double() @ basis.mT @ basis).float()
