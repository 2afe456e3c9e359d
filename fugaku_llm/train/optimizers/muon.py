"""Muon (Jordan et al., 2024): Nesterov momentum, with each matrix's step orthogonalised.

The step is scaled to the size of AdamW's (Liu et al., 2025), so one rate and decay serve both.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from fugaku_llm.model.matrix import Matrix
from fugaku_llm.train.optimizers.rule import Update, WholeMatrixRule

if TYPE_CHECKING:
    from torch import Tensor

    from fugaku_llm.kernels.plain import Kernels

_A, _B, _C = 3.4445, -4.7750, 2.0315
# With X scaled so, and G its Gram matrix, an iteration multiplies X by (G + shift)² + rest. That
# leaves nothing but products and sums on a diagonal.
_SCALE, _SHIFT, _REST = _C**0.25, _B / (2 * _C**0.5), _A - _B**2 / (4 * _C)
_LEAST_NORM = 1e-7
_ADAMW_RMS = 0.2


def _runs(short: int, long: int, rounded: bool) -> tuple[int, ...]:
    """The five iterations, in runs that work on the Gram matrix alone.

    That spares an oblong matrix its large products. But errors grow twelvefold with each
    iteration of a run, so runs are short, and 16-bit products have none.
    """
    return (2, 3) if 2 * long >= 3 * short and not rounded else (1,) * 5


def orthogonalise(matrix: "Tensor", kernels: "Kernels", gain: float = 1.0) -> None:
    """Newton-Schulz, in place: bring the singular values near to `gain`."""
    tall, short = matrix.shape[0] > matrix.shape[1], min(matrix.shape)
    runs = _runs(short, max(matrix.shape), kernels.rounds_operands)
    x, spare = (kernels.scratch(matrix, *matrix.shape, operand=True) for _ in range(2))
    gram, factor = (kernels.scratch(matrix, short, short) for _ in range(2))
    gram_diagonal, factor_diagonal = gram.diagonal(), factor.diagonal()

    def polynomial() -> None:
        gram_diagonal.add_(_SHIFT)
        kernels.product(gram, gram, factor, symmetric=True)
        factor_diagonal.add_(_REST)

    def symmetric(a: "Tensor", b: "Tensor") -> "Tensor":
        """All these are polynomials of one symmetric matrix, and so are their products."""
        return kernels.product(a, b, kernels.scratch(matrix, short, short), symmetric=True)

    x.copy_(matrix.mul_(_SCALE / matrix.norm().clamp(min=_LEAST_NORM)))
    for number, run in enumerate(runs, 1):
        kernels.product(*((x.T, x) if tall else (x, x.T)), gram, symmetric=True)
        polynomial()
        total = factor.clone() if run > 1 else factor
        for _ in range(run - 1):
            gram_diagonal.sub_(_SHIFT)
            kernels.product(symmetric(factor, gram), factor, gram, symmetric=True)
            polynomial()
            total = symmetric(factor, total)
        if number == len(runs):
            total, spare = total.mul_(gain / _SCALE), matrix
        x, spare = kernels.product(*((x, total) if tall else (total, x)), spare), x


def flop_of(matrix: Matrix, rounded: bool) -> int:
    """Of one step. Our fp32 GEMM computes half of a symmetric product."""
    total, halves = 0, 2 if rounded else 1
    for short, long in map(sorted, matrix.projections()):
        for run in _runs(short, long, rounded):
            total += short**2 * (2 * long + halves * (long + (4 * run - 3) * short))
    return total


@dataclass(frozen=True)
class Muon(WholeMatrixRule):
    momentum: float
    decay: float

    state: ClassVar[tuple[str, ...]] = ("momentum",)

    def prepare(self, update: Update, grad: "Tensor", *state: "Tensor") -> None:
        fresh = grad.mul_((1 - self.momentum) * update.scale)
        (mean,) = state
        fresh.add_(mean.mul_(self.momentum).add_(fresh), alpha=self.momentum)

    def cost(self, matrix: Matrix) -> float:
        return flop_of(matrix, rounded=False)

    def transform(self, kernels: "Kernels", matrix: Matrix, whole: "Tensor") -> None:
        sizes = matrix.fused or (matrix.rows,)
        for part in whole.view(-1, sum(sizes), matrix.columns).split(sizes, 1):
            x = part.flatten(0, 1).contiguous()
            orthogonalise(x, kernels, _ADAMW_RMS * max(x.shape) ** 0.5)
            if not part.is_contiguous():
                part.copy_(x.view_as(part))

    def apply(self, update: Update, weight: "Tensor", grad: "Tensor", *state: "Tensor") -> None:
        weight.mul_(1 - update.lr * self.decay).sub_(grad, alpha=update.lr)
