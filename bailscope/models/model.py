"""A chat model behind three verbs: residuals, logprobs and generate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.arrays import listed
from bailscope.base.errors import BailscopeError, UnfitPrompt
from bailscope.data.conversations import Conversation
from bailscope.models.chat.prompt import Position, Tools, tree_size
from bailscope.models.chat.reply import Reply
from bailscope.models.engine.drawing import Decoding
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.host import Host
from bailscope.models.local import Local, Reading

_ANSWERS_WANTED = "Give the answers as a list of one or more strings."


class Model:
    """Made by `bailscope.load`. Tensors come back as float32 on the CPU.

    Layer `i` is the input of block `i`; layer `n_layers` is the last block's output, before the
    final norm. A conversation's final assistant turn is a reply already begun.
    """

    def __init__(self, host: Host) -> None:
        self.host, self.name = host, host.name

    def __repr__(self) -> str:
        return f"Model({self.name}, {self.host})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Ends the model's workers, if it has any."""
        self.host.close()

    @property
    def local(self) -> Local:
        """The host, for whatever needs weights."""
        if not isinstance(self.host, Local):
            raise self.host.lacks_weights()
        return self.host

    @property
    def endpoint(self) -> str | None:
        return self.host.endpoint

    @property
    def tokenizer(self) -> Any:
        return self.local.chat.tokenizer

    @property
    def n_layers(self) -> int:
        return self.local.outline.n_layers

    @property
    def d_model(self) -> int:
        return self.local.outline.d_model

    @property
    def module(self) -> Any:
        """The transformers model. Whoever has it may change it, so from then on no work is kept
        from one call for the next."""
        self.local.engine.prefixes = None
        return self.local.engine.network.module

    @property
    def fingerprint(self) -> str:
        return self.local.runner.fingerprint

    @property
    def thinks_first(self) -> bool:
        """Whether the template has the model think, so that no reply starts with its answer."""
        return self.host.thinks_first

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
        if not (answers := _answers(answers)):
            raise BailscopeError(_ANSWERS_WANTED)
        return self.host.logprobs(_asked(conversations), answers, edit)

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
        conversations = _asked(conversations)
        replies = self.replies(
            conversations, max_new_tokens, edit, temperature=temperature, seed=seed, tools=tools
        )
        failures = list(map(self.host.unanswered, conversations))
        for number, why in enumerate(failures):
            if why:
                error = UnfitPrompt(
                    f"{self.name} gave no reply to conversation {number}: {why.reason}. This "
                    "error's `replies` has the others.",
                    why.reason,
                )
                error.replies = [
                    None if f else e.text for f, e in zip(failures, replies, strict=True)
                ]
                raise error
        return [reply.text for reply in replies]

    def divergence(
        self, conversations: Sequence[Conversation], edit: Rewriting
    ) -> Float[Tensor, " conversation"]:
        """KL(unedited ‖ edited) of the next token, in nats: the damage that an edit does."""
        return self.local.divergence(_asked(conversations), edit)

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
        asked, places = _asked(conversations), listed(positions, "positions")
        return self.local.read(asked, edit, _answers(answers), places, layers, tools)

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
        decoding = Decoding(max_new_tokens, temperature)
        return self.host.replies(_asked(conversations), edit, decoding, seed, tools)

    def count_tokens(self, conversations: Sequence[Conversation], *, tools: Tools = None) -> int:
        """The tokens that these prompts cost, with each shared prefix counted once."""
        return tree_size(e.tokens for e in self.local.render(_asked(conversations), tools=tools))

    def merges_turns(self, conversation: Conversation) -> bool:
        """Whether the template forbids this order of roles, so that turns are joined to suit it."""
        return self.host.merges_turns(conversation)

    def resumable(self, folder: store.PathLike) -> Self:
        """This model, keeping every result in `folder` and computing none twice.

        Call it again after you add a hook or write to a weight's `data`, which it cannot notice.
        Results under a hook of your own are not used again by a later call of this, as what the
        hook does cannot be known.
        """
        return type(self)(self.host.resumable(Path(folder)))


def _asked(conversations: Sequence[Conversation]) -> list[Conversation]:
    return listed(conversations, "conversations")


def _answers(given: Sequence[str]) -> list[str]:
    answers = listed(given, "one or more answers")
    if not all(isinstance(each, str) for each in answers):
        raise BailscopeError(_ANSWERS_WANTED)
    return answers
