"""Map a cause's effect over the stream, the heads and the MLPs, exactly and by attribution."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from bailscope import evals
from bailscope.base import store
from bailscope.base.arrays import whole
from bailscope.base.errors import BailscopeError
from bailscope.comparison.paths.patching import patched_scores, require_twins
from bailscope.comparison.paths.questions import Ask, Questions
from bailscope.comparison.paths.splicing import Logprobs, Splice, points_of
from bailscope.comparison.shares import UNEDITED, Sample
from bailscope.data.twins import Twins
from bailscope.models.chat.prompt import Prompt, Tokens
from bailscope.models.donors import twinned
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.rewrites import Place
from bailscope.models.model import Model
from bailscope.models.progress import bar
from bailscope.steering import Patch

_SITE = ["part", "layer", "head", "place"]
_WAYS = {"fall": "share", "rise": "restored"}
# Far below float32's step, which is as near as a probability comes to 1 before a score is capped.
_STEP = 1e-9


class SiteMaps(NamedTuple):
    """`trials` has each prompt's `change` at each site. docs/patching.md describes the others."""

    effects: pd.DataFrame
    agreement: pd.DataFrame
    trials: pd.DataFrame


def patch_sites(
    model: Model,
    behaviour: evals.Behaviour,
    twins: Sequence[Twins],
    *,
    places: Sequence[Place] | None = None,
    exact: int = 32,
    seed: int = 0,
    progress: bool = False,
) -> SiteMaps:
    """Patch the stream at each layer and place, and each head and MLP after the request.

    Every site gets an attribution, and the stream an exact patch too. So do `exact` of the heads
    and MLPs, at a pass each: half are the strongest by attribution, and half are drawn at random.
    """
    require_twins(twins, ["all"] if places is None else places)
    if whole(exact, "exact") < 1 or seed < 0:
        raise BailscopeError("exact must be 1 or more, and the seed 0 or more.")
    local, questions = model.local, Questions(model, {behaviour.name: behaviour})
    backend, answers = local.engine.network.backend, behaviour.answers(model)
    points, spelled = local.run(lambda _: points_of(backend)), map(local.chat.encode_reply, answers)
    splice = partial(Splice, backend.module, points, answers=(endings := list(spelled)))
    asks = [ask for n, each in enumerate(twins) for ask in questions.ask(behaviour.name, each, n)]
    prompts = local.render([ask.trial.messages for ask in asks])
    texts, spans = _lined_up(model, prompts, twins, places)
    cells = [(layer, place) for layer in local.stream.layers(None) for place in spans[0]]
    scores = patched_scores(questions, twins, cells)
    by_arm = scores["score"].to_numpy().reshape(len(asks), -1)
    if not np.isfinite(by_arm).all():
        raise BailscopeError(f"Some of these twins have no finite score for {behaviour.name}.")
    about = scores.loc[scores["through"] == UNEDITED, [*asks[0].columns, "score", "mass"]]
    about, rows = about.reset_index(drop=True), []

    def scored(ask: Ask, logprobs: torch.Tensor) -> np.ndarray:
        weighed = ask.behaviour.weigh_all([ask.trial] * len(logprobs), answers, logprobs)
        return np.array([each["score"] for each in weighed])

    def slopes(ask: Ask, logprobs: Logprobs) -> Logprobs:
        """A behaviour's score is plain Python, so it is differentiated numerically."""
        steps = _STEP * torch.eye(len(answers), dtype=torch.float64)
        up, down = scored(ask, logprobs + steps), scored(ask, logprobs - steps)
        return torch.tensor((up - down) / (2 * _STEP))

    def attribute(n: int) -> Iterator[tuple[Any, ...]]:
        for (part, layer), found in splice(texts[n]).attributed(partial(slopes, asks[n])).items():
            for place, span in spans[n].items() if part == "stream" else [("all", slice(None))]:
                for unit, change in enumerate(found[span].sum(0).tolist()):
                    yield n, "attribution", part, layer, unit, str(place), change

    def patch(n: int) -> dict[str, torch.Tensor]:
        units = [((part, layer), unit) for part, layer, unit, _ in chosen]
        return {"logprobs": local.run(lambda _: splice(texts[n]).exact(units))}

    with bar(len(asks), "gradients", progress) as shown:
        for n in range(len(asks)):
            rows += local.run(partial(lambda found, _: list(found), attribute(n)))
            changes = zip(cells, by_arm[n, 1:] - by_arm[n, 0], strict=True)
            rows += [(n, "exact", "stream", at, 0, str(place), e) for (at, place), e in changes]
            shown.update()
    columns = ["ask", "method", *_SITE, "change"]
    chosen = _chosen(pd.DataFrame(rows, columns=columns).join(about, on="ask"), exact, seed)
    code = store.digest_sources()
    with bar(len(asks), "prompts", progress) as shown:
        for n, ask in enumerate(asks):
            key, work = (code, texts[n], endings, list(chosen)), partial(patch, n)
            found = local.cache.recall(key, work) if local.cache else work()
            before, *after = scored(ask, found["logprobs"])
            rows += [(n, "exact", *at, e - before) for at, e in zip(chosen, after, strict=True)]
            shown.update()
    trials = pd.DataFrame(rows, columns=columns).join(about, on="ask").drop(columns="ask")
    effects = pd.DataFrame(_effects(trials, about, chosen))
    for table in trials, effects:
        table["head"] = table["head"].astype("Int64").where(table["part"] == "head")
    return SiteMaps(effects, pd.DataFrame(_agreement(effects)), trials)


def _lined_up(
    model: Model, prompts: list[Prompt], twins: Sequence[Twins], places: Sequence[Place] | None
) -> tuple[list[tuple[Tokens, Tokens, Tokens]], list[dict[Place, slice]]]:
    """The texts of each prompt's `Splice`, and its places among the tokens after the request."""
    local, texts, spans = model.local, [], []
    named = list(dict.fromkeys(["all", *(places or ["reply", "question"])]))
    rewrites = [Patch(0, twins, place=each).rewrites(local.stream)[0] for each in named]
    given, placement = twinned(prompts, Placement(rewrites), lambda _, own: local.render([own])[0])
    for prompt in given:
        twin, start = placement.sources[prompt.gifts[0].source]
        texts.append((prompt.tokens[:start], twin, prompt.tokens[start:]))
        ends = ((e.start - start, e.stop and e.stop - start) for e in prompt.gifts.values())
        spans.append({place: slice(*own) for place, own in zip(named, ends, strict=True)})
    if places is None:
        is_asked = spans[0]["question"].stop is None
        last = range(-min(3, *(len(after) for *_, after in texts)), 0)
        return _lined_up(model, prompts, twins, [*named[: 3 if is_asked else 1], *last])
    return texts, [{place: each[place] for place in places} for each in spans]


def _chosen(rows: pd.DataFrame, count: int, seed: int) -> dict[tuple[str, int, int, str], str]:
    means = rows[rows["part"] != "stream"].groupby([*_SITE, "side"])["change"].mean()
    ranked = means.abs().groupby(_SITE).max().sort_values(ascending=False, kind="stable")
    if count >= len(ranked):
        return dict.fromkeys(ranked.index, "all")
    strongest = ranked.index[: count - count // 2]
    drawn = ranked.drop(strongest).sort_index().sample(count // 2, random_state=seed % 2**32).index
    return dict.fromkeys(strongest, "strongest") | dict.fromkeys(drawn, "random")


def _effects(
    trials: pd.DataFrame, unedited: pd.DataFrame, chosen: dict[Any, str]
) -> Iterator[dict[str, Any]]:
    pair, none = ["cluster", "twins"], pd.Series(index=pd.Index([], name="refit"), dtype=float)
    before = unedited.pivot(index=pair, columns="side", values="score")
    gap = Sample(before["having"] - before["lacking"], none)
    both = trials.pivot(index=pair, columns=["side", "method", *_SITE], values="change")
    having, lacking = both["having"], both["lacking"]
    for key in having:
        row = dict(zip(["method", *_SITE], key, strict=True))
        row["sample"] = "stream" if row["part"] == "stream" else chosen.get(key[1:])
        found = {"response": gap.interval}
        for (way, share), values in zip(_WAYS.items(), (-having[key], lacking[key]), strict=True):
            own = Sample(values, none)
            found |= {way: own.interval, share: own.over(gap)}
        for name, (estimate, low, high) in found.items():
            prefix = "" if name == "share" else f"{name}_"
            row |= {name: estimate, f"{prefix}low": low, f"{prefix}high": high}
        yield row | {"twins": len(before), "clusters": gap.clusters}


def _agreement(effects: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Samples stay apart, as a few strong sites would make any pooled correlation look good."""
    for sample, rows in effects.groupby("sample", sort=False):
        for way in _WAYS:
            both = rows.pivot(index=_SITE, columns="method", values=way)
            errors = (both["attribution"] - both["exact"]).abs()
            row = {"sample": sample, "effect": way, "sites": len(both)}
            row["correlation"] = both.corr(min_periods=3).iloc[0, 1]
            row |= {"median_error": errors.median(), "largest_error": errors.max()}
            yield row | {"largest_effect": both["exact"].abs().max()}
