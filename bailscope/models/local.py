"""A model whose weights are at hand: conversations become jobs for its runner."""

import copy
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError, UnfitPrompt
from bailscope.data.conversations import Conversation
from bailscope.models.chat.prompt import Position, Prompt, Tokens, Tools
from bailscope.models.chat.reply import Reply, ReplyReader
from bailscope.models.chat.template import Chat
from bailscope.models.donors import twinned
from bailscope.models.engine import scoring
from bailscope.models.engine.decoding import PADDING, decode
from bailscope.models.engine.drawing import Decoding, row_seeds
from bailscope.models.engine.placement import Placement
from bailscope.models.engine.rewrites import Reader, Rewriting
from bailscope.models.engine.runner import Runner, identity
from bailscope.models.jobs import ROWS_PER_JOB, Jobs

_LARGER_JOBS = 8


@dataclass(frozen=True)
class Reading:
    residuals: Float[Tensor, "conversation position layer d_model"]
    logprobs: Float[Tensor, "conversation answer"]


class Local(Jobs):
    def __init__(self, runner: Runner, chat: Chat) -> None:
        super().__init__(runner)
        self.chat = chat

    def __str__(self) -> str:
        outline = self.outline
        return f"{outline.n_layers} blocks of width {outline.d_model}, {outline.place}"

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "revision": self.outline.commit,
            "identity": store.digest(self.runner.run(identity), self.chat.tokenizer.get_vocab()),
            "backend": self.outline.backend,
            "chat_template": self.chat.own_template or self.chat.tokenizer.chat_template,
            "thinking": self.chat.thinking,
        }

    def logprobs(
        self, conversations: Sequence[Conversation], answers: Sequence[str], edit: Rewriting | None
    ) -> Float[Tensor, "conversation answer"]:
        return self.read(conversations, edit, answers, (), None, None).logprobs

    def replies(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        decoding: Decoding,
        seed: int,
        tools: Tools,
    ) -> list[Reply]:
        decoding = replace(decoding, stop_tokens=(read := self._reader).stop_tokens)
        prompts = self.render(conversations, room=decoding.max_new_tokens - 1, tools=tools)
        prompts, placement = self._under(edit, prompts)
        seeds = row_seeds(prompts, seed) if decoding.temperature else [0] * len(prompts)
        task = partial(decode, decoding, placement)
        keys = partial(placement.keys, continuation=(PADDING,))
        size = self.outline.pace.replies_per_job
        found = self._compute(asdict(decoding), prompts, edit, task, keys, seeds, size, True)
        written = ([token for token in row if token != PADDING] for row in found["tokens"].tolist())
        return [read(*pair, tools) for pair in zip(prompts, written, strict=True)]

    def divergence(
        self, conversations: Sequence[Conversation], edit: Rewriting
    ) -> Float[Tensor, " conversation"]:
        prompts, placement = self._under(edit, self.render(conversations))
        task = partial(scoring.divergence, placement)
        return self._compute("divergence", prompts, edit, task, placement.keys)["kl"]

    def read(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        answers: Sequence[str],
        positions: Sequence[Position],
        layers: Sequence[int] | None,
        tools: Tools,
    ) -> Reading:
        every = [answers] * len(conversations)
        return self.read_each(conversations, edit, answers, every, positions, layers, tools)

    def read_each(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        answers: Sequence[str],
        wanted: Sequence[Sequence[str]],
        positions: Sequence[Position] = (),
        layers: Sequence[int] | None = None,
        tools: Tools = None,
    ) -> Reading:
        """Each conversation has its own `wanted` answers, so that different questions can share
        the tokens before them. It may get NaN for the others."""
        endings = [self.chat.encode_reply(answer) for answer in answers]
        if not all(endings):
            raise BailscopeError("An answer is empty, so it has no probability.")
        prompts = self.render(conversations, max(map(len, endings), default=1) - 1, tools)
        spelled = dict(zip(answers, endings, strict=True))
        stems = cache(lambda *own: scoring.stems_of([spelled[each] for each in own]))
        prompts = [replace(p, stems=stems(*own)) for p, own in zip(prompts, wanted, strict=True)]
        chosen = self.stream.layers(layers) if positions else []
        return self._read(prompts, edit, endings, positions, chosen)

    def without_thinking(self) -> Self:
        twin = copy.copy(self)
        twin.chat = Chat(self.chat.tokenizer, self.chat.own_template, thinking=False)
        return twin

    def require_seen(self, tools: Tools) -> None:
        self.render(["Hello"], tools=tools)

    @property
    def thinks_first(self) -> bool:
        return self.chat.thinks_first

    def merges_turns(self, conversation: Conversation) -> bool:
        return self.chat.merges_turns(conversation)

    def takes(self, conversation: Conversation) -> bool:
        try:
            return bool(self.chat.render(conversation))
        except UnfitPrompt:
            return False

    def spelled(self, answer: str) -> Tokens:
        return self.chat.encode_reply(answer)

    def _read(
        self,
        prompts: list[Prompt],
        edit: Rewriting | None,
        endings: Sequence[Tokens],
        positions: Sequence[Position],
        layers: Sequence[int],
    ) -> Reading:
        prompts, placement = self._under(edit, prompts)
        queries = partial(scoring.queries, placement=placement, positions=positions)
        task = partial(scoring.read, endings, (len(positions), layers), placement)
        request, size = ("read", endings, positions, layers), ROWS_PER_JOB
        if not positions:
            # A job runs its twins once for all their arms, so it should hold many.
            size = self.outline.pace.scores_per_job * (_LARGER_JOBS if placement.sources else 1)
        found = self._compute(request, prompts, edit, task, queries, None, size, not positions)
        return Reading(**found)

    def along(
        self,
        prompts: list[Prompt],
        edit: Rewriting | None,
        layer: int,
        vector: Float[Tensor, " d_model"],
    ) -> Float[Tensor, "prompt token"]:
        prompts, placement = self._under(edit, prompts)
        longest, vector = max((len(p.tokens) for p in prompts), default=0), vector.cpu().float()
        shape = self.stream.layers([layer])[0], longest
        request = "along", store.digest_array(vector.numpy()), shape
        task = partial(scoring.along, vector, shape, placement)
        return self._compute(request, prompts, edit, task, placement.keys)["products"]

    def reader(self, prompts: list[Prompt]) -> Reader:
        """Each prompt is read once, so that a gate gives its repeats the very same amount."""
        distinct = {(each.tokens, each.length): each for each in prompts}
        numbers = {key: number for number, key in enumerate(distinct)}
        rows = [numbers[each.tokens, each.length] for each in prompts]
        bare = [replace(each, stems=()) for each in distinct.values()]

        def read(position: Position, layer: int) -> Float[Tensor, "row d_model"]:
            place = [position], self.stream.layers([layer])
            return self._read(bare, None, (), *place).residuals[rows, 0, 0]

        return cache(read)

    def render(
        self, conversations: Sequence[Conversation], room: int = 0, tools: Tools = None
    ) -> list[Prompt]:
        """Under several arms, the very same conversation comes many times."""
        prompts, context = {}, self.outline.context_length
        for number, conversation in {id(each): each for each in conversations}.items():
            prompts[number] = prompt = self.chat.render(conversation, tools)
            if context and len(prompt.tokens) + room > context:
                ending = " ".join(self.chat.decode(prompt.tokens[-24:], markers=False).split())
                raise UnfitPrompt(
                    f"A prompt of {len(prompt.tokens):,} tokens{f' and {room} more' * bool(room)} "
                    f"is past the context length of {self.name} ({context:,}); "
                    f"it ends {ending!r}.",
                    "too long",
                )
        return [prompts[id(each)] for each in conversations]

    def _under(
        self, edit: Rewriting | None, prompts: list[Prompt]
    ) -> tuple[list[Prompt], Placement]:
        return twinned(*self._gated(edit, prompts), lambda p, c: self.render([c], 0, p.tools)[0])

    def _gated(
        self, edit: Rewriting | None, prompts: list[Prompt]
    ) -> tuple[list[Prompt], Placement]:
        """The prompts with their amounts of the edit's gated rewrites, and its placement."""
        placement = self._placement(edit)
        rewrites = placement.rewrites
        if not (gates := {gate for each in rewrites for gate in each.gates}) or not prompts:
            return prompts, placement

        read, amounts = self.reader(prompts), np.ones((len(prompts), len(rewrites)))
        opened = {gate: gate.amounts(read, len(prompts)) for gate in gates}
        for column, rewrite in zip(amounts.T, rewrites, strict=True):
            for gate in rewrite.gates:
                column *= opened[gate]
        rows = zip(prompts, amounts.tolist(), strict=True)
        return [replace(each, amounts=tuple(own)) for each, own in rows], placement

    @property
    def _reader(self) -> ReplyReader:
        return ReplyReader(self.chat, self.outline.stop_tokens)
