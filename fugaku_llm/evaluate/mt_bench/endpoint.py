"""An OpenAI-compatible endpoint: paced, retried, and never asked the same thing twice."""

import os
import threading
import time
from contextlib import suppress
from email.utils import parsedate_to_datetime

import requests

from fugaku_llm.config.evaluate import JudgeSettings
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.journal import Journal
from fugaku_llm.evaluate.records import Row
from fugaku_llm.progress import log
from fugaku_llm.store import STORE, digest_of

FIRST_WAIT_SECONDS = 1.0
_LONGEST_WAIT_SECONDS = 60
_LONGEST_RETRY_AFTER = 600
# Said of one request, which may be too long or offend a filter. Others may still pass.
_REFUSALS = (400, 413, 422)
_BUSY = (408, 409, 425, 429)


class Refused(Exception):
    pass


class Stopped(Exception):
    """Another request has failed for good."""


class _TryAgain(Exception):
    pass


def _read_key(variable: str | None) -> str:
    if variable is None:
        return ""
    key = os.environ.get(variable, "").strip()
    if not key or not (key.isascii() and key.isprintable()):
        raise UserError(
            f"evaluate.mt_bench.judge.key_variable: {variable} holds no usable key. "
            f"Set it with `export {variable}=...`, and run again. The answers are kept."
        )
    return key


def _retry_after(reply: requests.Response) -> float:
    given = reply.headers.get("Retry-After", "")
    with suppress(ValueError):
        return float(given)
    with suppress(ValueError):
        return parsedate_to_datetime(given).timestamp() - time.time()
    return 0


class Endpoint:
    """Several threads may ask at once."""

    def __init__(self, judge: JudgeSettings) -> None:
        self._judge, self._key = judge, _read_key(judge.key_variable)
        name = digest_of([judge.url, judge.model])
        self._cache = Journal(STORE / "judge-cache" / f"{name}.jsonl")
        self._lock, self._next_start = threading.Lock(), 0.0
        self._stopped = threading.Event()

    def stop(self) -> None:
        """Start no further request. Those under way still reach the cache."""
        self._stopped.set()

    def ask(self, messages: list[Row]) -> str:
        fields = {"temperature": 0, "max_tokens": 2048, **self._judge.options}
        body = {key: value for key, value in fields.items() if value is not None}
        request = {**body, "model": self._judge.model, "messages": messages}
        if (key := digest_of(request)) not in self._cache.entries:
            self._cache.add({key: self._persist(request)})
        return str(self._cache.entries[key])

    def _persist(self, request: Row) -> str:
        for attempt in range(self._judge.retries + 1):
            self._await_turn()
            try:
                return self._post(request)
            except _TryAgain as error:
                problem = str(error)
            if attempt < self._judge.retries:
                log.info("The judge: %s. Trying again.", problem)
                wait = FIRST_WAIT_SECONDS * 2 ** min(attempt, 16)
                self._stopped.wait(min(wait, _LONGEST_WAIT_SECONDS))
        raise UserError(
            f"The judge at {self._judge.url} gave no verdict in {self._judge.retries + 1} "
            f"attempt(s): {problem}. Check evaluate.mt_bench.judge, and run again. "
            "The verdicts so far are kept."
        )

    def _await_turn(self) -> None:
        rate = self._judge.requests_per_minute
        while not self._stopped.is_set():
            with self._lock:
                if (wait := self._next_start - time.monotonic()) <= 0:
                    self._next_start = time.monotonic() + (60 / rate if rate else 0)
                    return
            self._stopped.wait(wait)
        raise Stopped

    def _pause_everyone(self, seconds: float) -> None:
        with self._lock:
            until = time.monotonic() + min(seconds, _LONGEST_RETRY_AFTER)
            self._next_start = max(self._next_start, until)

    def _sign(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        """As `auth`, this also keeps a password in ~/.netrc from being sent instead."""
        if self._key:
            request.headers["Authorization"] = f"Bearer {self._key}"
        return request

    def _without_key(self, text: str) -> str:
        """Servers repeat a key that they reject. A local one's, such as 'x', is no secret."""
        return text.replace(self._key, "<key>") if len(self._key) > 5 else text

    def _post(self, request: Row) -> str:
        try:
            reply = requests.post(
                f"{self._judge.url}/chat/completions",
                json=request,
                auth=self._sign,
                timeout=self._judge.timeout_seconds,
                allow_redirects=False,
            )
        except requests.RequestException as error:
            raise _TryAgain(f"the request failed ({type(error).__name__})") from None
        status = reply.status_code
        if status == 200:
            try:
                # A judge that declines to answer sends null, which is a verdict without a rating.
                return self._without_key(reply.json()["choices"][0]["message"]["content"] or "")
            except (ValueError, LookupError, TypeError, AttributeError):
                raise _TryAgain("its reply is no chat completion") from None
        if status in (401, 403):
            # The body may show part of the key.
            source = self._judge.key_variable or "a variable, named in `key_variable`"
            raise UserError(
                f"The judge at {self._judge.url} answered {status}. "
                f"It needs a valid key in {source}."
            )
        body = self._without_key(reply.content.decode(errors="replace"))
        said = f"it answered {status} ({' '.join(body.split())[:300]})"
        if status in _BUSY or status >= 500:
            self._pause_everyone(_retry_after(reply))
            raise _TryAgain(said)
        if status in _REFUSALS:
            raise Refused(said)
        raise UserError(
            f"The judge at {self._judge.url}: {said}. Check `url`, which mostly ends in /v1, "
            "and `model` in evaluate.mt_bench.judge."
        )
