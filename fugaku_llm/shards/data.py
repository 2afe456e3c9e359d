"""What training asks of its data."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np

Samples = Callable[[int], np.ndarray]
"""From a global index to a window of context + 1 token ids, which may end in -100s, or to two
rows of `context`: inputs and targets. A target of -100 is not scored."""


class HeldOutSet(NamedTuple):
    source: str
    samples: Samples
    batches: int


class TrainingData(Protocol):
    uneven: bool
    """Whether samples differ in how many of their targets are scored."""

    def sample(self, number: int) -> np.ndarray: ...

    def heldout_sets(self, global_batch: int, batches: int) -> Iterator[HeldOutSet]:
        """`batches` limits a source that is too large to score whole."""
