"""Binding each rank, and its threads, to cores of its own."""

import os
import socket
import zlib
from collections.abc import Sequence
from pathlib import Path

import torch
import torch.distributed as dist

from fugaku_llm.collectives.transports.base import Cores


def cores_for(allowed: Sequence[int], position: int, sharers: int, threads: int) -> list[int]:
    """An equal block of the cores that `sharers` ranks have in common, or all if they are too few.

    Spare cores are handed out too, so that two small runs on one machine do not pile up.
    """
    each = len(allowed) // sharers
    return list(allowed if each < threads else allowed[position * each :][:each])


def _threads() -> set[int]:
    return {int(task.name) for task in Path("/proc/self/task").iterdir()}


def bind_to_cores(threads: int, device: torch.device) -> Cores:
    """A collective. Ranks that the launcher has bound already share their cores with nobody."""
    torch.set_num_threads(threads)
    if not hasattr(os, "sched_setaffinity"):
        return Cores(threads)
    allowed = sorted(os.sched_getaffinity(0))
    place = f"{socket.gethostname()} {allowed}".encode()
    places = torch.zeros(dist.get_world_size(), dtype=torch.int64, device=device)
    places[dist.get_rank()] = zlib.crc32(place) << 30 ^ zlib.adler32(place)
    dist.all_reduce(places)
    sharers = (places == places[dist.get_rank()]).nonzero()[:, 0].tolist()
    cores = cores_for(allowed, sharers.index(dist.get_rank()), len(sharers), threads)
    os.sched_setaffinity(0, cores)
    if threads == len(cores) > 1 and threads * len(sharers) <= len(allowed):
        # OpenMP read its own binding variables at import, so pin its workers as they appear. The
        # main thread keeps the whole block, as later threads inherit from it.
        before = _threads()
        torch.ones(threads << 16).sum()
        for worker, core in zip(sorted(_threads() - before), cores[1:], strict=False):
            os.sched_setaffinity(worker, [core])
    crowded = threads * len(sharers) > len(allowed)
    return Cores(threads, spare=len(cores) > threads and not crowded, crowded=crowded)
