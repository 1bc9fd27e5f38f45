"""Requests to an OpenAI-compatible server: bounded, retried, and each made only once."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import openai

from bailscope import store
from bailscope.errors import BailscopeError, UnfitPrompt, first_line

KEY_VARIABLE = "BAILSCOPE_API_KEY"
RETRIES = 6
TIMEOUT_SECONDS = 600.0

Json = dict[str, Any]

# Servers agree on no code for it, and some give only these words.
_TOO_LONG = re.compile(r"context[ _](?:length|size|window)|maximum model length|too long", re.I)
_ENDINGS = ("stop", "length", "tool_calls")


class Rejected(BailscopeError):
    """The server understood the request, and does not take it."""


class Endpoint:
    def __init__(self, url: str, model: str, concurrency: int) -> None:
        self.url, self._model, self._concurrency = url, model, concurrency
        # Not OPENAI_API_KEY, which would go to whatever server was named.
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=url, api_key=self._key or "none", max_retries=RETRIES, timeout=TIMEOUT_SECONDS
        )
        self._has_answered = False

    def complete(self, requests: Sequence[Json], cache: Path | None) -> list[Json]:
        """Each request's `choice` and `prompt_tokens`. The first failure ends them all, and
        what had come back by then stays in the `cache`."""
        names = [store.digest(self.url, self._model, request) for request in requests]
        distinct = dict(zip(names, requests, strict=True))

        def recall(name: str) -> Json:
            if cache:
                with suppress(BailscopeError):  # A missing or damaged file is asked for again.
                    return store.read_json(cache / f"{name}.json")
            answer = self._ask(distinct[name])
            if cache:
                store.write_json(cache / f"{name}.json", answer)
            return answer

        threads = ThreadPoolExecutor(self._concurrency)
        try:
            answers = dict(zip(distinct, threads.map(recall, distinct), strict=True))
        finally:
            threads.shutdown(cancel_futures=True)
        return [answers[name] for name in names]

    def _ask(self, request: Json) -> Json:
        try:
            body = self._post(request)
        except (openai.OpenAIError, ValueError) as error:
            raise self._failure(error) from None  # Its text may hold the key.
        match body:
            case {"choices": [{"message": dict(), "finish_reason": ending} as choice, *_]} if (
                ending in _ENDINGS and not (body.get("error") or choice.get("error"))
            ):
                tokens = (body.get("usage") or {}).get("prompt_tokens")
                return {"choice": choice, "prompt_tokens": tokens}
        raise BailscopeError(f"{self.url} sent no answer of the model's: {self._quoted(body)}")

    def _post(self, request: Json) -> Any:
        def through(client: openai.OpenAI) -> Any:
            raw = client.chat.completions.with_raw_response.create(model=self._model, **request)
            self._has_answered = True
            return raw.http_response.json()

        if not self._has_answered:  # A wrong address should fail at once, and not after retries.
            with suppress(
                openai.APITimeoutError, openai.RateLimitError, openai.InternalServerError
            ):
                return through(self._client.with_options(max_retries=0))
        return through(self._client)

    def _failure(self, error: Exception) -> BailscopeError:
        said = self._quoted(first_line(error))
        if isinstance(error, openai.AuthenticationError | openai.PermissionDeniedError):
            return BailscopeError(
                f"{self.url} denies access; set {KEY_VARIABLE} to its key. {said}"
            )
        if isinstance(error, openai.BadRequestError | openai.UnprocessableEntityError):
            if _TOO_LONG.search(str(error)):
                return UnfitPrompt(f"A prompt is too long for {self._model}: {said}", "too long")
            return Rejected(f"{self.url} rejects a request: {said}")
        return BailscopeError(f"A request to {self.url} failed; the same command resumes. {said}")

    def _quoted(self, said: object) -> str:
        return (str(said).replace(self._key, "…") if self._key else str(said))[:300]
