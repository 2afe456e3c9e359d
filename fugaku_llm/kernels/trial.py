"""A short trial of this processor's 16-bit products against its fp32 ones.

A feature flag proves nothing: some processors have the instruction, and lose by it.
"""

import math
import time

import torch
from torch import Tensor

from fugaku_llm.errors import UserError
from fugaku_llm.kernels.block_sizes import tuned_library
from fugaku_llm.kernels.library import Heads, Library
from fugaku_llm.kernels.native import WORTHWHILE, load, supported_instruction_sets
from fugaku_llm.progress import log

_ROUNDS, _WIDTH, _TOKENS_A_THREAD = 7, 768, 128
# Rounding costs about 0.3%.
_MOST_ERROR = 0.02


def _work(library: Library, x: Tensor, weight: Tensor) -> list[Tensor]:
    """A layer's three products."""
    return [library.gemm(x, weight.T), library.gemm(x, weight), library.gemm(x.T, x)]


def _attend(library: Library, x: Tensor) -> list[Tensor]:
    qkv, heads = x[None, :100], Heads(4)
    out, log_sums = library.attention(qkv, heads, None)
    return [out, library.attention_gradient(out, qkv, out, log_sums, heads, None)]


def _candidates(threads: int) -> list[Library]:
    libraries = []
    for name in supported_instruction_sets(narrow=True):
        try:
            load(name)
        except UserError:
            log.warning("This processor has %s, but its kernels could not be compiled.", name)
        else:
            libraries.append(tuned_library(threads, name)[0])
    return libraries


def relative_times(threads: int) -> dict[str, float]:
    """For each 16-bit instruction set that gives right results here, its time over fp32's."""
    if not (candidates := _candidates(threads)):
        return {}
    wide, generator = tuned_library(threads)[0], torch.Generator().manual_seed(0)
    x = torch.randn(_TOKENS_A_THREAD * threads, _WIDTH, generator=generator)
    weight = torch.randn(_WIDTH, _WIDTH, generator=generator)
    expected, inputs = _work(wide, x, weight) + _attend(wide, x), {wide: x}
    for library in candidates:
        own = x.to(library.activation)
        pairs = zip(_work(library, own, weight) + _attend(library, own), expected, strict=True)
        if all((found - right).norm() < _MOST_ERROR * right.norm() for found, right in pairs):
            inputs[library] = own
        else:
            log.warning("The %s kernels give wrong results here.", library.instruction_set)
    seconds = dict.fromkeys(inputs, math.inf)
    for _ in range(_ROUNDS):
        for library, own in inputs.items():
            start = time.perf_counter()
            _work(library, own, weight)
            seconds[library] = min(seconds[library], time.perf_counter() - start)
    unit = seconds.pop(wide)
    return {library.instruction_set: own / unit for library, own in seconds.items()}


def fastest(times: dict[str, float]) -> str | None:
    """The instruction set to train on, or None for fp32."""
    gaining = [name for name in times if times[name] * WORTHWHILE <= 1]
    return min(gaining, key=times.__getitem__, default=None)


def library_for(precision: str, threads: int) -> tuple[Library, str]:
    """What one process takes at `auto` or `fp32`, and words that say which."""
    return tuned_library(threads, fastest(relative_times(threads)) if precision == "auto" else None)
