"""The machine under the trainer: its memory, and its speed in each precision."""

import ctypes
import resource
import sys
import time

import torch

_SLOW_FACTOR = 1.5
_M_MMAP_THRESHOLD = -3


def give_freed_memory_back() -> None:
    """ZeRO 2 and 3 free weights and gradients, which glibc would keep as holes in its heap."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 256 << 10)


def peak_memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak if sys.platform == "darwin" else peak * 1024


def _product_seconds(dtype: torch.dtype) -> float:
    matrix = torch.ones(256, 256, dtype=dtype)
    times = []
    for _ in range(3):
        started = time.perf_counter()
        torch.nn.functional.linear(matrix, matrix) @ matrix
        times.append(time.perf_counter() - started)
    return min(times)


def time_over_fp32(dtype: torch.dtype) -> float:
    """Of PyTorch's products. A CPU's flags do not tell whether it has fast code for them."""
    return _product_seconds(dtype) / _product_seconds(torch.float32)


def precision_warning(precision: str, dtype: torch.dtype) -> str | None:
    if dtype == torch.float32 or (factor := time_over_fp32(dtype)) < _SLOW_FACTOR:
        return None
    return (
        f"train.precision: on this CPU, {precision} matrix products take {factor:.0f} times as "
        "long as fp32. Use auto or fp32 unless memory is the limit."
    )
