"""The learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Self

from fugaku_llm.config.train import TrainSettings


@dataclass(frozen=True)
class LearningRateSchedule:
    steps: int
    warmup_steps: int
    lr: float
    min_lr: float

    @classmethod
    def of(cls, train: TrainSettings, context: int) -> Self:
        steps = train.total_steps(context)
        warmup = steps // 10 if train.warmup_steps is None else train.warmup_steps
        if train.warmup_tokens is not None:
            warmup = train.steps_for(train.warmup_tokens, context)
        return cls(steps, warmup, train.lr, train.lr / 10 if train.min_lr is None else train.min_lr)

    def rate(self, step: int) -> float:
        """Linear warm-up to `lr`, then a cosine that reaches `min_lr`. Steps count from 1."""
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        done = min(1.0, (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps))
        return self.min_lr + (self.lr - self.min_lr) * (1 + math.cos(math.pi * done)) / 2
