"""Hashes of every run of characters in a text, in a few passes over whole arrays."""

import numpy as np

_BASE = np.uint64(0x9E3779B97F4A7C15)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), np.uint32)


def ngram_hashes(symbols: np.ndarray, width: int) -> np.ndarray:
    """A polynomial hash of each `width` symbols in a row, built by doubling. Not yet mixed."""
    if width == 1:
        return symbols.astype(np.uint64)
    if len(symbols) < width:
        return np.empty(0, np.uint64)
    half = width // 2
    halves = ngram_hashes(symbols, half)
    hashes = halves[:-half] * np.uint64(pow(int(_BASE), half, 2**64))
    hashes += halves[half:]
    return extend(hashes, symbols, width) if width % 2 else hashes


def extend(hashes: np.ndarray, symbols: np.ndarray, width: int) -> np.ndarray:
    """The hashes of `width` symbols, from those of one symbol fewer."""
    longer = hashes[:-1] * _BASE
    longer += symbols[width - 1 :]
    return longer


def mix(values: np.ndarray, seed: int) -> np.ndarray:
    """SplitMix64's finaliser: every bit of the result depends on every bit of a value and seed."""
    mixed = values + np.uint64((seed + 1) * int(_BASE) % 2**64)
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


class Needles:
    """Hashes to look for among very many."""

    def __init__(self, hashes: np.ndarray) -> None:
        self.hashes = np.unique(hashes)
        bits = min(28, len(self.hashes).bit_length() + 5)
        self._shift = np.uint64(64 - bits)
        self._likely = np.zeros(1 << bits, bool)
        self._likely[self.hashes >> self._shift] = True

    def find(self, haystack: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places in `haystack` that hold one, and its place in `hashes`."""
        places = np.flatnonzero(self._likely[(haystack >> self._shift).view(np.int64)])
        numbers = self.hashes.searchsorted(haystack[places]).clip(max=len(self.hashes) - 1)
        hit = self.hashes[numbers] == haystack[places]
        return places[hit], numbers[hit]
