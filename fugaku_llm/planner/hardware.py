"""What the planner assumes of a machine, and where each assumption comes from."""

import os
from dataclasses import dataclass, replace
from typing import Self

import psutil

from fugaku_llm.cluster.machine import Machine
from fugaku_llm.collectives.cost import MPI_SWITCH, SHARED_MEMORY, TOFU, Fabric
from fugaku_llm.planner.core import Core, chosen_format, time_core
from fugaku_llm.planner.workload import Workload

# BLIS and Fujitsu's SSL2 reach about this on 48 A64FX cores, on matrices of 2,600 rows.
_GEMM_SHARE_OF_PEAK = 0.7
# A guess: the same, less the drain of fp16 sums and the scaling of operands.
_NARROW_GEMM_SHARE_OF_PEAK = 0.55
_STREAM_SHARE_OF_PEAK = 0.6
_BYTES_PER_SECOND_PER_CORE = 5e9
# Ten times what a desktop core takes: a guess, meant for the A64FX.
_CALL_SECONDS = 400e-6
_TOFU_BASIS = "assumed: Tofu D's published put times, on rings that no other group shares"


@dataclass(frozen=True)
class Hardware:
    name: str
    cores: int
    """Of one node."""
    memory_bytes: int
    """That one node's ranks may use together."""
    core: Core
    core_basis: str
    fabric: Fabric
    fabric_basis: str
    alone: bool = False
    """All ranks run on one node, however few its cores."""

    @classmethod
    def _here(cls, work: Workload) -> Self:
        """This machine, with whatever else it is doing now."""
        cores = len(os.sched_getaffinity(0))
        core = time_core(work, cores)
        parallel = work.parallel
        if parallel.collectives == "native" or parallel.transport == "gloo":
            # Fitted to Gloo over TCP, whose threads take the ranks' own cores.
            rate, call = core.bytes_per_second / 90, core.call_seconds
            loopback = Fabric(rate, call, 6 * call, interfaces=1)
        else:  # The copies are counted apart, and this is their way between the cores' caches.
            loopback = replace(SHARED_MEMORY, bytes_per_second=core.bytes_per_second)
        return cls(
            "this machine",
            cores,
            psutil.virtual_memory().total,
            core,
            "timed on this machine just now",
            loopback,
            "assumed from this machine's memory speed",
            alone=True,
        )

    @classmethod
    def of(cls, machine: Machine | None, work: Workload) -> Self:
        """From a queue table, or else this machine. Without a peak, cores count as ours."""
        if machine is None:
            return cls._here(work)
        node = machine.compute
        if "fp32" in node.peak_gflops:
            speed = _STREAM_SHARE_OF_PEAK * (1e9 * (node.memory_gb_per_second or 0)) / node.cores
            shares = dict.fromkeys(("bf16", "fp16"), _NARROW_GEMM_SHARE_OF_PEAK)
            shares["fp32"] = _GEMM_SHARE_OF_PEAK
            rates = {key: shares[key] * node.peak_gflops.get(key, 0) for key in shares}
            products = chosen_format(work, rates)
            flops = 1e9 * rates[products] / node.cores
            core = Core(flops, speed or _BYTES_PER_SECOND_PER_CORE, _CALL_SECONDS, products)
            basis = f"assumed: products reach {shares[products]:.0%} of the node's {products} peak"
        else:
            core = time_core(work, 1)
            basis = "timed on this machine, since the queue table gives no peak_gflops"
        links = MPI_SWITCH, "assumed: a fast switch"
        if node.network == "tofu":
            links = TOFU, _TOFU_BASIS
        return cls(machine.name, node.cores, node.memory_bytes, core, basis, *links)

    def running(self, work: Workload) -> Workload:
        """With the number format that this hardware gives it."""
        return replace(work, products=self.core.products)

    def ranks_per_node(self, work: Workload) -> int:
        ranks = work.parallel.ranks
        return ranks if self.alone else min(ranks, max(1, self.cores // work.train.threads))

    def nodes(self, work: Workload) -> int:
        return -(-work.parallel.ranks // self.ranks_per_node(work))
