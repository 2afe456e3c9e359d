"""What the transports of the C executor have in common."""

import ctypes
from typing import Any

import torch
from torch import Tensor

from fugaku_llm.collectives import native
from fugaku_llm.collectives.program import RECEIVE, SEND, Program, message_program
from fugaku_llm.collectives.transports.base import (
    Cores,
    PeerError,
    Pending,
    Routine,
    Runner,
    Transport,
)

_LONGEST_MESSAGE_BYTES = 1 << 30
"""MPI counts in ints."""
_COPIED_AS = {1: "uint8", 2: "float16", 4: "int32", 8: "int64"}
_ON_BOOLEANS = {"SUM": "BOR", "PRODUCT": "BAND"}


def _call(
    program: Program, dtype: torch.dtype, operation: str | None, tag: int, collective: bool
) -> native.Call:
    name = str(dtype).removeprefix("torch.") if operation else _COPIED_AS[dtype.itemsize]
    if dtype is torch.bool and operation:
        name, operation = "uint8", _ON_BOOLEANS.get(operation, operation)
    bitwise = operation in ("BAND", "BOR", "BXOR")
    if name not in native.TYPES or (bitwise and dtype.is_floating_point):
        raise TypeError(f"The collectives have no {operation} of {dtype}")
    rows = program.rows.ctypes.data, len(program.rows), program.scratch_length
    kind = native.TYPES.index(name), native.OPERATIONS.index(operation or "SUM")
    return native.Call(*rows, *kind, tag, collective)


class _Job:
    def __init__(self, transport: "CompiledTransport", handle: int | None, *used: object) -> None:
        self._transport, self._handle, self._used = transport, handle, used
        # C reads and writes what is used, even if the caller drops the job unfinished.
        transport.jobs.add(self)

    def wait(self) -> None:
        transport = self._transport
        if self in transport.jobs:
            if transport.c.fc_wait(transport.executor, self._handle):
                self._handle = None
                raise transport.failure()
            transport.jobs.remove(self)
            self._used = ()

    def finished(self) -> bool:
        return self not in self._transport.jobs or self._transport.c.fc_finished(self._handle)


class _CompiledRunner(Runner):
    def __init__(self, transport: "CompiledTransport", tag: int) -> None:
        super().__init__()
        self._transport, self._tag = transport, tag

    def routine(self, program: Program, dtype: torch.dtype, operation: str | None) -> Routine:
        scratch, transport = self._scratch_for(program, dtype), self._transport
        call = _call(program, dtype, operation, self._tag, collective=True)
        request = native.Request(transport.executor, call, None, scratch.data_ptr())
        executor, address, run_whole = transport.handle, ctypes.byref(request), transport.c.fc_run

        def run(flat: Tensor, may_return: bool) -> Pending | None:
            if may_return:
                places = ctypes.addressof(call), flat.data_ptr(), scratch.data_ptr()
                job = transport.c.fc_start(transport.executor, *places)
                return _Job(transport, job, program, call, flat, scratch)
            request.buffer = flat.data_ptr()
            if not executor or run_whole(address):
                raise transport.failure()
            return None

        return run


class CompiledTransport(Transport):
    """A subclass opens the executor, and hands it to `_adopt`."""

    _allows_a_thread = True

    def __init__(self, rank: int, size: int, timeout_seconds: float) -> None:
        self.rank, self.size, self.timeout_seconds = rank, size, timeout_seconds
        self.c: Any = native.load()
        self.jobs = set[_Job]()
        self.handle = ctypes.c_void_p()
        """The executor, while it is open."""

    def _adopt(self, executor: int | None) -> None:
        if not executor:
            raise OSError(f"The executor cannot start on {self.name}")
        self.handle.value = executor

    @property
    def executor(self) -> int:
        if self.handle.value is None:
            raise RuntimeError(f"The transport over {self.name} is closed")
        return self.handle.value

    @property
    def _settings(self) -> native.Settings:
        return native.Settings(self.timeout_seconds, *self.cores, self._allows_a_thread)

    def use(self, cores: Cores) -> None:
        super().use(cores)
        self.c.fc_configure(self.executor, self._settings)

    @property
    def works_in_background(self) -> bool:
        # A team of threads would wait for whichever shares its core with the executor's.
        return self._allows_a_thread and (self.cores.spare or self.cores.threads == 1)

    def borrowed_seconds(self) -> float:
        return 0.0 if self.cores.spare else self.c.fc_background_seconds(self.executor)

    def runner(self, tag: int) -> Runner:
        return _CompiledRunner(self, tag)

    def send(self, flat: Tensor, peer: int, tag: int) -> Pending:
        return self._post(SEND, flat, peer, tag)

    def receive(self, flat: Tensor, peer: int, tag: int) -> Pending:
        return self._post(RECEIVE, flat, peer, tag)

    def _post(self, action: int, flat: Tensor, peer: int, tag: int) -> Pending:
        program = message_program(action, peer, flat.nbytes, _LONGEST_MESSAGE_BYTES)
        call = _call(program, torch.uint8, None, tag, collective=False)
        handle = self.c.fc_start(self.executor, ctypes.addressof(call), flat.data_ptr(), None)
        return _Job(self, handle, program, call, flat)

    def close(self) -> None:
        if self.handle:
            self.c.fc_close(self.handle)
        self.handle.value = None
        self.jobs.clear()

    def failure(self) -> Exception:
        found = native.Failure()
        self.c.fc_describe_failure(self.executor, found)
        if found.kind == native.NO_MEMORY:
            return MemoryError("The collectives ran out of memory")
        if found.kind == native.OTHER_SIZE:
            return RuntimeError(f"Ranks {self.rank} and {found.peer} disagree on a message's size")
        if found.kind == native.UTOFU_FAILED or found.peer < 0:
            to = f" on the way to rank {found.peer}" if found.peer >= 0 else ""
            return RuntimeError(
                f"{self.name} failed on rank {self.rank}{to}, with code {found.code}. "
                "If that happens again, set parallel.transport: mpi."
            )
        what = {
            native.SILENT: f"did not answer within {self.timeout_seconds:g} s",
            native.GONE: "closed its connection",
        }.get(found.kind)
        return PeerError(self.rank, found.peer, what or f"failed ({self._explain(found.code)})")

    def _explain(self, code: int) -> str:
        return f"code {code}"
