"""Which held-out tokens get scored."""

import numpy as np

from fugaku_llm.shards.stream import UNSCORED, TokenStream


def spread_window(stream: TokenStream, context: int, count: int, number: int) -> np.ndarray:
    """One of `count` evenly spaced windows of equal length, so that their losses average."""
    start = max(0, len(stream) - context - 1) * number // max(1, count - 1)
    tokens = stream.read(start, context + 1)
    return np.pad(tokens, (0, context + 1 - len(tokens)), constant_values=UNSCORED)


def disjoint_starts(length: int, context: int, most_tokens: int) -> list[int]:
    """Windows that score each token but the first once, or an evenly spaced choice of them."""
    windows = -(-(length - 1) // context)
    count = min(windows, max(1, most_tokens // context))
    return [windows * number // count * context for number in range(count)]
