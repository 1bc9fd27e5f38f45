"""The tokens that a direction would promote if it went straight to the output."""

from collections.abc import Sequence
from functools import partial
from itertools import combinations

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.directions import Direction
from bailscope.models.chat.prompt import common_prefix_length
from bailscope.models.engine import scoring
from bailscope.models.engine.formula import Formula
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.rewrites import Residual, Rewrite
from bailscope.models.model import Model
from bailscope.steering.edit import check_fit, unit_of


def promoted_tokens(
    model: Model, direction: Direction | Tensor, count: int = 10, answers: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the tokens that a direction would promote and suppress most at the model's output.

    The table has `count` tokens of each kind, and also the tokens that tell any `answers` apart.
    `score` is in standard deviations over the vocabulary, and `rank` 1 is the most promoted. If an
    answer's token is at either end, the direction may encode that token and not its meaning.
    """
    check_fit(direction, model.local.stream, False)
    # The final norm's bias and the softmax's constant cancel between the two signs.
    vector = unit_of(direction) * model.d_model**0.5
    logits = _logprobs_from(model, vector) - _logprobs_from(model, -vector)
    logits = logits[: len(model.tokenizer)].nan_to_num(0, 0, 0)
    table = pd.DataFrame({"score": ((logits - logits.mean()) / logits.std()).numpy()})
    table = table.sort_values("score", ascending=False, kind="stable").rename_axis("token")
    table = table.assign(
        rank=range(1, len(table) + 1), is_answer=table.index.isin(_telling(model, answers))
    )
    table = table[table["is_answer"] | ~table["rank"].between(count + 1, len(table) - count)]
    texts = [model.local.chat.decode([token], markers=True) for token in table.index]
    return table.assign(text=texts).reset_index()[["rank", "token", "text", "score", "is_answer"]]


def _logprobs_from(model: Model, vector: Float[Tensor, " d_model"]) -> Float[Tensor, " vocab"]:
    """With `vector` as the last block's output, through the model's own norm and head."""
    placement = Placement(
        [Rewrite(Formula(_replace, vector), ("all",), frozenset([model.n_layers]))]
    )
    return model.local.runner.run(partial(scoring.next_token, [((3,),)], placement))[0]


def _replace(residual: Residual, vector: Float[Tensor, " d_model"]) -> Residual:
    return torch.zeros_like(residual) + vector


def _telling(model: Model, answers: Sequence[str]) -> set[int]:
    """The tokens at which any two answers part, or a lone answer's first."""
    spelled = [model.local.chat.encode_reply(answer) for answer in answers]
    pairs = list(combinations(spelled, 2)) or [(each, ()) for each in spelled]
    return {
        token
        for pair in pairs
        for each in pair
        for token in each[common_prefix_length(*pair) :][:1]
    }
