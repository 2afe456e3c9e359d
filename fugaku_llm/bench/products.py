"""The matrix products of a linear layer, on our GEMM and on each peer's."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fugaku_llm.kernels.library import Library

PASSES = ("forward", "input gradient", "weight gradient")


@dataclass(frozen=True)
class Layer:
    """Every contestant reads the same operands and writes to memory that is already mapped."""

    x: Tensor
    weight: Tensor
    grad: Tensor

    @classmethod
    def random(cls, library: Library, tokens: int, inputs: int, outputs: int) -> "Layer":
        shapes = (tokens, inputs), (outputs, inputs), (tokens, outputs)
        return cls(*(library.empty(*shape).uniform_(-1, 1) for shape in shapes))

    @property
    def flop(self) -> int:
        """Of each pass."""
        return 2 * len(self.x) * self.weight.numel()

    def operands(self, which: str) -> tuple[Tensor, Tensor]:
        pairs = (self.x, self.weight.T), (self.grad, self.weight), (self.grad.T, self.x)
        return pairs[PASSES.index(which)]

    def contestants(self, library: Library, which: str) -> dict[str, Callable[[], object]]:
        """Ours packs both operands in every call, as the peers do."""
        a, b = self.operands(which)
        out = library.empty(len(a), b.shape[1]).zero_()
        calls: dict[str, Callable[[], object]] = {
            "ours": lambda: library.gemm(a, b, out),
            "torch.mm": lambda: torch.mm(a, b, out=out),
            "OpenBLAS": lambda: np.matmul(a.numpy(), b.numpy(), out=out.numpy()),
        }
        if torch.backends.mkldnn.is_available():
            calls["oneDNN"] = self._onednn(which)
        return calls

    def _onednn(self, which: str) -> Callable[[], object]:
        """Activations are converted beforehand, and results stay in oneDNN's own layout."""
        aten, weight = torch.ops.aten, self.weight
        x, grad = self.x.to_mkldnn(), self.grad.to_mkldnn()
        return (
            lambda: aten.mkldnn_linear(x, weight),
            lambda: aten.mkldnn_linear_backward_input(x.shape, grad, weight),
            lambda: aten.mkldnn_linear_backward_weights(grad, x, weight, False),
        )[PASSES.index(which)]


def fastest_call(call: Callable[[], object], threads: int) -> float:
    """Seconds, from one call or from as many as fit in a twentieth of a second."""
    if threads > 1:
        time.sleep(0.1)  # The last contestant's threads spin for a while before they sleep.
    seconds: list[float] = []
    while sum(seconds) < 0.05:
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)
