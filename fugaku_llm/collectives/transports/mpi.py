"""The C executor on MPI's non-blocking messages, within MPI_THREAD_SERIALIZED."""

import ctypes
import math
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from fugaku_llm.collectives import native
from fugaku_llm.collectives.mpi import load_mpi
from fugaku_llm.collectives.transports.compiled import CompiledTransport


class _Watchdog:
    """Nothing interrupts a blocking MPI call, so one that overstays ends the process."""

    def __init__(self, rank: int, seconds: float) -> None:
        self.since, self._stopped = math.inf, threading.Event()
        self._thread = threading.Thread(target=self._watch, args=(rank, seconds), daemon=True)
        self._thread.start()

    def _watch(self, rank: int, seconds: float) -> None:
        while not self._stopped.wait(seconds / 4):
            if time.monotonic() - self.since > seconds:
                waited = f"Rank {rank} has waited {seconds:g} s in one of MPI's own collectives."
                print(waited, "Another rank has died or hung.", file=sys.stderr, flush=True)
                os._exit(1)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join()


class MpiTransport(CompiledTransport):
    name = "MPI"

    def __init__(self, timeout_seconds: float) -> None:
        self.mpi = mpi = load_mpi()
        self.world = mpi.COMM_WORLD.Dup()
        super().__init__(self.world.rank, self.world.size, timeout_seconds)
        self._allows_a_thread = mpi.Query_thread() >= mpi.THREAD_SERIALIZED
        self._watchdog: _Watchdog | None = None
        self.tags = mpi.COMM_WORLD.Get_attr(mpi.TAG_UB)
        # The handle of mpi4py's module also finds the symbols of the library that it links to.
        calls = native.addresses(ctypes.CDLL(mpi.__file__), ["MPI_Isend", "MPI_Irecv", "MPI_Test"])
        self._open(native.Mpi(*calls, mpi.BYTE.handle, self.world.handle))
        self._failed = False

    def _open(self, calls: native.Mpi) -> None:
        self._adopt(self.c.fc_open_mpi(calls, self._settings))

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For one of the library's own collectives. The executor's thread keeps out meanwhile."""
        self._watchdog = watchdog = self._watchdog or _Watchdog(self.rank, self.timeout_seconds)
        self.c.fc_lock(self.executor)
        watchdog.since = time.monotonic()
        try:
            yield
        finally:
            watchdog.since = math.inf
            self.c.fc_unlock(self.executor)

    def close(self) -> None:
        if self._watchdog:
            self._watchdog.stop()
        super().close()
        if self.world and not self._failed:
            self.world.Free()

    def failure(self) -> Exception:
        from mpi4py.run import set_abort_status

        # MPI_Finalize would wait for the lost rank until the job's time limit.
        set_abort_status(1)
        self._failed = True
        return super().failure()

    def _explain(self, code: int) -> str:
        return self.mpi.Get_error_string(code)
