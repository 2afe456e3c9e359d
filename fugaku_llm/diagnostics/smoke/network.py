"""A rank on each node: our all-reduce against MPI's, and the speed of a link."""

import socket
import statistics
import time
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.collectives import backend
from fugaku_llm.collectives.cost import fit_link
from fugaku_llm.collectives.process_group import Collectives, ScheduledGroup
from fugaku_llm.collectives.transports.mpi import MpiTransport
from fugaku_llm.collectives.world import World, mpi_collectives_group
from fugaku_llm.train.launch.exchange import Rank
from fugaku_llm.train.rank_sync import to_rank_zero

_LENGTHS, _ROUNDS, _MOST_SECONDS = (1 << 10, 1 << 17, 1 << 22), 7, 3.0


def _time(contender: Collectives, length: int) -> tuple[float, bool]:
    """The slowest rank's median seconds, and whether every sum was right."""
    rank, ranks = dist.get_rank(), dist.get_world_size()
    # Small whole numbers, so that the sum is exact in any order.
    pattern, seconds, right = (torch.arange(length) % 251).float(), list[float](), True
    expected = pattern * ranks + sum(range(ranks))
    while len(seconds) < _ROUNDS and sum(seconds) < _MOST_SECONDS:
        values = pattern + rank
        dist.barrier()
        started = time.perf_counter()
        contender.all_reduce(values, "SUM")
        worst = torch.tensor([time.perf_counter() - started, not torch.equal(values, expected)])
        dist.all_reduce(worst, dist.ReduceOp.MAX)
        seconds.append(worst[0].item())
        right &= not worst[1]
    return statistics.median_low(seconds), right


def try_network(rank: Rank) -> dict[str, Any]:
    everyone, transport = dist.group.WORLD, backend.transport_in_use()
    assert transport and isinstance(everyone, ScheduledGroup)
    ranks = range(transport.size)
    ring = World(transport, None, "").group("smoke ring", ranks, "plain-ring")
    contenders = {"ours": everyone.collectives, "ring": ring.collectives}
    if isinstance(transport, MpiTransport):
        contenders["MPI"] = mpi_collectives_group(transport, "smoke library", ranks).collectives
    times = {name: [_time(each, n) for n in _LENGTHS] for name, each in contenders.items()}
    rounds = 2 * (transport.size - 1)
    messages = {
        4 * length // transport.size: seconds / rounds
        for length, (seconds, _) in zip(_LENGTHS, times["ring"], strict=True)
    }
    rate, each = fit_link(messages)
    return {
        "collectives": rank.collectives,
        "hosts": to_rank_zero(socket.gethostname()),
        "crowded": transport.cores.crowded,
        "bytes": [4 * length for length in _LENGTHS],
        "seconds": {name: [seconds for seconds, _ in rows] for name, rows in times.items()},
        "wrong": [name for name, rows in times.items() if not all(right for _, right in rows)],
        "link": {"bytes_per_second": rate, "message_seconds": max(0.0, each)} if rate > 0 else None,
    }
