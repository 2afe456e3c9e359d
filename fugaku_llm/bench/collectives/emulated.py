"""All-reduce on the emulated torus, beside what the network model predicts."""

from datetime import timedelta
from typing import Any

import numpy as np
import torch.distributed as dist

from fugaku_llm.bench.collectives.emulation import EmulatedTorus
from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.bench.collectives.timing import (
    NATIVE,
    TIMEOUT,
    exchange_seconds,
    gloos_own,
    time_all_reduces,
)
from fugaku_llm.collectives.backend import meet
from fugaku_llm.collectives.cost import Fabric
from fugaku_llm.collectives.network import plan_groups, replay
from fugaku_llm.collectives.schedules import Algorithm
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import format_shape
from fugaku_llm.collectives.world import World


def ring_order(topology: Topology) -> list[int]:
    """Ranks along a closed tour of neighbours: the best order for a plain ring."""
    return topology.grid(np.arange(len(topology.nodes))).as_ring().members.ravel().tolist()


def emulate_all_reduces(
    topology: Topology, bits_per_second: float, sizes: list[int]
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    size, ring = len(topology.nodes), ring_order(topology)

    def work(rank: int, store: dist.Store) -> tuple[Any, ...]:
        network.move_to(topology.nodes[rank])
        transport = meet(store, rank, size, TIMEOUT)
        world = World.find(transport, format_shape(topology.torus.shape), environment={})
        native = dist.ProcessGroupGloo(store, ring.index(rank), size, timedelta(seconds=TIMEOUT))
        latency = exchange_seconds(world, at_once=1)
        rows = time_all_reduces(world, {NATIVE: gloos_own(native)}, sizes)
        return rows, latency, world.fabric, world.description

    with EmulatedTorus(topology.torus, bits_per_second) as network:
        rows, latency, assumed, description = fork_ranks(size, work)[0]

    everyone = np.arange(size)[None]
    links = Fabric(bits_per_second / 8, latency)
    for row in rows:
        # Gloo's own is a ring that sends one way.
        algorithm: Algorithm = "plain-ring" if row["schedule"] == NATIVE else row["schedule"]
        plans = plan_groups(topology, everyone, "all_reduce", row["bytes"], assumed, algorithm)
        row["modelled_ms"] = replay(topology, plans, links) * 1e3
        row["model_error"] = row["modelled_ms"] / row["ms"] - 1
    facts = {
        "backend": description,
        "native": "Gloo's all-reduce, ranks in a ring of neighbours",
        "link_mbit": bits_per_second / 1e6,
        "latency_us": round(latency * 1e6),
    }
    return rows, facts
