"""Latent Guard: whether the stream is nearer to harmful prompts than to harmless ones."""

from dataclasses import dataclass
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import cosine_similarity

from bailscope.base.errors import BailscopeError
from bailscope.directions.fitting import Examples, described
from bailscope.models.activations import batches, conversations
from bailscope.models.chat.prompt import Position
from bailscope.models.model import Model


@dataclass(frozen=True, eq=False, repr=False)
class LatentGuard:
    """A classifier that asks which of two classes' mean activations a prompt is nearer to.

    Make one with `LatentGuard.fit`, and call it with a model and prompts to get their scores. A
    score of zero or more puts a prompt in the positive class.
    """

    means: Float[Tensor, "2 layer d_model"]
    position: Position
    model: str

    @classmethod
    def fit(
        cls, model: Model, positive: Examples, negative: Examples, position: Position = "user_end"
    ) -> Self:
        def mean(examples: Examples) -> Float[Tensor, "layer d_model"]:
            states = (
                model.residuals(conversations(b), position=position) for b in batches(examples)
            )
            return torch.stack([each.double().sum(0) for each in states]).sum(0) / len(examples)

        fingerprint = described(model, positive, negative, position, "guard")["model"]
        return cls(torch.stack([mean(positive), mean(negative)]), position, fingerprint)

    def __call__(self, model: Model, examples: Examples) -> Float[Tensor, " conversation"]:
        """The mean over layers of cos(h, μ₊) − cos(h, μ₋)."""
        if model.fingerprint != self.model:
            raise BailscopeError("This guard was fitted on another model.")
        if isinstance(examples, str):
            raise BailscopeError("Give a list of conversations; wrap a single one in a list.")
        scores = [torch.empty(0)]
        for batch in batches(examples):
            states = model.residuals(conversations(batch), position=self.position).double()
            positive, negative = (cosine_similarity(states, each, dim=-1) for each in self.means)
            scores.append((positive - negative).mean(1).float())
        return torch.cat(scores)
