"""Starts and stops torch.distributed's default group."""

import os
import pickle
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import torch
import torch.distributed as dist

from fugaku_llm.collectives import cost
from fugaku_llm.collectives.discovery import discover
from fugaku_llm.collectives.executor import Executor
from fugaku_llm.collectives.mpi_collectives import MpiCollectives
from fugaku_llm.collectives.process_group import BACKEND, ScheduledGroup, message_tag
from fugaku_llm.collectives.runner import PythonRunner
from fugaku_llm.collectives.schedules import Algorithm
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.transports import GlooTransport, MpiTransport, Transport
from fugaku_llm.errors import UserError


def start(
    *,
    rank: int,
    world_size: int,
    collectives: Literal["tofu", "native"],
    transport: Literal["gloo", "mpi"],
    store: dist.Store | None,
    timeout_seconds: float,
    shape: str | None = None,
) -> str:
    """Initialises the default group, and returns a line for the log that says what is in use.

    Gloo meets through `store`. MPI needs none.
    """
    timeout = timedelta(seconds=timeout_seconds)
    if transport == "gloo" and collectives == "native":
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=world_size, timeout=timeout
        )
        return "Gloo's own collectives"
    wire = open_transport(transport, store, rank, world_size, timeout_seconds)
    make_group: Callable[[str, Sequence[int]], ScheduledGroup]
    if collectives == "native":
        make_group, description = partial(mpi_collectives_group, wire), "MPI's own collectives"
    else:
        world = World.find(wire, shape, os.environ)
        make_group, description = world.group, world.description

    def create(options: Any, _: object) -> ScheduledGroup:
        return make_group(options.group_id, options.global_ranks_in_group or range(world_size))

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu"])
    # torch insists on a store. This one lives in the process, and nothing reads it.
    dist.init_process_group(
        BACKEND, store=dist.HashStore(), rank=rank, world_size=world_size, timeout=timeout
    )
    return description


def start_alone(transport: Literal["gloo", "mpi"] = "gloo") -> None:
    """A world of this one process, with the variables that DeepSpeed expects of a launcher."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    start(
        rank=0,
        world_size=1,
        collectives="tofu",
        transport=transport,
        store=dist.HashStore(),
        timeout_seconds=60,
    )


def stop() -> None:
    """Destroys every group and closes the transport. It waits for no peer."""
    if not dist.is_initialized():
        return
    world = dist.group.WORLD
    dist.destroy_process_group()
    if isinstance(world, ScheduledGroup):
        world.close_transport()


def open_transport(
    name: str, store: dist.Store | None, rank: int, size: int, timeout_seconds: float
) -> Transport:
    if name == "gloo":
        if store is None:
            raise ValueError("Gloo needs a store to meet through")
        return GlooTransport(dist.PrefixStore(BACKEND, store), rank, size, timeout_seconds)
    wire = MpiTransport(timeout_seconds)
    if (wire.rank, wire.size) != (rank, size):
        raise UserError(
            f"This is rank {rank} of {size}, but MPI says rank {wire.rank} of {wire.size}. "
            "Launch with the mpiexec of the library that mpi4py uses."
        )
    return wire


def mpi_collectives_group(transport: Any, name: str, ranks: Sequence[int]) -> ScheduledGroup:
    tag = message_tag(transport, name, "collectives")
    return ScheduledGroup(name, ranks, transport, MpiCollectives(transport, ranks, tag))


@dataclass(frozen=True)
class World:
    """What all groups of one run share: the transport, and what is known of the network."""

    transport: Transport
    topology: Topology | None
    fabric: cost.Fabric
    description: str

    @classmethod
    def find(
        cls, transport: Transport, shape: str | None, environment: Mapping[str, str]
    ) -> "World":
        """Rank 0 looks and tells the others, so that all agree and only one reads files."""
        mpi = transport.mpi if isinstance(transport, MpiTransport) else None
        found: Any = None
        if transport.rank == 0:
            try:
                found = discover(transport.size, shape, environment, mpi)
            except UserError as error:
                found = error
        found = _from_rank_zero(transport, found)
        if isinstance(found, UserError):
            raise found
        topology, where = found
        if topology and topology.torus.size > 1:
            fabric = cost.TOFU if mpi else cost.TCP_TORUS
        else:
            fabric = cost.MPI_SWITCH if mpi else cost.TCP_SWITCH
        over = "MPI" if mpi else "Gloo"
        return cls(transport, topology, fabric, f"tofu collectives over {over}, {where}")

    def grid(self, ranks: Sequence[int]) -> Grid:
        return self.topology.grid(ranks) if self.topology else Grid.ring(len(ranks))

    def group(
        self, name: str, ranks: Sequence[int], algorithm: Algorithm | None = None
    ) -> ScheduledGroup:
        """Without an algorithm, the cost model chooses one for each call."""
        executor = _executor(self.transport, name, ranks, self.grid(ranks), self.fabric, algorithm)
        return ScheduledGroup(name, ranks, self.transport, executor)


def _executor(transport: Transport, name: str, ranks: Sequence[int], *choice: Any) -> Executor:
    runner = PythonRunner(transport, message_tag(transport, name, "collectives"))
    return Executor(runner, ranks, transport.rank, *choice)


def _from_rank_zero(transport: Transport, value: object) -> Any:
    size = transport.size
    tree = _executor(transport, "start", range(size), Grid.ring(size), cost.MPI_SWITCH, "doubling")
    content = torch.frombuffer(bytearray(pickle.dumps(value)), dtype=torch.uint8)
    length = torch.tensor([len(content)])
    tree.broadcast(length, 0)
    if transport.rank > 0:
        content = content.new_empty(int(length))
    tree.broadcast(content, 0)
    return pickle.loads(content.numpy().tobytes())
