"""AdamW, in one pass over the weights."""

from dataclasses import dataclass
from typing import Any, ClassVar

from fugaku_llm.kernels import native
from fugaku_llm.train.optimizers.rule import Update


@dataclass(frozen=True)
class AdamW:
    betas: tuple[float, float]
    eps: float
    decay: float
    lr_factor: float = 1.0

    state: ClassVar[tuple[str, ...]] = ("exp_avg", "exp_avg_sq")

    def apply(self, update: Update, weight: Any, grad: Any, *state: Any) -> None:
        kernels, lr, number, scale = update
        settings = native.AdamW(
            lr * self.lr_factor, *self.betas, self.eps, self.decay, number, scale
        )
        kernels.adamw(settings, weight, grad, *state)
