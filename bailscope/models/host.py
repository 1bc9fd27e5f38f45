"""What a model can do whether its weights are at hand or behind a server."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self

from jaxtyping import Float
from torch import Tensor

from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import Conversation
from bailscope.models.chat.prompt import Tools
from bailscope.models.chat.reply import Reply
from bailscope.models.engine.drawing import Decoding
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.engine.runner import Done, Given


class Unanswered(NamedTuple):
    """Why a server gave no answer to one prompt. The `label` is `filtered` or `rejected`.
    `said` are the server's own words."""

    label: str
    reason: str
    said: str = ""


class Host(ABC):
    """`at_once` is how many things `map` needs to keep the host busy."""

    name: str
    endpoint: str | None = None
    at_once = 1

    @abstractmethod
    def logprobs(
        self, conversations: Sequence[Conversation], answers: Sequence[str], edit: Rewriting | None
    ) -> Float[Tensor, "conversation answer"]: ...

    @abstractmethod
    def replies(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        decoding: Decoding,
        seed: int,
        tools: Tools,
    ) -> list[Reply]: ...

    @abstractmethod
    def resumable(self, folder: Path) -> Self: ...

    @abstractmethod
    def require_seen(self, tools: Tools) -> None:
        """Many templates ignore tools."""

    @property
    def thinks_first(self) -> bool:
        return False

    def merges_turns(self, conversation: Conversation) -> bool:
        return False

    def unanswered(self, conversation: Conversation) -> Unanswered | None:
        """Of one that has been asked. Its reply is then empty, and its probabilities are NaN."""
        return None

    def unlisted(self, conversation: Conversation) -> Collection[str]:
        """Of one that has been scored, the answers whose log-probability is only an upper bound."""
        return ()

    def takes(self, conversation: Conversation) -> bool:
        """Whether the template accepts it, as far as can be known without asking."""
        return True

    def can_score(self, answers: Sequence[str]) -> bool:
        return True

    def spelled(self, answer: str) -> tuple[object, ...]:
        """Its tokens. An answer that a server can score is a single one."""
        return (answer,)

    def for_sweep(self, edits: Sequence[Rewriting | None] = ()) -> Self:
        """This host for one sweep over edits, which then share their unedited work."""
        return self

    def map(self, function: Callable[[Given], Done], things: Iterable[Given]) -> Iterator[Done]:
        """`map`, with the model's work for several things at once where there are workers."""
        return map(function, things)

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[Any]:
        return nullcontext()

    def close(self) -> None:  # noqa: B027 - only workers need ending.
        pass

    def lacks_weights(self) -> BailscopeError:
        return BailscopeError(
            f"{self.name} is served, so it has no activations to read or edit; load its weights "
            "instead, without an endpoint."
        )
