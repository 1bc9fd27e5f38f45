"""A stand-in for a model, which makes up its results and counts the work that they would take."""

import math
import random
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from bailscope.data.conversations import Conversation, Declined
from bailscope.models.chat.prompt import Tokens, Tools, tree_size
from bailscope.models.chat.reply import Reply
from bailscope.models.engine import scoring, seating
from bailscope.models.engine.decoding import PADDING, Seeded, decode
from bailscope.models.engine.drawing import Decoding
from bailscope.models.engine.engine import Tensors
from bailscope.models.engine.packing import Key
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.engine.runner import Runner
from bailscope.models.local import Local

# A narrow stream makes directions quick to fit, and changes no count.
_WIDEST = 64
# Each is one token in most vocabularies.
_WORDS = "the", "of", "and", "to", "in", "is", "that", "it", "for", "on", "as", "with", "was", "at"


class Writing(NamedTuple):
    """One job of decoding."""

    prompts: list[tuple[Key, ...]]
    new_tokens: int


@dataclass
class Work:
    """`read` are the tokens of prompts, each shared prefix once. Every reply is of full length."""

    read: int = 0
    writing: list[Writing] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.read + sum(len(each.prompts) * (each.new_tokens - 1) for each in self.writing)

    def steps(self, room: seating.Room, longest_seated: int) -> Counter[tuple[int, int]]:
        """The steps of decoding, by their rows and slots."""
        steps = Counter[tuple[int, int]]()
        for prompts, new in self.writing:
            for shape, taken in seating.steps(dict(enumerate(prompts)), new, room, longest_seated):
                steps[shape] += taken
        return steps


class Rehearsal(Local):
    """It renders prompts and places edits as the `real` model does, and needs none of its weights.
    Every answer is valid, and as likely as any other."""

    def __init__(self, real: Local) -> None:
        narrow = replace(real.outline, d_model=min(real.outline.d_model, _WIDEST))
        super().__init__(Runner(narrow), real.chat)
        self.work, self._noise = Work(), torch.Generator().manual_seed(0)

    def run(self, job: Any) -> Any:
        stand_ins: dict[object, Callable[..., Tensors]] = {
            scoring.read: self._scored,
            scoring.divergence: self._diverged,
            decode: self._decoded,
        }
        stand_in = stand_ins.get(getattr(job, "func", None))
        return stand_in(*job.args) if stand_in else super().run(job)

    def replies(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        decoding: Decoding,
        seed: int,
        tools: Tools,
    ) -> list[Reply]:
        """Each is marked as declined, so that no judge is asked about it."""
        count, most = len(conversations), decoding.max_new_tokens
        super().replies(conversations, edit, decoding, seed, tools)
        length = max(1, most * len(_WORDS) // len(self.chat.encode(" ".join(_WORDS))))
        texts = (" ".join(random.Random(row).choices(_WORDS, k=length)) for row in range(count))
        return [Reply(text, Declined(text), finished=True) for text in texts]

    def _scored(
        self,
        answers: Sequence[Tokens],
        shape: tuple[int, Sequence[int]],
        _: Placement,
        prompts: Sequence[scoring.Asked],
    ) -> Tensors:
        self.work.read += tree_size(each.keys for asked in prompts for each in asked.values())
        size = len(prompts), shape[0], len(shape[1]), self.outline.d_model
        return {
            "residuals": torch.randn(size, generator=self._noise),
            "logprobs": torch.full((len(prompts), len(answers)), math.log(0.5)),
        }

    def _diverged(self, _: Placement, prompts: Sequence[tuple[Key, ...]]) -> Tensors:
        self.work.read += tree_size(prompts)
        return {"kl": torch.zeros(len(prompts))}

    def _decoded(self, decoding: Decoding, _: Placement, seeded: Sequence[Seeded]) -> Tensors:
        prompts = [keys[:-1] for keys, _seed in seeded]
        self.work.read += tree_size(prompts)
        self.work.writing.append(Writing(prompts, decoding.max_new_tokens))
        return {"tokens": torch.full((len(prompts), 1), PADDING)}
