"""The learning rate at each step."""

import math
from dataclasses import dataclass
from typing import Self

from fugaku_llm.config.train import TrainSettings

# It must not follow the run's length, or a longer run could not go on from a shorter one.
_WSD_WARMUP_STEPS = 30


@dataclass(frozen=True)
class LearningRateSchedule:
    steps: int
    warmup_steps: int
    lr: float
    min_lr: float
    stable_steps: int | None = None
    """Under `wsd`: those before the decay, which are the same in every longer run."""

    @classmethod
    def of(cls, train: TrainSettings, context: int) -> Self:
        steps = train.total_steps(context)
        warmup, least, stable = steps // 10, train.lr / 10, None
        if train.schedule == "wsd":
            decay = _steps(train, context, train.decay_steps, train.decay_tokens)
            decay = round(train.decay_share * steps) if decay is None else decay
            warmup, least, stable = _WSD_WARMUP_STEPS, 0.0, max(0, steps - decay)
        given = _steps(train, context, train.warmup_steps, train.warmup_tokens)
        least = least if train.min_lr is None else train.min_lr
        return cls(steps, warmup if given is None else given, train.lr, least, stable)

    def rate(self, step: int) -> float:
        """Linear warm-up to `lr`, then the decay to `min_lr`. Steps count from 1."""
        if self.stable_steps is not None:
            # The last step still learns: the line reaches `min_lr` one step later.
            done = max(0, step - self.stable_steps) / (self.steps - self.stable_steps + 1)
            warmth = min(1.0, step / max(1, self.warmup_steps))
            return warmth * (self.lr - (self.lr - self.min_lr) * min(1.0, done))
        if step <= self.warmup_steps:
            return self.lr * step / self.warmup_steps
        done = min(1.0, (step - self.warmup_steps) / max(1, self.steps - self.warmup_steps))
        return self.min_lr + (self.lr - self.min_lr) * (1 + math.cos(math.pi * done)) / 2


def _steps(train: TrainSettings, context: int, steps: int | None, tokens: int | None) -> int | None:
    return steps if tokens is None else train.steps_for(tokens, context)
