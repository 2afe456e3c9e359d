"""The speeds of one core, and timing this machine's in half a second."""

import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from fugaku_llm.errors import UserError
from fugaku_llm.kernels import native
from fugaku_llm.kernels.build import number_format
from fugaku_llm.kernels.native import WORTHWHILE
from fugaku_llm.planner.workload import Workload

Job = Callable[[], object]

_SECONDS = 0.15
_LONGEST_SIDE = 768
_LOOP_TURNS_PER_CALL = 3000
"""An operator's way through Python and autograd takes as long as an empty loop of this length."""


@dataclass(frozen=True)
class Core:
    flops: float
    """In matrix products, whose number format is `products`."""
    bytes_per_second: float
    """Read from and written to main memory."""
    call_seconds: float
    """What Python and autograd add to each operator."""
    products: str = "fp32"

    def slowed(self, factor: float) -> Self:
        speeds = self.flops / factor, self.bytes_per_second / factor, self.call_seconds * factor
        return type(self)(*speeds, self.products)


def chosen_format(work: Workload, rates: dict[str, float]) -> str:
    """The one that training would take, given the rate of products in each."""
    best = max(rates, key=rates.__getitem__)
    return best if _may_choose(work) and rates[best] >= WORTHWHILE * rates["fp32"] else "fp32"


def _may_choose(work: Workload) -> bool:
    return work.tuned and work.train.precision == "auto"


def time_core(work: Workload, cores: int) -> Core:
    """One of as many as the run would keep busy."""
    threads = min(work.train.threads, cores)
    ranks = min(work.parallel.ranks, cores // threads)
    rows, width = min(work.tokens, _LONGEST_SIDE), min(work.architecture.hidden, _LONGEST_SIDE)
    narrow = native.supported_instruction_sets(narrow=True) if _may_choose(work) else []
    rates = defaultdict[str, float](float)
    for name in native.supported_instruction_sets()[:1] + narrow:
        with suppress(UserError) if name in narrow else nullcontext():  # It may not compile.
            jobs = [_product(name, threads, rows, 2 * width, width) for _ in range(ranks)]
            rate = 4 * rows * width**2 / _seconds(jobs) / threads
            rates[number_format(name)] = max(rates[number_format(name)], rate)
    products = chosen_format(work, rates)
    # Together, more than the last cache holds.
    floats = max(1 << 21, (1 << 25) // (ranks * threads))
    arrays = [np.ones(floats, np.float32) for _ in range(ranks * threads)]
    sweep = _seconds([partial(np.negative, values, out=values) for values in arrays])
    return Core(rates[products], 8 * floats / sweep, _seconds([_loop]), products)


def _product(instruction_set: str, threads: int, m: int, n: int, k: int) -> Job:
    library = native.load(instruction_set)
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
    """Of one call, while all the jobs run side by side. Ranks go at the slowest one's pace."""

    def repeat(job: Job) -> float:
        job()
        calls, started = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - started) < _SECONDS or not calls:
            job()
            calls += 1
        return elapsed / calls

    with ThreadPoolExecutor(len(jobs)) as pool:
        return max(pool.map(repeat, jobs))
