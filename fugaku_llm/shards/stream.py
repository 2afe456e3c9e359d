"""Several shards read as one run of tokens."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from fugaku_llm.shards.shard import Shard

UNSCORED = -100
"""A target that counts for nothing in the loss."""


class TokenStream:
    """Documents end to end. Nothing is opened until it is read."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self._shards = shards
        self.documents = sum(shard.documents for shard in shards)
        self._starts = [0, *accumulate(shard.tokens for shard in shards)]

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, start: int, count: int) -> NDArray[np.int64]:
        """`count` tokens from `start`, or fewer where the stream ends, like a slice."""
        if start < 0 or count < 0:
            raise ValueError(f"cannot read {count} tokens from position {start}")
        stop = min(start + count, len(self))
        pieces = [np.empty(0, np.int64)]
        while start < stop:
            number = bisect_right(self._starts, start) - 1
            taken = min(stop, self._starts[number + 1]) - start
            pieces.append(self._shards[number].read(start - self._starts[number], taken))
            start += taken
        return np.concatenate(pieces, dtype=np.int64)

    def read_around(self, start: int, count: int) -> NDArray[np.int64]:
        """`count` tokens of the stream repeated without end."""
        start %= len(self)
        tail = self.read(start, count)
        missing = count - len(tail)
        return np.concatenate([tail, np.resize(self.read(0, missing), missing)])
