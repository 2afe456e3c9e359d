"""All-reduce on the ranks that mpiexec, srun or torchrun started, or else on local ones."""

import os
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.bench.collectives.timing import TIMEOUT, time_all_reduces
from fugaku_llm.collectives.backend import World, mpi_collectives_group, open_transport
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import parse_shape
from fugaku_llm.collectives.transports import MpiTransport
from fugaku_llm.errors import UserError

_SET_BY_MPI = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")

Outcome = tuple[list[dict[str, Any]], dict[str, Any]]


def time_as_launched(local_ranks: int, shape: str | None, sizes: list[int]) -> Outcome | None:
    """Rows and facts on rank 0, None on the others."""

    def measure(world: World, native: Any) -> Outcome | None:
        rows = time_all_reduces(world, native, sizes)
        facts = {
            "backend": world.description,
            "ranks": world.transport.size,
            "threads": torch.get_num_threads(),
        }
        return None if world.transport.rank else (rows, facts)

    def over_gloo(rank: int, size: int, store: dist.Store) -> Outcome | None:
        world = World.find(open_transport("gloo", store, rank, size, TIMEOUT), shape, os.environ)
        return measure(world, dist.ProcessGroupGloo(store, rank, size, timedelta(seconds=TIMEOUT)))

    if "OMP_NUM_THREADS" not in os.environ:  # Or each rank of a host would take all its cores.
        torch.set_num_threads(1)
    if "RANK" in os.environ and "MASTER_ADDR" in os.environ:
        store, rank, size = next(dist.rendezvous("env://"))
        _need_peers(size)
        return over_gloo(rank, size, store)
    if any(name in os.environ for name in _SET_BY_MPI):
        transport = MpiTransport(TIMEOUT)
        _need_peers(transport.size)
        native = mpi_collectives_group(transport, "native", range(transport.size))
        return measure(World.find(transport, shape, os.environ), native)
    if os.environ.get("SLURM_STEP_NUM_TASKS", "1") != "1":
        raise UserError("These tasks cannot find each other. Use srun --mpi=pmix or --mpi=pmi2.")
    _need_peers(local_ranks)
    if shape:
        Topology.declared(parse_shape(shape), local_ranks)  # Refuse once, not in every rank.
    return fork_ranks(local_ranks, lambda rank, store: over_gloo(rank, local_ranks, store))[0]


def _need_peers(ranks: int) -> None:
    if ranks < 2:
        raise UserError(f"An all-reduce needs at least 2 ranks, not {ranks}.")
