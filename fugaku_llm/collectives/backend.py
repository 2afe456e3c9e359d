"""Starts and stops torch.distributed's default group."""

import os
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from typing import Any, Literal

import torch
import torch.distributed as dist

from fugaku_llm.collectives.process_group import BACKEND, ScheduledGroup
from fugaku_llm.collectives.transports.base import Transport
from fugaku_llm.collectives.transports.gloo import GlooTransport
from fugaku_llm.collectives.transports.mpi import MpiTransport
from fugaku_llm.collectives.world import TransportName, World, mpi_collectives_group
from fugaku_llm.errors import UserError
from fugaku_llm.progress import log


def start(
    *,
    rank: int,
    world_size: int,
    collectives: Literal["tofu", "native"],
    transport: TransportName,
    store: dist.Store | None,
    timeout_seconds: float,
    shape: str | None = None,
) -> str:
    """Initialises the default group, and returns a line for the log that says what is in use.

    The ranks meet through `store`, or without one through MPI.
    """
    timeout = timedelta(seconds=timeout_seconds)
    if store and collectives == "native":
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=world_size, timeout=timeout
        )
        return "Gloo's own collectives"
    meeting = meet(store, rank, world_size, timeout_seconds)
    make_group: Callable[[str, Sequence[int]], ScheduledGroup]
    if collectives == "native":
        make_group, description = partial(mpi_collectives_group, meeting), "MPI's own collectives"
    else:
        world = World.find(meeting, shape, os.environ).moved_to(transport, timeout_seconds)
        make_group, description = world.group, world.description
        if world.warning and rank == 0:
            log.warning("%s", world.warning)

    def create(options: Any, _: object) -> ScheduledGroup:
        return make_group(options.group_id, options.global_ranks_in_group or range(world_size))

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu"])
    # torch insists on a store. This one lives in the process, and nothing reads it.
    dist.init_process_group(
        BACKEND, store=dist.HashStore(), rank=rank, world_size=world_size, timeout=timeout
    )
    return description


def start_alone() -> None:
    """A world of this one process, with the variables that DeepSpeed expects of a launcher."""
    os.environ.update(RANK="0", LOCAL_RANK="0", WORLD_SIZE="1")
    start(
        rank=0,
        world_size=1,
        collectives="tofu",
        transport="gloo",
        store=dist.HashStore(),
        timeout_seconds=60,
    )


def transport_in_use() -> Transport | None:
    """None under Gloo's or NCCL's own collectives."""
    world = dist.group.WORLD
    return world.transport if isinstance(world, ScheduledGroup) else None


def works_in_background() -> bool:
    """On every rank, since those that start a collective early change its turn. A collective."""
    if not (transport := transport_in_use()):
        return False
    dist.all_reduce(everywhere := torch.tensor(transport.works_in_background), dist.ReduceOp.MIN)
    return bool(everywhere)


def stop() -> None:
    """Destroys every group and closes the transport. Only uTofu waits for the other ranks."""
    if not dist.is_initialized():
        return
    transport = transport_in_use()
    dist.destroy_process_group()
    if transport:
        transport.close()


def meet(store: dist.Store | None, rank: int, size: int, timeout_seconds: float) -> Transport:
    if store:
        return GlooTransport(dist.PrefixStore(BACKEND, store), rank, size, timeout_seconds)
    wire = MpiTransport(timeout_seconds)
    if (wire.rank, wire.size) != (rank, size):
        raise UserError(
            f"This is rank {rank} of {size}, but MPI says rank {wire.rank} of {wire.size}. "
            "Launch with the mpiexec of the library that mpi4py uses."
        )
    return wire
