"""Non-blocking messages between global ranks, over Gloo or MPI."""

import os
import threading
import time
from datetime import timedelta
from typing import Any, Protocol

import torch
import torch.distributed as dist

from fugaku_llm.collectives.mpi import load_mpi

Request = tuple[Any, int]
"""The library's handle, and the peer."""


class PeerError(RuntimeError):
    """Another rank has died, or has stopped answering."""

    def __init__(self, rank: int, peer: int, what: str) -> None:
        super().__init__(
            f"Rank {peer} {what}, as seen from rank {rank}. "
            "It has died, or is waiting for a rank that has: read its log."
        )


class Transport(Protocol):
    """Messages of one tag between two ranks arrive in the order they were posted."""

    rank: int
    size: int
    tags: int

    def view(self, flat: torch.Tensor) -> Any:
        """The tensor's memory in the form that `send` and `receive` take slices of."""

    def send(self, view: Any, peer: int, tag: int) -> Request: ...

    def receive(self, view: Any, peer: int, tag: int) -> Request: ...

    def wait(self, requests: list[Request]) -> None: ...

    def close(self) -> None: ...


class GlooTransport:
    tags = 2**31 - 1

    def __init__(self, store: dist.Store, rank: int, size: int, timeout_seconds: float) -> None:
        self.rank, self.size = rank, size
        self._timeout = timedelta(seconds=timeout_seconds)
        self._gloo: Any = dist.ProcessGroupGloo(store, rank, size, self._timeout)

    def view(self, flat: torch.Tensor) -> torch.Tensor:
        return flat

    def send(self, view: torch.Tensor, peer: int, tag: int) -> Request:
        try:
            return self._gloo.send([view], peer, tag), peer
        except RuntimeError as error:
            raise self._lost(peer, error) from error

    def receive(self, view: torch.Tensor, peer: int, tag: int) -> Request:
        try:
            return self._gloo.recv([view], peer, tag), peer
        except RuntimeError as error:
            raise self._lost(peer, error) from error

    def wait(self, requests: list[Request]) -> None:
        for work, peer in requests:
            try:
                work.wait(self._timeout)
            except RuntimeError as error:
                raise self._lost(peer, error) from error

    def close(self) -> None:
        self._gloo = None

    def _lost(self, peer: int, error: RuntimeError) -> PeerError:
        if "Timed out" in str(error):
            seconds = self._timeout.total_seconds()
            return PeerError(self.rank, peer, f"did not answer within {seconds:g} s")
        return PeerError(self.rank, peer, "closed its connection")


class MpiTransport:
    # Polling spins, then offers its core to other ranks, then sleeps while a peer computes.
    _SPIN_SECONDS, _YIELD_SECONDS = 200e-6, 0.02

    def __init__(self, timeout_seconds: float) -> None:
        self.mpi = load_mpi()
        self.world = self.mpi.COMM_WORLD.Dup()
        self.rank, self.size = self.world.rank, self.world.size
        self.tags = self.mpi.COMM_WORLD.Get_attr(self.mpi.TAG_UB)
        self.lock = threading.Lock()
        """Held for every call, as MPI_THREAD_SERIALIZED asks."""
        self._timeout = timeout_seconds
        self._failed = False

    def view(self, flat: torch.Tensor) -> Any:
        # NumPy has no bfloat16, and its slices cost a tenth of torch's.
        return (flat.view(torch.int16) if flat.element_size() == 2 else flat).numpy()

    def send(self, view: Any, peer: int, tag: int) -> Request:
        with self.lock:
            return self.world.Isend(view, peer, tag), peer

    def receive(self, view: Any, peer: int, tag: int) -> Request:
        with self.lock:
            return self.world.Irecv(view, peer, tag), peer

    def wait(self, requests: list[Request]) -> None:
        """Polls, because MPI_Wait has no timeout."""
        started = time.monotonic()
        for request, peer in requests:
            while not self._test(request, peer):
                waited = time.monotonic() - started
                if waited < self._SPIN_SECONDS:
                    continue
                if waited < self._YIELD_SECONDS:
                    os.sched_yield()
                elif waited < self._timeout:
                    time.sleep(min(waited / 200, 1e-3))
                else:
                    raise self._lost(peer, f"did not answer within {self._timeout:g} s")

    def close(self) -> None:
        if not self._failed:
            with self.lock:
                self.world.Free()

    def _test(self, request: Any, peer: int) -> bool:
        try:
            with self.lock:
                return request.Test()
        except self.mpi.Exception as error:
            raise self._lost(peer, f"failed ({error.Get_error_string()})") from error

    def _lost(self, peer: int, what: str) -> PeerError:
        from mpi4py.run import set_abort_status

        # MPI_Finalize would wait for the lost rank until the job's time limit.
        set_abort_status(1)
        self._failed = True
        return PeerError(self.rank, peer, what)
