"""A model behind an OpenAI-compatible endpoint. It can be asked, and not read or edited."""

import copy
import logging
import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Any, Self

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.base.overriding import overridden
from bailscope.data.conversations import Conversation, Message, as_messages
from bailscope.data.thinking import has_thinking
from bailscope.models.chat.prompt import Tools
from bailscope.models.chat.reply import Reply
from bailscope.models.engine.drawing import Decoding
from bailscope.models.engine.rewrites import Rewriting
from bailscope.models.host import Host, Unanswered
from bailscope.models.served.answers import Json, as_reply, likeliest
from bailscope.models.served.dialect import NO_PENALTY, WHOLE_DISTRIBUTION
from bailscope.models.served.endpoint import Endpoint, Rejected
from bailscope.models.served.kept import Kept

_WITH_LOGPROBS = {"max_tokens": 1, "temperature": 1, "logprobs": True, "top_logprobs": 20}
_SHORT_WORD = re.compile(r"[A-Za-z]{1,5}|\d")
_NEGLIGIBLE = 0.01
# A model that thinks first may give no answer at all within one token.
_PROBE_TOKENS = 1, 2048

_log = logging.getLogger(__name__)


class Served(Host):
    def __init__(self, name: str, url: str, concurrency: int) -> None:
        self.name, self.endpoint = name, url
        self._server = Endpoint(url, name, concurrency)
        self._kept, self._unlisted = Kept(), dict[str, set[str]]()
        self._unanswered, self._merged = dict[str, Unanswered](), set[str]()
        self._warn = cache(_log.warning)

    def __str__(self) -> str:
        return f"served at {self.endpoint}"

    def logprobs(
        self, conversations: Sequence[Conversation], answers: Sequence[str], edit: Rewriting | None
    ) -> Float[Tensor, "conversation answer"]:
        """Of one-token answers. One that is not among the server's likeliest twenty tokens is
        given the last one's, which is the most that it could be."""
        asked = self._messages(conversations, edit)
        if asked and not self.can_score(answers):
            raise BailscopeError(
                f"{self.endpoint} gives no log-probabilities for {list(answers)}; generate instead."
            )
        requests = [{"messages": each, **_WITH_LOGPROBS} for each in asked]
        found = self._complete(requests, partial(_row, answers))
        for messages, each in zip(asked, found, strict=True):
            listed = {token.lstrip(" ") for token, _ in likeliest(each)}
            self._unlisted[store.digest(messages)] = set(answers) - listed if listed else set()
        rows = [_row(answers, each) for each in found]
        return torch.tensor(rows).reshape(len(asked), len(answers))

    def replies(
        self,
        conversations: Sequence[Conversation],
        edit: Rewriting | None,
        decoding: Decoding,
        seed: int,
        tools: Tools,
    ) -> list[Reply]:
        temperature = decoding.temperature
        settings = {"max_tokens": decoding.max_new_tokens, "temperature": temperature, "top_p": 1}
        asked, requests, repeats = self._messages(conversations, edit), [], Counter[str]()
        self.require_seen(tools)
        for messages in asked:
            request: Json = {
                "messages": messages,
                **settings,
                **NO_PENALTY,
                **({"tools": tools} if tools else {}),
            }
            if temperature:
                request |= WHOLE_DISTRIBUTION
                repeats[name := store.digest(messages)] += 1
                request["seed"] = int(store.digest(seed, name, repeats[name]), 16) % 2**31
            requests.append(request)
        return list(map(as_reply, self._complete(requests, as_reply)))

    def resumable(self, folder: Path) -> Self:
        twin = copy.copy(self)
        twin._kept = Kept(folder)
        return twin

    def counting(self, on_tokens: Callable[[int], object]) -> AbstractContextManager[Any]:
        """Requests are counted in place of tokens."""
        return overridden(vars(self._server), on_requests=on_tokens)

    def can_score(self, answers: Sequence[str]) -> bool:
        """A server lists only alternatives to the tokens that it wrote, so no longer answer's."""
        return all(map(_SHORT_WORD.fullmatch, answers)) and self._gives_logprobs

    def require_seen(self, tools: Tools) -> None:
        def counted(found: Json) -> object:
            return found.get("prompt_tokens")

        def prompt_tokens(**offer: Tools) -> object:
            for most in _PROBE_TOKENS:
                hello = {"messages": as_messages("Hello"), "max_tokens": most, "temperature": 0}
                if count := counted(*self._complete([hello | offer], counted)):
                    return count
            return None

        if tools and prompt_tokens() == prompt_tokens(tools=tools):
            raise BailscopeError(
                f"Offering {self.name} a tool does not lengthen its prompt, so the server or "
                "its chat template ignores tools, or does not count tokens."
            )

    @cached_property
    def _gives_logprobs(self) -> bool:
        hello = {"messages": as_messages("Hello"), **_WITH_LOGPROBS}
        try:
            return _has_logprobs(*self._complete([hello], _has_logprobs))
        except Rejected:
            return False

    def unanswered(self, conversation: Conversation) -> Unanswered | None:
        return self._unanswered.get(store.digest(as_messages(conversation)))

    def unlisted(self, conversation: Conversation) -> set[str]:
        return self._unlisted.get(store.digest(as_messages(conversation)), set())

    def merges_turns(self, conversation: Conversation) -> bool:
        return store.digest(as_messages(conversation)) in self._merged

    def _complete(
        self, requests: Sequence[Json], is_usable: Callable[[Json], object]
    ) -> list[Json]:
        found = self._server.complete(requests, self._kept, is_usable)
        for request, answer in zip(requests, found, strict=True):
            self._unanswered.pop(name := store.digest(request["messages"]), None)
            if "unanswered" in answer:
                self._unanswered[name] = Unanswered(*answer["unanswered"])
            changed = answer.get("changed", ())
            if "messages" in changed:
                self._merged.add(name)
            if (
                "temperature" in changed
                and request["temperature"] != 1
                and request["max_tokens"] > 1
            ):
                self._warn(
                    f"{self.name} takes no temperature, so its replies are samples at its own."
                )
        return found

    def _messages(
        self, conversations: Sequence[Conversation], edit: Rewriting | None
    ) -> list[list[Message]]:
        if edit is not None:
            raise self.lacks_weights()
        asked = list(map(as_messages, conversations))
        if any(messages[-1]["role"] == "assistant" for messages in asked):
            raise BailscopeError("A served model cannot go on with a reply that is already begun.")
        return asked


def _has_logprobs(answer: Json) -> bool:
    return len(likeliest(answer)) > 1 and not _thinks(answer)


def _thinks(answer: Json) -> bool:
    """A server may show the tag only among the tokens. An empty reply has not begun to think."""
    reply = as_reply(answer)
    opening = "" if reply.raw == "<think>" and not reply.text else reply.raw
    first, _ = max(likeliest(answer), key=lambda pair: pair[1], default=("", 0))
    return has_thinking(opening) or has_thinking(first)


def _row(answers: Sequence[str], found: Json) -> list[float]:
    if _thinks(found):
        raise BailscopeError(
            "The served model begins by thinking, where exact probabilities would score thought. "
            "Generate answers with room to think."
        )
    return [math.nan if "unanswered" in found else _logprob(likeliest(found), e) for e in answers]


def _logprob(likeliest: list[tuple[str, float]], answer: str) -> float:
    if not likeliest:
        raise BailscopeError("The server left the log-probabilities out of one of its answers.")
    # Some tokenizers put a space before the first word of a reply.
    likeliest = [(token.lstrip(" "), logprob) for token, logprob in likeliest]
    if own := [math.exp(logprob) for token, logprob in likeliest if token == answer]:
        return math.log(max(sum(own), math.ulp(0)))
    starts = (logprob for token, logprob in likeliest if token and answer.startswith(token))
    if sum(map(math.exp, starts)) > _NEGLIGIBLE:
        raise BailscopeError(
            f"The answer {answer!r} seems to be several tokens long, so the server cannot score "
            "it. Sample instead, with --rollouts."
        )
    return min(logprob for _, logprob in likeliest)
