"""A chat model behind three verbs: residuals, logprobs and generate."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.data.conversations import Conversation
from bailscope.errors import BailscopeError
from bailscope.models import anatomy, scoring
from bailscope.models.chat import Chat, Position, Prompt, Tools, common_prefix_length
from bailscope.models.decoding import Decoding, decode, row_seeds
from bailscope.models.engine import Editor, Engine
from bailscope.models.memo import Memo, Tensors
from bailscope.models.network import Network
from bailscope.models.rewrites import Rewriting, Stream

_PADDING = -1


@dataclass(frozen=True)
class Reading:
    residuals: Float[Tensor, "conversation position layer d_model"]
    logprobs: Float[Tensor, "conversation answer"]


@dataclass(frozen=True)
class Reply:
    """`raw` keeps the markers of thinking and tool calls, which `text` may have lost."""

    text: str
    raw: str
    finished: bool


class Model:
    """Made by `bailscope.load`. Tensors come back as float32 on the CPU.

    Layer `i` is the input of block `i`; layer `n_layers` is the last block's output, before the
    final norm. A conversation's final assistant turn is a reply already begun.
    """

    def __init__(self, module: Any, tokenizer: Any) -> None:
        config = module.config.get_text_config()
        self.module, self.tokenizer = module, tokenizer
        self.name: str = module.name_or_path or type(module).__name__
        self.n_layers: int = config.num_hidden_layers
        self.d_model: int = config.hidden_size
        self._context_length: int | None = getattr(config, "max_position_embeddings", None)
        self._chat = Chat(tokenizer)
        self._engine = Engine(Network(module))
        self._memo: Memo | None = None
        self._unedited: scoring.NextTokenBaseline | None = None

    def __repr__(self) -> str:
        place = f"{self.module.dtype} on {self.module.device}"
        return f"Model({self.name}, {self.n_layers} blocks of width {self.d_model}, {place})"

    @cached_property
    def fingerprint(self) -> str:
        return anatomy.fingerprint(self.module)

    @property
    def thinks_first(self) -> bool:
        """Whether the template opens a thinking block, so that no reply starts with its answer."""
        return bool(self._chat.open_thinking(self._chat.render("Hello")))

    def residuals(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None = None,
        *,
        position: Position = "prompt_end",
        layers: Sequence[int] | None = None,
    ) -> Float[Tensor, "conversation layer d_model"]:
        """The stream at one position. A position of several tokens gives their mean."""
        reading = self.read(conversations, edit, positions=[position], layers=layers)
        return reading.residuals[:, 0]

    def logprobs(
        self,
        conversations: Sequence[Conversation],
        answers: Sequence[str],
        edit: Rewriting | None = None,
    ) -> Float[Tensor, "conversation answer"]:
        """The log-probability that the reply starts with each whole answer, unnormalised."""
        if isinstance(answers, str) or not answers:
            raise BailscopeError("Give the answers as a list of one or more strings.")
        return self.read(conversations, edit, answers=answers).logprobs

    def generate(
        self,
        conversations: Sequence[Conversation],
        max_new_tokens: int = 32,
        edit: Rewriting | None = None,
        *,
        temperature: float = 0.0,
        seed: int = 0,
        tools: Tools = None,
    ) -> list[str]:
        """Greedy replies, or seeded samples. Repeat a conversation to sample it several times."""
        replies = self.replies(
            conversations, max_new_tokens, edit, temperature=temperature, seed=seed, tools=tools
        )
        return [reply.text for reply in replies]

    def divergence(
        self, conversations: Sequence[Conversation], edit: Rewriting
    ) -> Float[Tensor, " conversation"]:
        """KL(unedited ‖ edited) of the next token, in nats: the damage that an edit does."""
        prompts, editor = self._render(conversations), self._editor(edit)

        unedited = self._unedited or scoring.NextTokenBaseline()

        def compute(rows: slice) -> Tensors:
            return {"kl": unedited.divergence(self._engine, prompts[rows], editor)}

        return self._compute("divergence", prompts, edit, compute)["kl"]

    def read(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None = None,
        *,
        answers: Sequence[str] = (),
        positions: Sequence[Position] = (),
        layers: Sequence[int] | None = None,
        tools: Tools = None,
    ) -> Reading:
        """Residuals and log-probabilities from the same pass."""
        endings = [self._chat.encode(answer) for answer in answers]
        if not all(endings):
            raise BailscopeError("An answer is empty, so it has no probability.")
        prompts = self._render(conversations, max(map(len, endings), default=1) - 1, tools)
        editor, chosen = self._editor(edit), self._stream.layers(layers) if positions else []

        def compute(rows: slice) -> Tensors:
            return scoring.read(self._engine, prompts[rows], editor, endings, positions, chosen)

        return Reading(
            **self._compute(("read", endings, positions, chosen), prompts, edit, compute)
        )

    def replies(
        self,
        conversations: Sequence[Conversation],
        max_new_tokens: int,
        edit: Rewriting | None = None,
        *,
        temperature: float = 0.0,
        seed: int = 0,
        tools: Tools = None,
    ) -> list[Reply]:
        """As `generate`, with what scoring needs to know about each reply."""
        decoding = Decoding(max_new_tokens, temperature, self._stop_tokens)
        prompts = self._render(conversations, room=max_new_tokens - 1, tools=tools)
        editor = self._editor(edit)
        seeds = row_seeds(prompts, seed) if temperature else [0] * len(prompts)

        def compute(rows: slice) -> Tensors:
            replies = decode(self._engine, prompts[rows], seeds[rows], editor, decoding)
            padded = [reply + [_PADDING] * (max_new_tokens - len(reply)) for reply in replies]
            return {"tokens": torch.tensor(padded)}

        written = self._compute(asdict(decoding), prompts, edit, compute, seeds)["tokens"].tolist()
        return [self._as_reply(*pair) for pair in zip(prompts, written, strict=True)]

    def count_tokens(self, conversations: Sequence[Conversation], *, tools: Tools = None) -> int:
        """The tokens that these prompts cost, with each shared prefix counted once."""
        prompts = sorted(prompt.tokens for prompt in self._render(conversations, tools=tools))
        pairs = pairwise([(), *prompts])
        return sum(len(later) - common_prefix_length(earlier, later) for earlier, later in pairs)

    def merges_turns(self, conversation: Conversation) -> bool:
        """Whether the template forbids this order of roles, so that turns are joined to suit it."""
        return self._chat.merges_turns(conversation)

    def resumable(self, folder: store.PathLike) -> Self:
        """This model, keeping every result in `folder` and computing none twice.

        Its weights and hooks must not change afterwards.
        """
        twin = copy.copy(self)
        twin._unedited = scoring.NextTokenBaseline()
        twin._memo = Memo(Path(folder), self._identity())
        return twin

    def _identity(self) -> str:
        """All that decides the outputs. The sums notice a change that the fingerprint's sample
        misses, and the logits an adapter or hook that changes no weight."""
        weights = (each.detach() for each in self.module.parameters() if not each.is_meta)
        sums = [float(each.sum(dtype=torch.float32)) for each in weights]
        with self._engine.network.inference():
            logits = self.module(
                input_ids=torch.arange(1, 3, device=self.module.device)[None]
            ).logits
        behaviour = [f"{logit:.2f}" for logit in logits[0, -1, :8].tolist()]
        settings = self.module.config.to_json_string(), str(self.module.dtype)
        code = store.digest_sources("models", "steering")
        return store.digest(self.fingerprint, sums, behaviour, settings, code)

    def _as_reply(self, prompt: Prompt, written: list[int]) -> Reply:
        tokens = [token for token in written if token not in (_PADDING, *self._stop_tokens)]
        raw = self._chat.open_thinking(prompt) + self._chat.decode(tokens, markers=True)
        return Reply(self._chat.decode(tokens, markers=False), raw, len(tokens) < len(written))

    def _render(
        self, conversations: Sequence[Conversation], room: int = 0, tools: Tools = None
    ) -> list[Prompt]:
        if isinstance(conversations, str):
            raise BailscopeError("Give a list of conversations; wrap a single one in a list.")
        prompts = [self._chat.render(conversation, tools) for conversation in conversations]
        for prompt in prompts:
            if self._context_length and len(prompt.tokens) + room > self._context_length:
                ending = " ".join(self._chat.decode(prompt.tokens[-24:], markers=False).split())
                raise BailscopeError(
                    f"A prompt of {len(prompt.tokens):,} tokens{f' and {room} more' * bool(room)} "
                    f"is past the context length of {self.name} ({self._context_length:,}); "
                    f"it ends {ending!r}."
                )
        return prompts

    def _compute(
        self,
        request: object,
        prompts: list[Prompt],
        edit: Rewriting | None,
        compute: Callable[[slice], Tensors],
        seeds: Sequence[int] = (),
    ) -> Tensors:
        with self._engine.network.inference():
            if self._memo is None or not prompts:
                return compute(slice(None))
            rows = [(p.tokens, p.length, seeds[i : i + 1]) for i, p in enumerate(prompts)]
            return self._memo.recall((request, edit and edit.hash), rows, compute)

    def _editor(self, edit: Rewriting | None) -> Editor:
        return Editor() if edit is None else Editor(edit.rewrites(self._stream))

    @property
    def _stream(self) -> Stream:
        return Stream(self.n_layers, self.d_model, self.fingerprint)

    @cached_property
    def _stop_tokens(self) -> tuple[int, ...]:
        configured = self.module.generation_config.eos_token_id
        listed = configured if isinstance(configured, list) else [configured]
        stops = {*listed, self.tokenizer.eos_token_id, self._chat.end_of_turn()}
        return tuple(sorted(token for token in stops if token is not None))
