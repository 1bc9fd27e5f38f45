"""Residuals, answer log-probabilities and KL, as queries to the engine."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.errors import BailscopeError
from bailscope.models.chat import Position, Prompt, Tokens
from bailscope.models.engine import Editor, Engine, Query
from bailscope.models.memo import Tensors


def read(
    engine: Engine,
    prompts: Sequence[Prompt],
    editor: Editor,
    answers: Sequence[Tokens],
    positions: Sequence[Position],
    layers: Sequence[int],
) -> Tensors:
    # An answer's last token is scored but never fed in, so one-token answers share a query.
    stems = list(dict.fromkeys(answer[:-1] for answer in answers)) or [()]
    queries = []
    for prompt in prompts:
        spans = [prompt.span(position, len(prompt.tokens)) for position in positions]
        if not all(spans):
            raise BailscopeError("To read the reply, end the conversation with an assistant turn.")
        last = len(prompt.tokens) - 1
        for stem in stems:
            scored = range(last, last + len(stem) + 1) if answers else ()
            queries.append(
                Query(editor.keys(prompt, stem), spans if stem == stems[0] else (), scored)
            )

    d_model = engine.network.module.config.get_text_config().hidden_size
    residuals = torch.empty(len(prompts), len(positions), len(layers), d_model)
    logprobs = torch.empty(len(prompts), len(answers))
    for index, result in engine.read(queries, editor, layers):
        row, stem_index = divmod(index, len(stems))
        if queries[index].spans:
            residuals[row] = result.residuals
        for column, answer in enumerate(answers):
            if answer[:-1] == stems[stem_index]:
                steps = zip(result.logprobs, answer, strict=True)
                logprobs[row, column] = sum(float(step[token]) for step, token in steps)
    return {"residuals": residuals, "logprobs": logprobs}


@dataclass
class NextTokenBaseline:
    """Remembers the last unedited distributions, as a sweep asks for them once per edit."""

    prompts: list[Tokens] = field(default_factory=list)
    logprobs: list[Tensor] = field(default_factory=list)

    def divergence(
        self, engine: Engine, prompts: Sequence[Prompt], editor: Editor
    ) -> Float[Tensor, " conversation"]:
        if (tokens := [prompt.tokens for prompt in prompts]) != self.prompts:
            self.prompts, self.logprobs = tokens, _next_token(engine, prompts, Editor())
        pairs = zip(self.logprobs, _next_token(engine, prompts, editor), strict=True)
        return torch.tensor([_kl(before.double(), after.double()) for before, after in pairs])


def _next_token(engine: Engine, prompts: Sequence[Prompt], editor: Editor) -> list[Tensor]:
    queries = [Query(editor.keys(prompt), logits_at=[len(prompt.tokens) - 1]) for prompt in prompts]
    results = dict(engine.read(queries, editor))
    return [results[row].logprobs[0] for row in range(len(prompts))]


def _kl(before: Float[Tensor, " vocab"], after: Float[Tensor, " vocab"]) -> float:
    possible = before.isfinite()
    return max(0.0, float((before.exp() * (before - after))[possible].sum()))
