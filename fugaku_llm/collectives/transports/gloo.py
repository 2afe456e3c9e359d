"""Messages over Gloo's TCP connections."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from torch import Tensor

from fugaku_llm.collectives.transports.base import PeerError, Pending, Runner, Transport
from fugaku_llm.collectives.transports.posting import PostingRunner


class _Message:
    def __init__(self, transport: "GlooTransport", work: Any, peer: int) -> None:
        self._transport, self._work, self._peer = transport, work, peer

    def wait(self) -> None:
        try:
            self._work.wait(self._transport.timeout)
        except RuntimeError as error:
            raise self._transport.lost(self._peer, error) from error

    def finished(self) -> bool:
        """Gloo tells only those who wait."""
        return False


class GlooTransport(Transport):
    name = "Gloo"

    def __init__(self, store: dist.Store, rank: int, size: int, timeout_seconds: float) -> None:
        self.rank, self.size = rank, size
        self.timeout = timedelta(seconds=timeout_seconds)
        self._gloo: Any = dist.ProcessGroupGloo(store, rank, size, self.timeout)

    def runner(self, tag: int) -> Runner:
        return PostingRunner(self, tag)

    def send(self, flat: Tensor, peer: int, tag: int) -> Pending:
        return self._post(self._gloo.send, flat, peer, tag)

    def receive(self, flat: Tensor, peer: int, tag: int) -> Pending:
        return self._post(self._gloo.recv, flat, peer, tag)

    def _post(self, post: Callable[..., Any], flat: Tensor, peer: int, tag: int) -> Pending:
        try:
            return _Message(self, post([flat], peer, tag), peer)
        except RuntimeError as error:
            raise self.lost(peer, error) from error

    def close(self) -> None:
        self._gloo = None

    def lost(self, peer: int, error: RuntimeError) -> PeerError:
        if "Timed out" in str(error):
            seconds = self.timeout.total_seconds()
            return PeerError(self.rank, peer, f"did not answer within {seconds:g} s")
        return PeerError(self.rank, peer, "closed its connection")
