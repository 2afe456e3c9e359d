"""What a group asks of a transport."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from fugaku_llm.collectives.program import Program
from fugaku_llm.collectives.schedules import STREAMS


class PeerError(RuntimeError):
    """Another rank has died, or has stopped answering."""

    def __init__(self, rank: int, peer: int, what: str) -> None:
        super().__init__(
            f"Rank {peer} {what}, as seen from rank {rank}. "
            "It has died, or is waiting for a rank that has: read its log."
        )


class Pending(Protocol):
    def wait(self) -> None: ...

    def finished(self) -> bool: ...


Routine = Callable[[Tensor, bool], Pending | None]
"""Runs one program on a flat tensor. If told that it may, it can return before it has finished."""


class Cores(NamedTuple):
    """What a rank has to compute and to wait on."""

    threads: int = 1
    spare: bool = False
    crowded: bool = False
    """Other ranks need them too."""


class Runner(ABC):
    """One group's programs, which run in the order of their start."""

    def __init__(self) -> None:
        self._scratch = torch.empty(0, dtype=torch.uint8)

    @abstractmethod
    def routine(self, program: Program, dtype: torch.dtype, operation: str | None) -> Routine:
        """A program that only copies has no operation."""

    def _scratch_for(self, program: Program, dtype: torch.dtype) -> Tensor:
        """A row for each stream. Routines share it, and keep its pages mapped between calls."""
        needed = STREAMS * max(program.scratch_length, 1) * dtype.itemsize
        with torch.inference_mode(False):  # Later calls, outside that mode, write to it too.
            if self._scratch.numel() < needed:
                self._scratch = torch.empty(1 << (needed - 1).bit_length(), dtype=torch.uint8)
            return self._scratch[:needed].view(dtype).view(STREAMS, -1)


class Transport(ABC):
    """Messages of one tag between two ranks arrive in the order they were posted."""

    name: str
    rank: int
    size: int
    tags: int = 2**31 - 1
    cores = Cores()

    @abstractmethod
    def runner(self, tag: int) -> Runner: ...

    @abstractmethod
    def send(self, flat: Tensor, peer: int, tag: int) -> Pending: ...

    @abstractmethod
    def receive(self, flat: Tensor, peer: int, tag: int) -> Pending: ...

    @abstractmethod
    def close(self) -> None: ...

    def use(self, cores: Cores) -> None:
        self.cores = cores

    @property
    def works_in_background(self) -> bool:
        """Whether a collective that is started early goes on without holding up computation."""
        return False

    def borrowed_seconds(self) -> float:
        """What moving messages in the background has taken from computation so far, if known."""
        return 0.0
