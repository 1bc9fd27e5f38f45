"""A model whose weights are at hand: conversations become jobs for its runner, or are recalled."""

import copy
import math
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from functools import cache, cached_property, partial
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.chat.places import Places
from bailscope.chat.prompt import Position, Prompt, Tokens, Tools
from bailscope.chat.template import Chat
from bailscope.data.conversations import Conversation
from bailscope.engine import gradients, scoring
from bailscope.engine.decoding import PADDING, decode
from bailscope.engine.drawing import Decoding, row_seeds
from bailscope.engine.engine import Engine, Tensors
from bailscope.engine.placement import Placement
from bailscope.engine.rewrites import Reader, Rewriting, Stream
from bailscope.engine.runner import Done, Given, InProcess, Runner, identity, rounded
from bailscope.errors import BailscopeError, UnfitPrompt
from bailscope.models.host import Host, Reply, require_list
from bailscope.models.result_cache import ResultCache

# The unit in which work is cached and given to a worker, so also the most that a kill loses.
ROWS_PER_JOB = 128


@dataclass(frozen=True)
class Reading:
    residuals: Float[Tensor, "conversation position layer d_model"]
    logprobs: Float[Tensor, "conversation answer"]


class Local(Host):
    def __init__(self, runner: Runner, chat: Chat) -> None:
        self.runner, self.chat, self.outline = runner, chat, runner.outline
        self.name, self.at_once = runner.outline.name, 2 * runner.workers
        self.cache: ResultCache | None = None
        self._weights: str | None = None
        self._awaited_layer, self._rounds = 0, False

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
        decoding = replace(decoding, stop_tokens=self._stop_tokens)
        prompts = self.render(conversations, room=decoding.max_new_tokens - 1, tools=tools)
        prompts, placement = self._under(edit, prompts)
        seeds = row_seeds(prompts, seed) if decoding.temperature else [0] * len(prompts)
        task = partial(decode, decoding, placement)
        keys = partial(placement.keys, continuation=(PADDING,))
        size = self.outline.pace.replies_per_job
        found = self._compute(asdict(decoding), prompts, edit, task, keys, seeds, size, True)
        written = found["tokens"]
        return [self._as_reply(*pair) for pair in zip(prompts, written.tolist(), strict=True)]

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
        endings = [self.chat.encode_reply(answer) for answer in answers]
        if not all(endings):
            raise BailscopeError("An answer is empty, so it has no probability.")
        prompts = self.render(conversations, max(map(len, endings), default=1) - 1, tools)
        chosen = self.stream.layers(layers) if positions else []
        return self._read(prompts, edit, endings, positions, chosen)

    def resumable(self, folder: Path) -> Self:
        twin = copy.copy(self)
        twin._weights = self._identity
        twin.cache = ResultCache(folder, twin._weights)
        return twin

    def rounding(self) -> Self:
        """With products in bfloat16, whose results are never taken for exact ones."""
        twin = copy.copy(self)
        twin._rounds, twin._weights = True, None
        return twin.resumable(self.cache.folder) if self.cache else twin

    def run(self, job: Callable[[Engine], Done]) -> Done:
        return self.runner.run(partial(rounded, self._rounds, job))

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

    def spelled(self, answer: str) -> object:
        return self.chat.encode_reply(answer)

    def for_sweep(self, edits: Sequence[Rewriting | None] = ()) -> Self:
        twin = copy.copy(self)
        firsts = (Placement(edit.rewrites(self.stream)).first_layer for edit in edits if edit)
        twin._weights = self._weights or uuid.uuid4().hex
        twin._awaited_layer = min(filter(None, firsts), default=0)
        return twin

    def map(self, function: Callable[[Given], Done], things: Iterable[Given]) -> Iterator[Done]:
        return self.runner.map(function, things)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[Any]:
        return self.runner.counting(on_tokens)

    def close(self) -> None:
        self.runner.close()

    def _read(
        self,
        prompts: list[Prompt],
        edit: Rewriting | None,
        endings: Sequence[Tokens],
        positions: Sequence[Position],
        layers: Sequence[int],
    ) -> Reading:
        prompts, placement = self._under(edit, prompts)
        task = partial(scoring.read, endings, (len(positions), layers), placement)
        queries = partial(
            scoring.queries, placement=placement, answers=endings, positions=positions
        )
        request = "read", endings, positions, layers
        found = self._compute(request, prompts, edit, task, queries, keeps_prefixes=not positions)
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

    def place_means(
        self, prompts: list[Prompt], places: Places, layers: Sequence[int]
    ) -> Float[Tensor, "place layer d_model"]:
        """A place that these prompts lack has the mean over all their text."""
        task = partial(scoring.place_totals, places, layers)
        request = "places", asdict(places), layers
        found = self._compute(request, prompts, None, task, attrgetter("tokens"))
        sums, counts = found["sums"].sum(0), found["counts"].sum(0)[:, None, None]
        text = [place for place in range(len(places)) if places.is_text(place)]
        overall = sums[text].sum(0) / counts[text].sum().clamp(min=1)
        return torch.where(counts > 0, sums / counts, overall)

    def attribute(
        self,
        prompts: list[Prompt],
        answers: Sequence[str],
        weights: Sequence[tuple[int, Sequence[float]]],
        candidates: gradients.Candidates,
    ) -> Tensors:
        """`weights` are each prompt's item, and how much each answer counts toward its score."""
        endings = [self.chat.encode_reply(answer) for answer in answers]
        arrays = candidates.means, candidates.bases, candidates.random
        digests = [store.digest_array(each.numpy()) for each in arrays]
        request = "attribute", endings, candidates.layers, asdict(candidates.places), digests
        task = partial(gradients.attribute, candidates, endings)
        return self._compute(request, prompts, None, task, attrgetter("tokens"), weights)

    def ablation_slopes(
        self,
        prompts: list[Prompt],
        answers: Sequence[str],
        weights: Sequence[tuple[int, Sequence[float]]],
        vectors: Float[Tensor, "vector d_model"],
    ) -> Float[Tensor, " vector"]:
        endings = [self.chat.encode_reply(answer) for answer in answers]
        request = "ablation slopes", endings, store.digest_array(vectors.numpy())
        task = partial(gradients.ablation_slopes, vectors, endings)
        found = self._compute(request, prompts, None, task, attrgetter("tokens"), weights)
        return found["change"].sum(0)

    def reader(self, prompts: list[Prompt]) -> Reader:
        """Each prompt is read once, so that a gate gives its repeats the very same amount."""
        distinct = {(each.tokens, each.length): each for each in prompts}
        numbers = {key: number for number, key in enumerate(distinct)}
        rows = [numbers[each.tokens, each.length] for each in prompts]

        def read(position: Position, layer: int) -> Float[Tensor, "row d_model"]:
            place = [position], self.stream.layers([layer])
            return self._read(list(distinct.values()), None, (), *place).residuals[rows, 0, 0]

        return cache(read)

    def _as_reply(self, prompt: Prompt, written: list[int]) -> Reply:
        new = [token for token in written if token != PADDING]
        tokens = [token for token in new if token not in self._stop_tokens]
        quoted = self.chat.quotable(tokens)
        text, raw = (self.chat.decode(quoted, markers=markers) for markers in (False, True))
        finished = len(tokens) < len(new)
        if self._next_turn and self._next_turn in text:  # A base model goes on to play the user.
            text, raw = (each.partition(self._next_turn)[0].rstrip() for each in (text, raw))
            finished = True
        return Reply(text, self.chat.open_thinking(prompt) + raw, finished)

    def render(
        self, conversations: Sequence[Conversation], room: int = 0, tools: Tools = None
    ) -> list[Prompt]:
        require_list(conversations)
        prompts = [self.chat.render(conversation, tools) for conversation in conversations]
        context = self.outline.context_length
        for prompt in prompts:
            if context and len(prompt.tokens) + room > context:
                ending = " ".join(self.chat.decode(prompt.tokens[-24:], markers=False).split())
                raise UnfitPrompt(
                    f"A prompt of {len(prompt.tokens):,} tokens{f' and {room} more' * bool(room)} "
                    f"is past the context length of {self.name} ({context:,}); "
                    f"it ends {ending!r}.",
                    "too long",
                )
        return prompts

    def _compute(
        self,
        request: object,
        prompts: list[Prompt],
        edit: Rewriting | None,
        task: Callable[[list[Any], Engine], Tensors],
        as_row: Callable[[Prompt], object],
        extras: Sequence[object] | None = None,
        size: int = ROWS_PER_JOB,
        keeps_prefixes: bool = False,
    ) -> Tensors:
        """`task` on each prompt `as_row`, paired with any extra, such as a seed. Workers are sent
        only those, so they need no tokenizer."""

        def compute(rows: slice) -> Tensors:
            given = list(map(as_row, prompts[rows]))
            if extras is not None:
                given = list(zip(given, extras[rows], strict=True))
            return self.run(partial(task, given))

        def name_of(rows: slice) -> object:
            asked = [(each.tokens, each.length, each.amounts) for each in prompts[rows]]
            return request, edit and edit.hash, asked, extras and extras[rows]

        def recall(start: int) -> Tensors:
            rows = slice(start, start + size)
            if self.cache is None:
                return compute(rows)
            return self.cache.recall(name_of(rows), partial(compute, rows))

        if not prompts or (self.cache is None and isinstance(self.runner, InProcess)):
            if prompts and keeps_prefixes and self.engine.prefixes and not self._rounds:
                name = store.digest(name_of(slice(None)))
                return self.engine.once(name, partial(compute, slice(None)))
            return compute(slice(None))
        parts = list(self.map(recall, range(0, len(prompts), size)))
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}

    def _under(
        self, edit: Rewriting | None, prompts: list[Prompt]
    ) -> tuple[list[Prompt], Placement]:
        """The prompts with their amounts of the edit's gated rewrites, and its placement."""
        rewrites = [] if edit is None else edit.rewrites(self.stream)
        # Rounding depends on which tokens run together, and a resumed run must round alike.
        keeps_prefixes = isinstance(self.runner, InProcess) and not (self.cache or self._rounds)
        named = (edit.hash if edit else "none") if keeps_prefixes else None
        placement = Placement(rewrites, self._weights, self._awaited_layer, named)
        if not (gates := {gate for each in rewrites for gate in each.gates}) or not prompts:
            return prompts, placement

        read = self.reader(prompts)
        opened = {gate: gate.amounts(read, len(prompts)) for gate in gates}

        def amounts(row: int) -> tuple[float, ...]:
            return tuple(math.prod(opened[gate][row] for gate in each.gates) for each in rewrites)

        return [replace(each, amounts=amounts(row)) for row, each in enumerate(prompts)], placement

    @property
    def stream(self) -> Stream:
        return Stream(self.outline.n_layers, self.outline.d_model, self.runner.fingerprint)

    @property
    def engine(self) -> Engine:
        if not isinstance(self.runner, InProcess):
            raise BailscopeError(f"The weights of {self.name} are on its workers, not here.")
        return self.runner.engine

    @property
    def _identity(self) -> str:
        exact = self.runner.run(identity)
        return store.digest(exact, "rounded") if self._rounds else exact

    @cached_property
    def _stop_tokens(self) -> tuple[int, ...]:
        stops = {
            *self.outline.stop_tokens,
            self.chat.tokenizer.eos_token_id,
            self.chat.end_of_turn(),
        }
        return tuple(sorted(token for token in stops if token is not None))

    @cached_property
    def _next_turn(self) -> str | None:
        return self.chat.next_turn()
