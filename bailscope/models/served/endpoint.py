"""Requests to an OpenAI-compatible server: bounded, retried, and each made only once."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any

import openai

from bailscope.base import store
from bailscope.base.errors import BailscopeError
from bailscope.data.conversations import as_messages
from bailscope.models.served import answers, dialect
from bailscope.models.served.answers import Json
from bailscope.models.served.kept import Kept

KEY_VARIABLE = "BAILSCOPE_API_KEY"
RETRIES = 6
TIMEOUT_SECONDS = 600.0
FIRST_PAUSE_SECONDS = 0.5

_BAD_REQUEST, _DENIED = (400, 413, 422), (401, 403)
_HEADERS = {
    *("host", "connection", "accept", "accept-encoding", "content-type", "content-length"),
    *("user-agent", "authorization", "x-stainless-raw-response"),
}


class Rejected(BailscopeError):
    """The server understood the request, and does not take it whatever its prompt."""


class _Complaint(Exception):
    def __init__(self, status: object, words: str) -> None:
        self.status, self.words = status, words


class Endpoint:
    def __init__(self, url: str, model: str, concurrency: int) -> None:
        self.on_requests: Callable[[int], object] = lambda count: None
        self.url, self._model, self._concurrency = url, model, concurrency
        # Not OPENAI_API_KEY, which would go to whatever server was named.
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._client = openai.OpenAI(
            base_url=url,
            api_key=self._key or "none",
            default_headers={"Authorization": f"Bearer {self._key or 'none'}"},
            http_client=openai.DefaultHttpxClient(event_hooks={"request": [_with_our_headers]}),
            max_retries=RETRIES,
            timeout=TIMEOUT_SECONDS,
        )
        self._has_answered, self._learned = False, Json()

    def complete(
        self, requests: Sequence[Json], kept: Kept, is_usable: Callable[[Json], object]
    ) -> list[Json]:
        """Each request's answer, with the parameters that were `changed` to get it. The first
        failure ends them all, and what `is_usable` of those that came back is `kept`."""
        names = [store.digest(self.url, self._model, request) for request in requests]
        distinct, ending = dict(zip(names, requests, strict=True)), threading.Event()

        def lasts(answer: Json) -> bool:
            if "unanswered" in answer:  # A rejection may end with the server's next settings.
                return bool(answer["unanswered"][0] == "filtered")
            return bool(is_usable(answer))

        def fetch(name: str) -> None:
            if ending.is_set():
                return
            try:
                found[name] = self._ask(distinct[name])
                if lasts(found[name]):
                    kept.keep(name, found[name])
            except BaseException:
                ending.set()
                raise
            self.on_requests(1)

        found = {name: each for name in distinct if (each := kept.recall(name)) and lasts(each)}
        kept.require_current(found, lambda name: self._ask(distinct[name]))
        wanted = [name for name in distinct if name not in found]
        # Its threads are daemons, so Ctrl-C does not wait for the requests that are under way.
        with ThreadPool(max(1, min(self._concurrency, len(wanted)))) as threads:
            try:
                threads.map(fetch, wanted, 1)
            finally:
                ending.set()
        kept.delivered(distinct)
        return [found[name] for name in names]

    def _ask(self, request: Json, is_probe: bool = False) -> Json:
        tried: list[Json] = []
        while True:
            sent = dialect.applied(request, self._learned)
            try:
                changed = [name for name in request if sent.get(name) != request[name]]
                return self._answer(sent, request["max_tokens"]) | {"changed": changed}
            except _Complaint as raised:
                status, words = raised.status, raised.words
            if status in _BAD_REQUEST and answers.OUT_OF_TOKENS.search(words):
                return {"choice": {"message": {}, "finish_reason": "length"}}
            is_bad = status in _BAD_REQUEST or dialect.ROLES.search(words)
            greeting, said = request | {"messages": as_messages("Hello")}, self._quoted(words)
            if (is_bad or status == 403) and (why := answers.about_the_prompt(words)):
                if why[0] == "filtered":
                    if is_probe:
                        raise self._failure(status, words) from None
                    self._ask(greeting, is_probe=True)  # It may be the account that is flagged.
                return {"unanswered": [*why, said]}
            change = next(
                (e for e in dialect.changes(sent, words, is_probe) if e not in tried), None
            )
            if is_bad and change:
                tried.append(change)
                self._learned |= change
            elif is_bad and not is_probe:  # If a greeting passes, the fault is this prompt's.
                self._ask(greeting, is_probe=True)
                if dialect.applied(request, self._learned) == sent:
                    return {"unanswered": ["rejected", "rejected by the server", said]}
            else:
                raise self._failure(status, words) from None  # Its text may hold the key.

    def _answer(self, sent: Json, most_tokens: int) -> Json:
        for attempt in range(1 + RETRIES):
            if answer := answers.from_body(body := self._post(sent), most_tokens):
                return answer
            error = answers.error_in(body)
            code = error.get("code") if isinstance(error, dict) else None
            if code in (*_BAD_REQUEST, *_DENIED):
                raise _Complaint(code, str(error))
            if not (isinstance(code, int) and code >= 408) or attempt == RETRIES:
                break
            time.sleep(FIRST_PAUSE_SECONDS * 2**attempt)
        raise BailscopeError(f"{self.url} sent no answer of the model's: {self._quoted(body)}")

    def _post(self, sent: Json) -> Any:
        extra = {name: sent[name] for name in dialect.WHOLE_DISTRIBUTION if name in sent}
        usual = {name: value for name, value in sent.items() if name not in extra}

        def through(client: openai.OpenAI) -> Any:
            create = client.chat.completions.with_raw_response.create
            raw = create(model=self._model, extra_body=extra, **usual)
            self._has_answered = True
            return raw.http_response.json()

        try:
            # A wrong address should fail at once, and not after retries.
            if not self._has_answered:
                try:
                    return through(self._client.with_options(max_retries=0))
                except (
                    openai.APITimeoutError,
                    openai.RateLimitError,
                    openai.InternalServerError,
                ) as error:
                    if dialect.ROLES.search(str(error)):
                        raise
            return through(self._client)
        except (openai.OpenAIError, ValueError) as error:
            raise _Complaint(getattr(error, "status_code", None), str(error)) from None

    def _failure(self, status: object, words: str) -> BailscopeError:
        said = self._quoted(" ".join(words.split()))
        if status in _DENIED and "logprobs" not in words:
            return BailscopeError(
                f"{self.url} denies access; set {KEY_VARIABLE} to its key. {said}"
            )
        if status in (*_BAD_REQUEST, *_DENIED):
            return Rejected(f"{self.url} rejects a request: {said}")
        return BailscopeError(f"A request to {self.url} failed; the same command resumes. {said}")

    def _quoted(self, said: object) -> str:
        return (str(said).replace(self._key, "…") if self._key else str(said))[:300]


def _with_our_headers(request: Any) -> None:
    """The client adds what the environment holds for OpenAI, such as an organisation or a
    gateway's key, whichever server it is given."""
    for name in set(request.headers) - _HEADERS:
        del request.headers[name]
