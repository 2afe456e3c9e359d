"""Samples read by threads before they are needed, so that no step waits for the file system."""

import os
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice

import numpy as np

from fugaku_llm.shards.data import Samples

_READS_PER_HOST, _FEWEST_THREADS = 64, 4


def reading_threads(readers: int, threads_per_rank: int) -> int:
    """Each holds a file open, of which a node may have only so many."""
    on_host = max(1, min(readers, (os.cpu_count() or 1) // threads_per_rank))
    return max(_FEWEST_THREADS, _READS_PER_HOST // on_host)


class ReadAhead:
    """`samples`, for whoever asks in the order of `numbers`. Any other is read on the spot."""

    def __init__(self, samples: Samples, numbers: Iterable[int], ahead: int, threads: int) -> None:
        self._samples, self._numbers = samples, iter(numbers)
        self._pool = ThreadPoolExecutor(threads, "read-ahead")
        self._coming: deque[tuple[int, Future[np.ndarray]]] = deque()
        self._order(max(ahead, threads))

    def _order(self, count: int) -> None:
        for number in islice(self._numbers, count):
            self._coming.append((number, self._pool.submit(self._samples, number)))

    def __call__(self, number: int) -> np.ndarray:
        if not self._coming or self._coming[0][0] != number:
            return self._samples(number)
        self._order(1)
        return self._coming.popleft()[1].result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
