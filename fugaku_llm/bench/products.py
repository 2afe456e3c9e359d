"""The matrix products of a linear layer, on our GEMM and on each peer's."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from math import prod

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor

from fugaku_llm.bench.race import Job
from fugaku_llm.kernels.block_sizes import tuned_library
from fugaku_llm.kernels.library import Library

PASSES = ("forward", "input gradient", "weight gradient")


def contestants(library: Library) -> list[str]:
    """Ours first. OpenBLAS is the one in NumPy's wheel. In bfloat16, `torch.mm` is oneDNN."""
    if library.number_format != "fp32":
        return ["ours", "torch.mm"]
    blas = np.show_config("dicts")["Build Dependencies"]["blas"]["name"]
    present = {"oneDNN": torch.backends.mkldnn.is_available(), "OpenBLAS": "openblas" in blas}
    return ["ours", "torch.mm", *(name for name in present if present[name])]


@dataclass(frozen=True)
class Layer:
    x: Tensor
    weight: Tensor
    grad: Tensor

    @classmethod
    def random(cls, library: Library, tokens: int, inputs: int, outputs: int) -> "Layer":
        shapes = (tokens, inputs), (outputs, inputs), (tokens, outputs)
        return cls(*(library.empty_activation(*shape).uniform_(-1, 1) for shape in shapes))

    def operands(self, which: str) -> tuple[Tensor, Tensor]:
        pairs = (self.x, self.weight.T), (self.grad, self.weight), (self.grad.T, self.x)
        return pairs[PASSES.index(which)]

    def product(self, name: str, library: Library, which: str) -> Callable[[], object]:
        """Ours packs both operands in every call, as the peers do."""
        if name == "oneDNN":
            return self._onednn(which)
        a, b = self.operands(which)
        out = library.empty_activation(len(a), b.shape[1]).zero_()
        return {
            "ours": lambda: library.gemm(a, b, out),
            "torch.mm": lambda: torch.mm(a, b, out=out),
            "OpenBLAS": lambda: np.matmul(a.numpy(), b.numpy(), out=out.numpy()),
        }[name]

    def _onednn(self, which: str) -> Callable[[], object]:
        """Activations are converted beforehand, and results stay in oneDNN's own layout."""
        aten, weight = torch.ops.aten, self.weight
        x, grad = self.x.to_mkldnn(), self.grad.to_mkldnn()
        return (
            lambda: aten.mkldnn_linear(x, weight),
            lambda: aten.mkldnn_linear_backward_input(x.shape, grad, weight),
            lambda: aten.mkldnn_linear_backward_weights(grad, x, weight, False),
        )[PASSES.index(which)]


@cache
def _set_up(threads: int, kernels: str) -> Library:
    torch.set_num_threads(threads)
    threadpool_limits(threads, "blas")
    return tuned_library(threads, kernels)[0]


def product_job(name: str, threads: int, kernels: str, which: str, *sizes: int) -> Job:
    library = _set_up(threads, kernels)
    product = Layer.random(library, *sizes).product(name, library, which)

    def job() -> None:
        product()

    # The first call generates code and maps memory, which only a huge product makes negligible.
    if 2 * prod(sizes) < 1e10 * threads:
        job()
    return job
