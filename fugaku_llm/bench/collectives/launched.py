"""All-reduce on the ranks that mpiexec, srun or torchrun started, or else on local ones."""

import os
import tempfile
from dataclasses import replace
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.bench.collectives.timing import (
    NATIVE,
    TIMEOUT,
    Contender,
    exchange_seconds,
    gloos_own,
    mpis_own,
    time_all_reduces,
)
from fugaku_llm.collectives.backend import meet
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import parse_shape
from fugaku_llm.collectives.transports.base import Cores, Transport
from fugaku_llm.collectives.transports.mpi import MpiTransport
from fugaku_llm.collectives.transports.shm import SharedMemoryTransport
from fugaku_llm.collectives.world import TransportName, World
from fugaku_llm.errors import UserError

_SET_BY_MPI = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")

Outcome = tuple[list[dict[str, Any]], dict[str, Any]]


def time_as_launched(
    local_ranks: int, shape: str | None, sizes: list[int], transport: TransportName = "auto"
) -> Outcome | None:
    """Rows and facts on rank 0, None on the others."""

    def world_of(meeting: Transport) -> World:
        world = World.find(meeting, shape, os.environ).moved_to(transport, TIMEOUT)
        threads = torch.get_num_threads()
        one_host = isinstance(world.transport, SharedMemoryTransport)
        crowded = one_host and threads * meeting.size > (os.cpu_count() or 1)
        world.transport.use(Cores(threads, crowded=crowded))
        return replace(world, contested=False)

    def measure(world: World, peers: dict[str, Contender]) -> Outcome | None:
        facts = {
            "backend": world.description,
            "ranks": world.transport.size,
            "threads": torch.get_num_threads(),
            "message_us": round(1e6 * exchange_seconds(world, at_once=8), 2),
        }
        rows = time_all_reduces(world, peers, sizes)
        world.transport.close()
        return None if world.transport.rank else (rows, facts)

    def beside_gloo(rank: int, size: int, store: dist.Store) -> Outcome | None:
        return measure(
            world_of(meet(store, rank, size, TIMEOUT)), {NATIVE: _gloo(store, rank, size)}
        )

    def beside_mpi(meeting: MpiTransport) -> Outcome | None:
        world, peers = world_of(meeting), {NATIVE: mpis_own(meeting.mpi)}
        with tempfile.TemporaryDirectory() as folder:
            if isinstance(world.transport, SharedMemoryTransport):
                store = dist.FileStore(meeting.mpi.COMM_WORLD.bcast(f"{folder}/store"))
                peers["gloo"] = _gloo(store, meeting.rank, meeting.size)
            return measure(world, peers)

    if "OMP_NUM_THREADS" not in os.environ:  # Or each rank of a host would take all its cores.
        torch.set_num_threads(1)
    by_torchrun = "RANK" in os.environ and "MASTER_ADDR" in os.environ
    by_mpi = not by_torchrun and any(name in os.environ for name in _SET_BY_MPI)
    if transport in (("gloo",) if by_mpi else ("mpi", "utofu")):
        raise UserError(f"Run --transport {transport} {'without' if by_mpi else 'under'} mpiexec.")
    if by_torchrun:
        store, rank, size = next(dist.rendezvous("env://"))
        _need_peers(size)
        return beside_gloo(rank, size, store)
    if by_mpi:
        meeting = MpiTransport(TIMEOUT)
        _need_peers(meeting.size)
        return beside_mpi(meeting)
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        raise UserError("These tasks cannot find each other. Use srun --mpi=pmix or --mpi=pmi2.")
    _need_peers(local_ranks)
    if shape:
        Topology.declared(parse_shape(shape), local_ranks)  # Refuse once, not in every rank.
    return fork_ranks(local_ranks, lambda rank, store: beside_gloo(rank, local_ranks, store))[0]


def _gloo(store: dist.Store, rank: int, size: int) -> Contender:
    return gloos_own(dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=TIMEOUT)))


def _need_peers(ranks: int) -> None:
    if ranks < 2:
        raise UserError(f"An all-reduce needs at least 2 ranks, not {ranks}.")
