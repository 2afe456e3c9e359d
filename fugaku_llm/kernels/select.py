"""Choose between our kernels and PyTorch's."""

import time
from typing import Literal

import torch

from fugaku_llm.kernels.plain import Kernels


def select_kernels(
    name: Literal["tuned", "torch"],
    *,
    dtype: torch.dtype,
    device: torch.device | str,
    threads: int,
    keep_packed: bool = True,
) -> Kernels:
    """The operators for a run. Their description says which were chosen, and why."""
    if name == "torch":
        return Kernels("PyTorch's (kernels: torch)")
    return Kernels("PyTorch's (the tuned kernels are not built yet)")


def measure_peak(threads: int) -> float:
    """FLOP/s of PyTorch's matrix product, until the C library measures the multiply-add peak."""
    a = torch.ones(512, 512)
    seconds = []
    for _ in range(5):
        start = time.perf_counter()
        a @ a
        seconds.append(time.perf_counter() - start)
    return 2 * 512**3 / min(seconds)
