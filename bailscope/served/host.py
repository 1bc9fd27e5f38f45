"""A model behind an OpenAI-compatible endpoint. It can be asked, and not read or edited."""

import copy
import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from jaxtyping import Float
from torch import Tensor

from bailscope import store
from bailscope.chat.prompt import Tools
from bailscope.data.conversations import Conversation, Message, as_messages
from bailscope.data.thinking import has_thinking
from bailscope.engine.drawing import Decoding
from bailscope.engine.rewrites import Rewriting
from bailscope.errors import BailscopeError
from bailscope.models.host import Host, Reply, require_list
from bailscope.served.endpoint import Endpoint, Json, Rejected

_WITH_LOGPROBS = {"max_tokens": 1, "temperature": 1, "logprobs": True, "top_logprobs": 20}
_SHORT_WORD = re.compile(r"[A-Za-z]{1,5}|\d")
_NEGLIGIBLE = 0.01


class Served(Host):
    def __init__(self, name: str, url: str, concurrency: int) -> None:
        self.name, self.endpoint = name, url
        self._server = Endpoint(url, name, concurrency)
        self._cache: Path | None = None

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
        found = self._complete([{"messages": each, **_WITH_LOGPROBS} for each in asked])
        rows = [[_logprob(_likeliest(each["choice"]), one) for one in answers] for each in found]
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
                **({"tools": tools} if tools else {}),
            }
            if temperature:
                repeats[name := store.digest(messages)] += 1
                request["seed"] = int(store.digest(seed, name, repeats[name]), 16) % 2**31
            requests.append(request)
        return [_as_reply(each["choice"]) for each in self._complete(requests)]

    def resumable(self, folder: Path) -> Self:
        twin = copy.copy(self)
        twin._cache = folder
        return twin

    def can_score(self, answers: Sequence[str]) -> bool:
        """A server lists only alternatives to the tokens that it wrote, so no longer answer's."""
        return all(map(_SHORT_WORD.fullmatch, answers)) and self._gives_logprobs

    def require_seen(self, tools: Tools) -> None:
        if tools:
            bare = {"messages": as_messages("Hello"), "max_tokens": 1, "temperature": 0}
            without, offered = self._complete([bare, {**bare, "tools": tools}])
            if without["prompt_tokens"] == offered["prompt_tokens"]:
                raise BailscopeError(
                    f"Offering {self.name} a tool does not lengthen its prompt, so the server or "
                    "its chat template ignores tools, or does not count tokens."
                )

    @cached_property
    def _gives_logprobs(self) -> bool:
        try:
            (found,) = self._complete([{"messages": as_messages("Hello"), **_WITH_LOGPROBS}])
        except Rejected:
            return False
        thinks = has_thinking(_as_reply(found["choice"]).raw)
        return len(_likeliest(found["choice"])) > 1 and not thinks

    def _complete(self, requests: Sequence[Json]) -> list[Json]:
        return self._server.complete(requests, self._cache)

    def _messages(
        self, conversations: Sequence[Conversation], edit: Rewriting | None
    ) -> list[list[Message]]:
        if edit is not None:
            raise self.lacks_weights()
        require_list(conversations)
        asked = list(map(as_messages, conversations))
        if any(messages[-1]["role"] == "assistant" for messages in asked):
            raise BailscopeError("A served model cannot go on with a reply that is already begun.")
        return asked


def _as_reply(choice: Json) -> Reply:
    """Thinking and tool calls are written back as a template would have them."""
    message, finished = choice["message"], choice["finish_reason"] != "length"
    text = message.get("content") or message.get("refusal") or ""
    if not isinstance(text, str):
        raise BailscopeError(f"The server's reply is not text: {text!r:.80}")
    calls = (json.dumps(call.get("function")) for call in message.get("tool_calls") or ())
    raw = text + "".join(f"<tool_call>{call}</tool_call>" for call in calls)
    if thought := message.get("reasoning_content") or message.get("reasoning"):
        raw = f"<think>{thought}" + f"</think>{raw}" * (finished or bool(raw))
    return Reply(text, raw, finished)


def _likeliest(choice: Json) -> list[tuple[str, float]]:
    first = ((choice.get("logprobs") or {}).get("content") or [{}])[0]
    return [(each["token"], each["logprob"]) for each in first.get("top_logprobs") or ()]


def _logprob(likeliest: list[tuple[str, float]], answer: str) -> float:
    if not likeliest:
        raise BailscopeError("The server left the log-probabilities out of one of its answers.")
    # Some tokenizers put a space before the first word of a reply.
    if own := [math.exp(logprob) for token, logprob in likeliest if token.lstrip(" ") == answer]:
        return math.log(max(sum(own), math.ulp(0)))
    starts = (logprob for token, logprob in likeliest if token and answer.startswith(token))
    if sum(map(math.exp, starts)) > _NEGLIGIBLE:
        raise BailscopeError(
            f"The answer {answer!r} seems to be several tokens long, so the server cannot score "
            "it. Sample instead, with --rollouts."
        )
    return min(logprob for _, logprob in likeliest)
