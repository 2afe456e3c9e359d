"""The C executor on Tofu's one-sided puts, beside MPI. Tested only against a stand-in library."""

import ctypes
import os
from collections.abc import Sequence

import numpy as np
import torch

from fugaku_llm.collectives import native
from fugaku_llm.collectives.program import RECEIVE, SEND, WAIT, Program
from fugaku_llm.collectives.transports.compiled import CompiledTransport
from fugaku_llm.collectives.transports.mpi import MpiTransport
from fugaku_llm.progress import log

LIBRARY_VARIABLE = "FUGAKU_LLM_UTOFU_LIBRARY"
CHECK_SECONDS = 20.0
_INTERFACES = 6
_CHECKED_LENGTHS = (3, 140_000)
"""Of int32: within one put, and over several."""
_left_in_flight: list[torch.Tensor] = []
"""MPI may still write to the buffer of a check that failed."""


def load_utofu() -> ctypes.CDLL | None:
    """Call it only once MPI has started."""
    try:
        return ctypes.CDLL(os.environ.get(LIBRARY_VARIABLE, "libtofucom.so"))
    except OSError:
        return None


def _pattern(sender: int, receiver: int, length: int) -> torch.Tensor:
    numbers = np.random.default_rng([sender, receiver]).integers(2**31, size=length, dtype=np.int32)
    return torch.from_numpy(numbers)


class UtofuTransport(MpiTransport):
    """Building one is a collective. If `problem` is set on any rank, all must `abandon` it."""

    name = "uTofu"

    def _open(self, calls: native.Mpi) -> None:
        self.problem, self._checking = None, True
        try:
            if not (library := load_utofu()):
                raise OSError("there is no libtofucom.so")
            found = native.addresses(library, [f"utofu_{name}" for name in native.UTOFU_CALLS])
        except (OSError, AttributeError) as error:
            self.problem = str(error)
            return
        table, why_not = (ctypes.c_void_p * len(found))(*found), ctypes.c_char_p()
        # Groups take the tags below the highest.
        self.handle.value = self.c.fc_open_utofu(
            table, calls, self.tags, self.size, self._settings, why_not
        )
        if self.handle:
            self.name = f"uTofu ({self.c.fc_utofu_interfaces(self.executor)} interfaces)"
        else:
            self.problem = (why_not.value or b"").decode()

    def check(self, neighbours: Sequence[int]) -> None:
        """Swap patterns with each neighbour over each interface. They must do the same."""
        lengths = _CHECKED_LENGTHS * _INTERFACES
        total, rows = sum(lengths), []
        buffer = torch.zeros(len(neighbours), 2, total, dtype=torch.int32)
        for number, peer in enumerate(neighbours):
            buffer[number, 1], start = _pattern(self.rank, peer, total), 2 * number * total
            for index, length in enumerate(lengths):
                lane = index // len(_CHECKED_LENGTHS)
                rows.append((RECEIVE, 0, peer, start, start + length, 0))
                rows.append((SEND, 0, peer, start + total, start + total + length, lane))
                start += length
        program = Program(np.array([*rows, (WAIT, 0, 0, 0, 0, 0)], np.int64))
        usual, self.timeout_seconds = self.timeout_seconds, min(self.timeout_seconds, CHECK_SECONDS)
        self.use(self.cores)
        try:
            self.runner(0).routine(program, buffer.dtype, None)(buffer.view(-1), False)
        except RuntimeError as error:
            self.problem = str(error).split(". ")[0]
            _left_in_flight.append(buffer)
            return
        self.timeout_seconds, self._checking = usual, False
        self.use(self.cores)
        for peer, (arrived, _) in zip(neighbours, buffer, strict=True):
            if not torch.equal(arrived, _pattern(peer, self.rank, total)):
                self.problem = f"what rank {peer} put arrived changed"
        if self.c.fc_utofu_refusals(self.executor):
            self.problem = "it cannot register memory for every neighbour"

    def failure(self) -> Exception:
        """One during the check ends uTofu, and not the job."""
        return CompiledTransport.failure(self) if self._checking else super().failure()

    def abandon(self) -> None:
        """Without freeing anything, since puts may still be under way."""
        self.handle.value = None

    def close_unused(self) -> None:
        CompiledTransport.close(self)

    def close(self) -> None:
        """Unless a rank has failed, it waits until all have closed: their puts must have ended."""
        if self.handle and not self._failed:
            try:
                if self.c.fc_drain(self.executor):
                    raise self.failure()
                if refused := self.c.fc_utofu_refusals(self.executor):
                    log.warning("uTofu lacked the room for %d peers, who went by MPI.", refused)
                self._meet()
                super().close()
            except RuntimeError as error:
                log.error("uTofu did not close: %s", error)
        self.abandon()

    def _meet(self) -> None:
        """A barrier over MPI's messages, which unlike MPI's own has a deadline."""
        for distance in (1 << level for level in range((self.size - 1).bit_length())):
            heard = self.receive(torch.empty(1), (self.rank - distance) % self.size, 0)
            self.send(torch.zeros(1), (self.rank + distance) % self.size, 0).wait()
            heard.wait()
