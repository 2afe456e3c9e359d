"""Dropout masks that are a pure function of position, so no layout or rerun changes them.

Each row gets a 32-bit key from (seed, site, sample, head, row). An element survives when a hash
of its row's key and its column reaches a threshold. The C kernels take the keys from here and
repeat only that last hash, in csrc/driver/functions.h.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_COLUMN_STEP = 0x9E3779B1
_HASH_BITS = 24


@dataclass(frozen=True)
class Dropout:
    """One use of dropout: `site` tells the places in the model apart."""

    rate: float
    seed: int
    site: int
    first_sample: int
    first_head: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.rate < 1:
            raise ValueError(f"A dropout rate must be at least 0 and below 1, not {self.rate}")

    @property
    def threshold(self) -> int:
        """Elements whose hash is below this are dropped."""
        return round(self.rate * 2**_HASH_BITS)

    @property
    def scale(self) -> float:
        return 1 / (1 - self.rate)

    def attention_keys(self, batch: int, heads: int, time: int) -> Tensor:
        """Row keys of the attention probabilities, as int32 [batch, heads, time]."""
        return self._keys(batch, range(self.first_head, self.first_head + heads), time)

    def activation_keys(self, batch: int, time: int) -> Tensor:
        """Row keys of an activation, as int32 [batch, time].

        They ignore `first_head`, since every tensor-parallel rank holds the same activation.
        """
        return self._keys(batch, range(1), time)[:, 0]

    def apply(self, x: Tensor, keys: Tensor) -> Tensor:
        """Drop elements of `x`, given one key for each row along its last axis."""
        columns = torch.arange(x.shape[-1], dtype=torch.int32, device=x.device)
        bits = keys.to(x.device).unsqueeze(-1) + columns * _signed(_COLUMN_STEP)
        bits = (bits ^ _shift(bits, 16)) * _signed(0x7FEB352D)
        bits = (bits ^ _shift(bits, 15)) * _signed(0x846CA68B)
        return torch.where(_shift(bits, 32 - _HASH_BITS) >= self.threshold, x * self.scale, 0)

    def _keys(self, batch: int, heads: range, time: int) -> Tensor:
        state = np.zeros(1, np.uint64)
        for number in (self.seed, self.site):
            state = _absorb(state, np.array([number % 2**64], np.uint64))
        for axis in (range(self.first_sample, self.first_sample + batch), heads, range(time)):
            state = _absorb(state[..., None], np.arange(axis.start, axis.stop, dtype=np.uint64))
        return torch.from_numpy(state[0].astype(np.uint32).view(np.int32))


def _absorb(state: np.ndarray, numbers: np.ndarray) -> np.ndarray:
    """Step a SplitMix64 generator to position `numbers`."""
    bits = state + (numbers + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def _signed(word: int) -> int:
    return word - 2**32 if word >= 2**31 else word


def _shift(bits: Tensor, count: int) -> Tensor:
    """A logical right shift, which PyTorch lacks for 32-bit integers."""
    return (bits >> count) & ((1 << (32 - count)) - 1)
