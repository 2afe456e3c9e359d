"""Ranks on this machine, forked so that they share one import of torch."""

import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from typing import Any

import torch
import torch.distributed as dist

from fugaku_llm.processes import signal_on_parent_death


def fork_ranks(size: int, work: Callable[[int, dist.Store], Any]) -> list[Any]:
    """What `work(rank, store)` returns on each rank. If one fails, all are stopped."""
    context = multiprocessing.get_context("fork")
    processes, waiting, results = [], {}, [None] * size
    with tempfile.TemporaryDirectory() as folder:
        try:
            for rank in range(size):
                reader, writer = context.Pipe(duplex=False)
                arguments = (work, rank, f"{folder}/store", writer)
                process = context.Process(target=_run_rank, args=arguments, name=f"rank {rank}")
                process.start()
                writer.close()
                processes.append(process)
                waiting[reader] = rank
            while waiting:
                for reader in wait(list(waiting)):  # type: ignore[assignment]
                    rank = waiting.pop(reader)
                    try:
                        results[rank] = reader.recv()
                    except EOFError:
                        raise RuntimeError(f"Rank {rank} failed: see its message above.") from None
        finally:
            for process in processes:
                process.kill()
                process.join()
    return results


def _run_rank(
    work: Callable[[int, dist.Store], Any], rank: int, store_file: str, result: Connection
) -> None:
    signal_on_parent_death(signal.SIGKILL)
    if sys.platform == "linux":
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    torch.set_num_threads(1)
    result.send(work(rank, dist.FileStore(store_file)))
