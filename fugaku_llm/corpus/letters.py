"""Finding one text in another, whatever their case, width, spacing and punctuation."""

import unicodedata

import numpy as np

from fugaku_llm.corpus.hashing import code_points, mix

_FILTER_BITS = 23

# Each character in lower case and without its width or accents, and how many letters it counts as.
# A look-up is many times faster than normalising the text. The last entry, a space, stands for all
# higher code points.
_BASES = [unicodedata.normalize("NFKD", chr(code)).lower()[0] for code in [*range(0x10000), 0x20]]
_FOLDED = np.fromiter(map(ord, _BASES), np.uint32)
_WEIGHTS = np.fromiter(map(str.isalnum, _BASES), np.uint8) << (_FOLDED >= 0x3000)
# Hangul would lose all but its first consonant.
_FOLDED[0xAC00:0xD7A4] = np.arange(0xAC00, 0xD7A4)


def letters_of(text: str) -> np.ndarray:
    """The letters and digits alone. A kana or kanji stands twice, as it tells about as much."""
    symbols = code_points(text)
    return _FOLDED.take(symbols, mode="clip").repeat(_WEIGHTS.take(symbols, mode="clip"))


class HashSet:
    """A sorted array behind a table of flags, which turns most look-ups away in one read."""

    def __init__(self, hashes: np.ndarray) -> None:
        self._sorted = np.sort(hashes)
        self._bits = max(_FILTER_BITS, len(hashes).bit_length() + 3)
        self._flags = np.zeros(2**self._bits, bool)
        self._flags[self._places(hashes)] = True

    def _places(self, hashes: np.ndarray) -> np.ndarray:
        return (mix(hashes, 0) >> np.uint64(64 - self._bits)).view(np.int64)

    def find(self, hashes: np.ndarray) -> np.ndarray:
        """Positions of the given hashes that are in the set."""
        likely = np.flatnonzero(self._flags.take(self._places(hashes)))
        nearest = self._sorted.take(self._sorted.searchsorted(hashes[likely]), mode="clip")
        return likely[nearest == hashes[likely]]
