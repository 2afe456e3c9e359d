"""What all groups of a run share, and how the ranks agree on it."""

import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, TypeVar

import numpy as np
import torch

from fugaku_llm.collectives import cost
from fugaku_llm.collectives.contest import Contest
from fugaku_llm.collectives.discovery import discover
from fugaku_llm.collectives.executor import Executor
from fugaku_llm.collectives.mpi_collectives import MpiCollectives
from fugaku_llm.collectives.process_group import Collectives, ScheduledGroup, message_tag
from fugaku_llm.collectives.schedules import Algorithm
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.transports.base import Transport
from fugaku_llm.collectives.transports.mpi import MpiTransport
from fugaku_llm.collectives.transports.shm import SEVERAL_HOSTS, Segment, SharedMemoryTransport
from fugaku_llm.collectives.transports.utofu import UtofuTransport, load_utofu
from fugaku_llm.errors import UserError

TransportName = Literal["auto", "gloo", "mpi", "shm", "utofu"]
T = TypeVar("T")


@dataclass(frozen=True)
class World:
    transport: Transport
    topology: Topology | None
    where: str
    contested: bool = False
    """Whether the groups can also use the MPI library's collectives."""
    warning: str | None = None

    @classmethod
    def find(cls, meeting: Transport, shape: str | None, environment: Mapping[str, str]) -> Self:
        """Rank 0 looks and tells the others, so that all agree and only one reads files."""
        mpi = meeting.mpi if isinstance(meeting, MpiTransport) else None
        found = _from_rank(meeting, 0, lambda: discover(meeting.size, shape, environment, mpi))
        return cls(meeting, *found)

    def moved_to(self, wanted: TransportName, timeout_seconds: float) -> Self:
        """From the transport that the ranks met on to a faster one. A collective."""
        meeting, auto = self.transport, wanted == "auto"
        if meeting.size == 1 or wanted in ("gloo", "mpi"):
            return self
        may_be_tofu = auto and isinstance(meeting, MpiTransport)
        if wanted == "utofu" or (
            may_be_tofu and _from_rank(meeting, 0, lambda: bool(load_utofu()))
        ):
            return replace(self._on_utofu(timeout_seconds), contested=auto)
        shared, problem = _open_shared_memory(meeting, timeout_seconds)
        if problem and not auto:
            raise UserError(f"parallel.transport: shm cannot work, since {problem}. Use auto.")
        if problem and problem != SEVERAL_HOSTS:
            warning = f"Shared memory cannot work, since {problem}. The ranks use {meeting.name}."
            return replace(self, warning=warning)
        return replace(self, transport=shared or meeting)

    def _on_utofu(self, timeout_seconds: float) -> Self:
        utofu = UtofuTransport(timeout_seconds)
        if problem := _first_problem(self.transport, utofu.problem):
            utofu.close_unused()
        else:
            utofu.check(self._neighbours())
            problem = _first_problem(self.transport, utofu.problem)
        if problem:
            utofu.abandon()
            rank, what = problem
            warning = f"uTofu failed its check on rank {rank}: {what}. All ranks use MPI instead."
            return replace(self, warning=warning)
        self.transport.close()
        return replace(self, transport=utofu)

    def _neighbours(self) -> list[int]:
        members, rank = self.grid(range(self.transport.size)).members, self.transport.rank
        beside = (np.roll(members, way, axis) for axis in range(members.ndim) for way in (1, -1))
        return sorted({each[members == rank].item() for each in beside} - {rank})

    @property
    def fabric(self) -> cost.Fabric:
        if isinstance(self.transport, SharedMemoryTransport):
            return cost.SHARED_MEMORY
        mpi = isinstance(self.transport, MpiTransport)
        if self.topology and self.topology.torus.size > 1:
            return cost.TOFU if mpi else cost.TCP_TORUS
        return cost.MPI_SWITCH if mpi else cost.TCP_SWITCH

    @property
    def description(self) -> str:
        said = f"tofu collectives over {self.transport.name}, {self.where}"
        return f"{said}; {self.warning}" if self.warning else said

    def grid(self, ranks: Sequence[int]) -> Grid:
        return self.topology.grid(ranks) if self.topology else Grid.ring(len(ranks))

    def group(
        self, name: str, ranks: Sequence[int], algorithm: Algorithm | None = None
    ) -> ScheduledGroup:
        """Without an algorithm, the cost model chooses one for each call."""
        transport, choice = self.transport, (self.grid(ranks), self.fabric, algorithm)
        ours: Collectives = _executor(transport, name, ranks, *choice)
        if self.contested:
            library = _mpi_collectives(transport, name, ranks)
            ours = Contest(ours, library, ranks.index(transport.rank), len(ranks))
        return ScheduledGroup(name, ranks, transport, ours)


def mpi_collectives_group(transport: Transport, name: str, ranks: Sequence[int]) -> ScheduledGroup:
    return ScheduledGroup(name, ranks, transport, _mpi_collectives(transport, name, ranks))


def _mpi_collectives(transport: Any, name: str, ranks: Sequence[int]) -> MpiCollectives:
    return MpiCollectives(transport, ranks, message_tag(transport, name, "library"))


def _executor(transport: Transport, name: str, ranks: Sequence[int], *choice: Any) -> Executor:
    runner = transport.runner(message_tag(transport, name, "collectives"))
    return Executor(runner, ranks, transport.rank, *choice)


def _open_shared_memory(
    meeting: Transport, timeout_seconds: float
) -> tuple[SharedMemoryTransport | None, str | None]:
    """The transport on every rank, or else why not."""
    try:
        segment = _from_rank(meeting, 0, lambda: Segment.create(meeting.size))
    except (OSError, UserError) as error:
        return None, str(error)
    shared = own_problem = None
    try:
        shared = SharedMemoryTransport(segment, meeting, timeout_seconds)
    except (OSError, UserError) as error:
        own_problem = str(error)
    problem = _first_problem(meeting, own_problem)
    if meeting.rank == 0:
        segment.withdraw()
    if problem and shared:
        shared.abandon()
    return (None, problem[1]) if problem else (shared, None)


def _everyone(transport: Transport) -> Executor:
    size = transport.size
    return _executor(transport, "start", range(size), Grid.ring(size), cost.MPI_SWITCH, "doubling")


def _from_rank(transport: Transport, root: int, compute: Callable[[], T]) -> T:
    """The root's result, or its error, on every rank."""
    outcome: Any = None
    if transport.rank == root:
        try:
            outcome = compute()
        except (OSError, UserError) as error:
            outcome = error
    content = torch.frombuffer(bytearray(pickle.dumps(outcome)), dtype=torch.uint8)
    tree, length = _everyone(transport), torch.tensor([len(content)])
    tree.broadcast(length, root)
    if transport.rank != root:
        content = content.new_empty(int(length))
    tree.broadcast(content, root)
    if isinstance(outcome := pickle.loads(content.numpy().tobytes()), Exception):
        raise outcome
    return outcome


def _first_problem(transport: Transport, own: str | None) -> tuple[int, str | None] | None:
    """The lowest rank that has one, and its problem."""
    first = torch.tensor([transport.rank if own else transport.size])
    _everyone(transport).all_reduce(first, "MIN")
    if (rank := int(first)) == transport.size:
        return None
    return rank, _from_rank(transport, rank, lambda: own)
