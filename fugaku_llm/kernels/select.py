"""Choose between our kernels and PyTorch's."""

from typing import Literal

import torch

from fugaku_llm.kernels.block_sizes import tuned_library
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.kernels.tuned import TunedKernels


def select_kernels(
    name: Literal["tuned", "torch"],
    *,
    dtype: torch.dtype,
    device: torch.device | str,
    threads: int,
    instruction_set: str | None = None,
    keep_packed: bool = True,
    accumulate_in_place: bool = False,
) -> Kernels:
    """The operators for a run. Their description says which were chosen, and why.

    `instruction_set` may name one with 16-bit products, whose weights are still fp32.
    `keep_packed` holds two packed copies of each weight until `weights_changed`, which pays when
    several micro-batches use them. `accumulate_in_place` lets backward write parameters' `.grad`
    itself, so `torch.autograd.grad` and hooks on those parameters no longer see the gradients.
    """
    if name == "torch":
        return Kernels("PyTorch's (as configured)")
    if (kind := torch.device(device).type) != "cpu":
        return Kernels(f"PyTorch's (the tuned kernels run on CPUs, not on {kind})")
    if dtype != torch.float32:
        precision = str(dtype).removeprefix("torch.")
        return Kernels(f"PyTorch's (the tuned kernels take weights in float32, not in {precision})")
    library, details = tuned_library(threads, instruction_set)
    if library.instruction_set == "portable":
        details += "; this processor has no instruction set that the kernels are tuned for"
    return TunedKernels(
        library,
        f"tuned ({details})",
        keep_packed=keep_packed,
        accumulate_in_place=accumulate_in_place,
    )


def measure_peak(threads: int, instruction_set: str | None = None) -> float:
    """The multiply-add peak of that many threads, in FLOP/s. By default in fp32."""
    return Library(threads, instruction_set).measure_peak()
