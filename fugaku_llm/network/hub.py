"""Gives our back-off to every request to the Hub, those of `datasets` and lm-eval included."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

from fugaku_llm.errors import UserError
from fugaku_llm.network.back_off import TryAgain, is_busy, persist, retry_after


@cache
def hub() -> Any:
    """The Hub's API. Call this before a library reaches the Hub by itself."""
    import httpx2
    import huggingface_hub
    from huggingface_hub.utils._http import default_client_factory, parse_ratelimit_headers

    reached = False

    def attempt(send: Any, request: Any, options: dict[str, Any]) -> Any:
        nonlocal reached
        try:
            reply = send(request, **options)
        except httpx2.TransportError as error:
            # With no network at all, waiting would only delay the message.
            if isinstance(error, httpx2.ConnectError) and not reached:
                raise
            raise TryAgain(f"the connection failed ({type(error).__name__})") from None
        reached = True
        if not is_busy(reply.status_code):
            return reply
        reply.close()
        quota = parse_ratelimit_headers(reply.headers)
        renewal = quota.reset_in_seconds if quota and not quota.remaining else 0
        raise TryAgain(f"it answered {reply.status_code}", renewal or retry_after(reply.headers))

    def send_persistently(send: Any, request: Any, **options: Any) -> Any:
        try:
            return persist("The Hub", partial(attempt, send, request, options))
        except TryAgain as problem:
            raise UserError(
                f"The Hub cannot serve us now: {problem}. Run again later; what has arrived is "
                "kept. After `hf auth login` it allows more requests."
            ) from None

    def new_client() -> Any:
        client: Any = default_client_factory()
        client.send = partial(send_persistently, client.send)
        return client

    huggingface_hub.set_client_factory(new_client)
    return huggingface_hub.HfApi()


@contextmanager
def downloading(key: str, name: str) -> Iterator[None]:
    """A wrong name or a lost network raises one of many kinds of error."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise UserError(
            f"{key}: {name} is not on this machine, and we cannot download it ({reason}). Check "
            "the name and the network, and log in with `hf auth login` if it is gated."
        ) from None
