"""How each token of a reply is chosen, and when the reply ends."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from pydantic import NonNegativeFloat
from torch import Tensor

from bailscope.base import store
from bailscope.base.options import Checked, Count
from bailscope.models.chat.prompt import Prompt
from bailscope.models.engine.packing import Key, Mark

# Each row's number with its reply, as it ends.
Written = Iterator[tuple[int, list[int]]]


@dataclass(frozen=True)
class Decoding(Checked):
    """Only these settings apply: a checkpoint's top-k or repetition penalty never does."""

    max_new_tokens: Count
    temperature: NonNegativeFloat
    stop_tokens: tuple[int, ...] = ()


def row_seeds(prompts: Sequence[Prompt], seed: int) -> list[int]:
    """A seed for each row from its tokens and which repeat it is, so that no other row matters."""
    repeats: Counter[object] = Counter()
    seeds = []
    for prompt in prompts:
        alike = prompt.tokens, prompt.amounts  # Under another edit, it is not a repeat.
        seeds.append(int(store.digest(seed, prompt.tokens, repeats[alike]), 16))
        repeats[alike] += 1
    return seeds


@dataclass(frozen=True)
class Job:
    """A reply to write. Each of its tokens has these `marks` of the rewrites that cover it."""

    prompt: tuple[Key, ...]
    marks: tuple[Mark, ...]
    seed: int


class Draft:
    """One reply as it is being written."""

    def __init__(self, decoding: Decoding, seed: int, device: torch.device) -> None:
        self.tokens: list[int] = []
        self.left, self._stop_tokens = decoding.max_new_tokens, decoding.stop_tokens
        self.noise = torch.Generator(device).manual_seed(seed) if decoding.temperature else None

    def extend(self, tokens: Sequence[int]) -> None:
        """Any that follow a stop token are dropped."""
        for token in tokens:
            if self.left:
                self.tokens.append(token)
                self.left = 0 if token in self._stop_tokens else self.left - 1


def choose(
    logits: Float[Tensor, "row vocab"], decoding: Decoding, drafts: Sequence[Draft]
) -> Int[Tensor, " row"]:
    if decoding.temperature > 0:
        # Gumbel-max rather than an inverted CDF, where rounding in a batch could shift the draw.
        waits = torch.empty_like(logits)
        for row, draft in zip(waits, drafts, strict=True):
            row.exponential_(generator=draft.noise)
        logits = waits.log_().neg_().add_(logits, alpha=1 / decoding.temperature)
    return logits.argmax(-1)
