"""Starts and stops torch.distributed's default group."""

from datetime import timedelta
from typing import Any, Literal

import torch.distributed as dist

from fugaku_llm.tofu import cost
from fugaku_llm.tofu.executor import Executor
from fugaku_llm.tofu.native_mpi import NativeMpi
from fugaku_llm.tofu.process_group import BACKEND, TofuGroup, message_tag
from fugaku_llm.tofu.topology import Grid, Topology
from fugaku_llm.tofu.torus import parse_shape
from fugaku_llm.tofu.transports import GlooTransport, MpiTransport, Transport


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
    """Initialises the default group, and returns a line for the log that says what is in use."""
    timeout = timedelta(seconds=timeout_seconds)
    if transport == "gloo" and collectives == "native":
        dist.init_process_group(
            "gloo", store=store, rank=rank, world_size=world_size, timeout=timeout
        )
        return "Gloo's own collectives"
    topology = Topology.declared(parse_shape(shape), world_size) if shape else None
    wire: Transport
    if transport == "mpi":
        wire = MpiTransport(timeout_seconds)
        fabric = cost.TOFU if topology else cost.MPI_SWITCH
    else:
        wire = GlooTransport(dist.PrefixStore("tofu", store), rank, world_size, timeout_seconds)
        fabric = cost.TCP_TORUS if topology else cost.TCP_SWITCH

    def create(options: Any, _: object) -> TofuGroup:
        name, ranks = options.group_id, options.global_ranks_in_group or range(world_size)
        tag = message_tag(wire, name, "collectives")
        if collectives == "native":
            return TofuGroup(name, ranks, wire, NativeMpi(wire, ranks, tag))
        grid = topology.grid(ranks) if topology else Grid.ring(len(ranks))
        return TofuGroup(name, ranks, wire, Executor(wire, ranks, tag, grid, fabric))

    dist.Backend.register_backend(BACKEND, create, extended_api=True, devices=["cpu"])
    dist.init_process_group(
        BACKEND, store=dist.HashStore(), rank=rank, world_size=world_size, timeout=timeout
    )
    if collectives == "native":
        return "MPI's own collectives"
    where = topology.describe() if topology else "ranks in a ring (no topology known)"
    return f"tofu collectives over {transport}, {where}"


def stop() -> None:
    """Destroys every group and closes the transport. It waits for no peer."""
    if not dist.is_initialized():
        return
    world = dist.group.WORLD
    dist.destroy_process_group()
    if isinstance(world, TofuGroup):
        world.close_transport()
