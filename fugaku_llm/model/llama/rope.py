"""Rotary positions: how fast each pair of a head's elements turns."""

import math
from typing import Literal

import numpy as np

from fugaku_llm.config.base import Positive, Record


class Rope(Record):
    """The names are those of Transformers' `rope_parameters`."""

    rope_type: Literal["default", "linear", "llama3", "yarn"] = "default"
    rope_theta: Positive = 10_000.0
    factor: Positive | None = None
    original_max_position_embeddings: int | None = None
    low_freq_factor: Positive | None = None
    high_freq_factor: Positive | None = None
    attention_factor: Positive | None = None
    beta_fast: Positive | None = None
    beta_slow: Positive | None = None
    mscale: float | None = None
    mscale_all_dim: float | None = None
    truncate: bool | None = None

    def slowdown(self, head_size: int) -> np.ndarray:
        """What scaling divides each pair's frequency by."""
        pairs, context = np.arange(head_size // 2), self.original_max_position_embeddings or 0
        unscaled = np.zeros(len(pairs))
        if self.rope_type == "llama3":
            assert self.low_freq_factor and self.high_freq_factor
            turns = context / (2 * math.pi) / self.rope_theta ** (2 * pairs / head_size)
            span = self.high_freq_factor - self.low_freq_factor
            unscaled = (turns - self.low_freq_factor) / (span or 1e-9)
        elif self.rope_type == "yarn":
            # The pairs that turn so many times within the original context.
            low, high = (
                head_size / 2 * math.log(context / (2 * math.pi * turns), self.rope_theta)
                for turns in (self.beta_fast or 32, self.beta_slow or 1)
            )
            if self.truncate is not False:
                low, high = math.floor(low), math.ceil(high)
            low, high = max(low, 0), min(high, head_size - 1)
            unscaled = 1 - (pairs - low) / (high - low or 1e-3)
        unscaled = unscaled.clip(0, 1)
        factor = self.factor if self.factor and self.rope_type != "default" else 1
        return (1 / (unscaled + (1 - unscaled) / factor)).astype(np.float32)

    def amplitude(self) -> float:
        """What cosines and sines are multiplied by."""
        if self.rope_type != "yarn":
            return 1.0
        growth = 0.1 * math.log(max(1, self.factor or 1))
        if self.mscale and self.mscale_all_dim and not self.attention_factor:
            return (1 + growth * self.mscale) / (1 + growth * self.mscale_all_dim)
        return self.attention_factor or 1 + growth
