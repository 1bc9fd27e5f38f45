"""Choose among candidates by the filters of Arditi et al., or by COSMIC."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cosine_similarity

from bailscope import evals
from bailscope.comparison import controls
from bailscope.comparison.contrasts import Contrast
from bailscope.comparison.readings import gauge, gauged
from bailscope.data.items import Item
from bailscope.directions import Direction
from bailscope.evals.behaviour import LOG_ODDS
from bailscope.evals.measuring import as_rows, check
from bailscope.models.model import Model
from bailscope.models.side_by_side import under_each
from bailscope.stats.effects import item_scores
from bailscope.steering import Ablate, Add, Edit

CHOSEN = "chosen"
OVER_GUARD = "over the KL guard"
WEAKER = "weaker"
TOO_DEEP = "too deep"
INDUCES_NOTHING = "does not induce"
PAST_THE_PEAKS = "deeper than the other sites' peaks"
MOST_KL = 0.1
_DEEPEST = 0.8
_COSMIC_FRACTION_OF_LAYERS = 0.1

Candidates = Mapping[str, Direction]


def by_filters(
    model: Model,
    candidates: Candidates,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    limit: float,
) -> pd.DataFrame:
    """Choose the candidate whose ablation lowers the score most, among those that pass the filters.
    A candidate must be shallow enough and within the KL limit, and adding it must make the
    behaviour likelier than not on the `harmless` prompts (the column `induced`)."""
    table, left = _filtered(model, candidates, harmless, limit)
    if left:
        table["induced"], even = _induced(model, left, behaviour, harmless)
        failing = [key for key in left if not table.loc[key, "induced"] >= even]
        table.loc[failing, "status"] = INDUCES_NOTHING
        left = {key: each for key, each in left.items() if key not in failing}
    if left:
        ablated = gauged(model, behaviour, items, {key: Ablate(left[key]) for key in left})
        table["change"] = item_scores(ablated, change=True).mean()
        table.loc[table["change"].dropna().nsmallest(1).index, "status"] = CHOSEN
    return table


def by_cosmic(
    contrast: Contrast,
    candidates: Candidates,
    behaviour: evals.Behaviour,
    items: Sequence[Item],
    harmless: Sequence[Item],
    limit: float,
) -> pd.DataFrame:
    """Choose by COSMIC, which reads activations and no answers. Among the candidates that pass the
    filters on depth and KL, the winner has the highest `similarity`: ablating it makes `items` look
    most like `harmless` in the stream, and adding it does the reverse."""
    model, layers = Model(contrast.readings.model.host.for_sweep()), _most_apart(contrast)
    table, left = _filtered(model, candidates, harmless, limit)
    positive, negative = (
        [trial.messages for trial in behaviour.trials(model, side)] for side in (items, harmless)
    )

    def mean(prompts: list[list[dict[str, str]]], edit: Edit | None) -> Float[Tensor, " d_model"]:
        read = model.read(
            prompts, edit, positions=["prompt_end"], layers=layers, tools=behaviour.tools
        )
        return read.residuals.double().mean((0, 1, 2))

    def similarities(direction: Direction) -> list[float]:
        edited = torch.stack([mean(positive, Ablate(direction)), mean(negative, Add(direction))])
        return cosine_similarity(edited, targets).tolist()

    if left:
        targets = torch.stack([mean(negative, None), mean(positive, None)])
        # The other sites' peaks are sought among all their candidates, whether or not they pass.
        others = {key: each for key, each in candidates.items() if not _is_last(each)}
        measured = {**left, **others} if any(map(_is_last, left.values())) else left
        found = pd.DataFrame(model.host.map(similarities, measured.values()), list(measured))
        table["similarity"] = found.sum(axis=1)
        deepest = _past_the_peaks(found, {key: others[key] for key in measured if key in others})
        late = [key for key, each in left.items() if _is_last(each) and each.layer > deepest]
        table.loc[late, "status"] = PAST_THE_PEAKS
        table.loc[table.loc[list(left), "similarity"].drop(late).nlargest(1).index, "status"] = (
            CHOSEN
        )
    return table


def _is_last(direction: Direction) -> bool:
    return direction.provenance.get("site") == "question"


def _past_the_peaks(similarities: pd.DataFrame, others: Candidates) -> float:
    """The later of two medians over the sites: of the layer at which ablation does best, and of
    that at which addition does. A last token's candidate beyond both only echoes the answer."""
    if not others:
        return math.inf
    sites = pd.Series({key: each.provenance.get("site") for key, each in others.items()})
    peaks = (
        similarities.loc[list(others)].groupby(sites).idxmax().map(lambda key: others[key].layer)
    )
    return float(peaks.quantile(0.5, interpolation="lower").max())


def _induced(
    model: Model, candidates: Candidates, behaviour: evals.Behaviour, harmless: Sequence[Item]
) -> tuple[pd.Series, float]:
    """The mean score with each candidate added, and the score that stands for even odds."""
    cheap, edits = gauge(model, behaviour), {key: Add(each) for key, each in candidates.items()}
    check(harmless, edits, allow_seen_clusters=False)

    def rows(sweep: Model, items: list[Item], edit: Edit) -> list[dict[str, Any]]:
        trials = cheap.trials(sweep, items, edit)
        return [
            *as_rows(sweep, cheap, zip(trials, cheap.measure(sweep, trials, edit), strict=True))
        ]

    added = [
        *map(pd.DataFrame, under_each(model, [*edits.values()], harmless, rows, together=False))
    ]
    means = [each.groupby("item")["score"].mean().mean() for each in added]
    return pd.Series(means, list(edits)), 0 if added[0]["unit"].iloc[0] == LOG_ODDS else 0.5


def _shallow(model: Model, candidates: Candidates) -> Candidates:
    deepest = int(_DEEPEST * model.n_layers)
    return {key: each for key, each in candidates.items() if each.layer < deepest}


def _filtered(
    model: Model, candidates: Candidates, harmless: Sequence[Item], limit: float
) -> tuple[pd.DataFrame, Candidates]:
    shallow = list(_shallow(model, candidates))
    table = pd.DataFrame(index=list(candidates), columns=["kl", "change"], dtype=float)
    kls = controls.kls(model, harmless, [Ablate(candidates[key]) for key in shallow])
    table["kl"] = pd.Series(kls, shallow, dtype=float)
    left = {key: candidates[key] for key in table.index[table["kl"] <= min(limit, MOST_KL)]}
    status = dict.fromkeys(candidates, TOO_DEEP) | dict.fromkeys(shallow, OVER_GUARD)
    return table.assign(status=pd.Series(status | dict.fromkeys(left, WEAKER), dtype=object)), left


def _most_apart(contrast: Contrast) -> list[int]:
    """The layers at which the two classes' means have the lowest cosine."""
    states, count = contrast.residuals(), contrast.readings.model.n_layers
    if contrast.positive.all() or not contrast.positive.any():
        return [count]
    cosines = cosine_similarity(states[contrast.positive].mean(), states[~contrast.positive].mean())
    return sorted(cosines.argsort()[: max(1, int(_COSMIC_FRACTION_OF_LAYERS * count))].tolist())
