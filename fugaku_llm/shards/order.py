"""Which window of which source is sample i, by arithmetic alone: no index is built or stored.

Runs resume by sample number, so changing any result here would silently change their data.
"""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import accumulate
from math import lcm

_ROUNDS = 8


class Blend:
    """Deals positions 0, 1, 2, ... to sources in proportion to their shares, evenly.

    The sources are halved again and again. Of the first n positions that reach a group, its
    first half gets n times its share, rounded. Each halving errs by at most half a position.
    """

    def __init__(self, shares: Sequence[Fraction]) -> None:
        scale = lcm(*(share.denominator for share in shares))
        self._edges = [0, *accumulate(int(share * scale) for share in shares)]

    def locate(self, position: int) -> tuple[int, int]:
        """The source at this position, and how many earlier positions it had."""
        low, high = 0, len(self._edges) - 1
        while high - low > 1:
            middle = (low + high) // 2
            before = self._first_half(position, low, high)
            if self._first_half(position + 1, low, high) > before:
                position, high = before, middle
            else:
                position, low = position - before, middle
        return low, position

    def taken(self, source: int, positions: int) -> int:
        """How many of the first `positions` go to this source."""
        low, high = 0, len(self._edges) - 1
        while high - low > 1:
            middle = (low + high) // 2
            first = self._first_half(positions, low, high)
            if source < middle:
                positions, high = first, middle
            else:
                positions, low = positions - first, middle
        return positions

    def _first_half(self, positions: int, low: int, high: int) -> int:
        if positions == 0:
            return 0  # The only count that reaches a group with no share.
        half = self._edges[(low + high) // 2] - self._edges[low]
        whole = self._edges[high] - self._edges[low]
        return (2 * positions * half + whole) // (2 * whole)


@dataclass(frozen=True)
class Switch:
    """One blend up to a position, and another from there."""

    before: Blend
    after: Blend
    at: int

    def locate(self, position: int) -> tuple[int, int]:
        if position < self.at:
            return self.before.locate(position)
        source, draw = self.after.locate(position - self.at)
        return source, self.before.taken(source, self.at) + draw

    def taken(self, source: int, positions: int) -> int:
        later = self.after.taken(source, max(0, positions - self.at))
        return self.before.taken(source, min(positions, self.at)) + later


def permute(number: int, size: int, key: str) -> int:
    """Where a shuffle of range(size), chosen by `key`, puts `number`.

    A Feistel network shuffles the next power of four; results past `size` go through it again.
    """
    bits = max(((size - 1).bit_length() + 1) // 2, 2)
    mask = (1 << bits) - 1
    while True:
        left, right = number >> bits, number & mask
        for turn in range(_ROUNDS):
            noise = hashlib.blake2b(f"{key}/{turn}/{right}".encode(), digest_size=8).digest()
            left, right = right, (left + int.from_bytes(noise, "little")) & mask
        number = left << bits | right
        if number < size:
            return number


def window_start(draw: int, tokens: int, context: int, key: str) -> int:
    """Where a source's `draw`-th sample starts, in its stream repeated without end.

    That stream is cut every `context` tokens, and the windows that start in one repetition are
    shuffled among themselves. So an epoch predicts every token once, and no remainder is dropped.
    """
    epoch = draw * context // tokens
    first, after = (-(-edge * tokens // context) for edge in (epoch, epoch + 1))
    return (first + permute(draw - first, after - first, f"{key}/{epoch}")) * context
