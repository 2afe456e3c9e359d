"""The speeds of one core, and timing this machine's in half a second."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fugaku_llm.kernels import native
from fugaku_llm.planner.workload import Workload

Job = Callable[[], object]

_SECONDS = 0.15
_LONGEST_SIDE = 768
_LOOP_TURNS_PER_CALL = 3000
"""An operator's way through Python and autograd takes as long as an empty loop of this length."""


@dataclass(frozen=True)
class Core:
    flops: float
    """In fp32 matrix products."""
    bytes_per_second: float
    """Read from and written to main memory."""
    call_seconds: float
    """What Python and autograd add to each operator."""

    def slowed(self, factor: float) -> Self:
        return type(self)(
            self.flops / factor, self.bytes_per_second / factor, self.call_seconds * factor
        )


def time_core(work: Workload, cores: int) -> Core:
    """One of as many as the run would keep busy."""
    threads = min(work.train.threads, cores)
    ranks = min(work.parallel.ranks, cores // threads)
    rows, width = min(work.tokens, _LONGEST_SIDE), min(work.architecture.hidden, _LONGEST_SIDE)
    product = _seconds([_product(threads, rows, 2 * width, width) for _ in range(ranks)])
    # Together, more than the last cache holds.
    floats = max(1 << 21, (1 << 25) // (ranks * threads))
    arrays = [np.ones(floats, np.float32) for _ in range(ranks * threads)]
    sweep = _seconds([partial(np.negative, values, out=values) for values in arrays])
    return Core(4 * rows * width**2 / product / threads, 8 * floats / sweep, _seconds([_loop]))


def _product(threads: int, m: int, n: int, k: int) -> Job:
    library = native.load(native.supported_instruction_sets()[0])
    context = native.Context(threads)
    library.fk_default_blocks(context.blocks)
    arrays = [np.ones(shape, np.float32) for shape in ((m, k), (k, n), (m, n))]

    def multiply() -> None:
        a, b, c = (native.Matrix(x.ctypes.data, x.shape[1], native.PLAIN) for x in arrays)
        library.fk_gemm(context, native.Product(m, n, k, a, b, c.data, c.stride))

    return multiply


def _loop() -> None:
    for _ in range(_LOOP_TURNS_PER_CALL):
        pass


def _seconds(jobs: list[Job]) -> float:
    """Of one call, while all the jobs run side by side."""

    def repeat(job: Job) -> float:
        job()
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < _SECONDS or not calls:
            job()
            calls += 1
        return elapsed / calls

    with ThreadPoolExecutor(len(jobs)) as pool:
        return sum(pool.map(repeat, jobs)) / len(jobs)
