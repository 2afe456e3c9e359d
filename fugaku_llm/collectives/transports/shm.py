"""The C executor on memory that all ranks share.

It is a file without a name, which the others open through rank 0's entry in /proc. So nothing
outlives the ranks, however they end, and the size of /dev/shm does not matter.
"""

import ctypes
import mmap
import os
import socket
import sys
import uuid
from pathlib import Path
from typing import NamedTuple, Self

from fugaku_llm.collectives import native
from fugaku_llm.collectives.transports.base import Transport
from fugaku_llm.collectives.transports.compiled import CompiledTransport

SEVERAL_HOSTS = "the ranks are on several hosts"
_CLOSE_ON_EXEC = 1


def _nameless_file(label: str) -> int:
    """conda-forge's Python is built for so old a C library that it has no `os.memfd_create`."""
    if (create := getattr(ctypes.CDLL(None, use_errno=True), "memfd_create", None)) is None:
        raise OSError("the C library has no memfd_create")
    if (descriptor := create(label.encode(), _CLOSE_ON_EXEC)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


class Segment(NamedTuple):
    host: str
    path: Path
    label: str
    """Proves that the path means the same file to another rank."""

    @classmethod
    def create(cls, ranks: int) -> Self:
        if sys.platform != "linux":
            raise OSError("it needs Linux")
        size, label = native.load().fc_shm_bytes(ranks), f"fugaku-llm-{uuid.uuid4().hex}"
        descriptor = _nameless_file(label)
        os.ftruncate(descriptor, size)
        return cls(socket.gethostname(), Path(f"/proc/{os.getpid()}/fd/{descriptor}"), label)

    def withdraw(self) -> None:
        """By its creator, once the others have opened it."""
        os.close(int(self.path.name))


class SharedMemoryTransport(CompiledTransport):
    name = "shared memory"

    def __init__(self, segment: Segment, meeting: Transport, timeout_seconds: float) -> None:
        """`meeting` is how the ranks found each other. It closes with this."""
        if segment.host != socket.gethostname():
            raise OSError(SEVERAL_HOSTS)
        if segment.label not in str(segment.path.readlink()):
            raise OSError("the ranks cannot see each other's processes")
        super().__init__(meeting.rank, meeting.size, timeout_seconds)
        self._meeting, self._file = meeting, segment.path.open("r+b", buffering=0)
        self._memory = mmap.mmap(self._file.fileno(), 0)
        address = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        place = self._file.fileno(), self.rank, self.size
        self._adopt(self.c.fc_open_shm(address, *place, self._settings))

    def abandon(self) -> None:
        super().close()
        self._memory.close()
        self._file.close()

    def close(self) -> None:
        self.abandon()
        self._meeting.close()
