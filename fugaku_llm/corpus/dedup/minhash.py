"""MinHash signatures of character shingles, for many texts at once.

Plain MinHash hashes each shingle once per slot. Here a round hashes it once and offers the value to
one slot, and only texts with a slot still empty take another round: the "fast similarity sketch"
of Dahlgaard, Knudsen and Thorup. Two texts agree in a slot with the same probability as before,
their Jaccard similarity, and a long text costs one hash per shingle in place of 128.
"""

from collections.abc import Sequence

import numpy as np

from fugaku_llm.corpus.hashing import code_points, mix, ngram_hashes

_ROUNDS = 24
_EMPTY = np.uint64(2**64 - 1)
_VALUE_BITS = 56


def signatures(texts: Sequence[str], shingle: int, slots: int) -> np.ndarray:
    """One row of `slots` (a power of two, up to 256) values per text."""
    hashes, counts = _shingles(texts, shingle)
    table = np.full((len(texts), slots), _EMPTY)
    unfinished = np.arange(len(texts))
    for number in range(_ROUNDS):
        values = mix(hashes, number)
        places = (values & np.uint64(slots - 1)).view(np.int64)
        places += np.repeat(unfinished * slots, counts)
        np.minimum.at(table.reshape(-1), places, _ranked(values, number))
        has_gap = (table[unfinished] == _EMPTY).any(axis=1)
        if not has_gap.any():
            return table
        if not has_gap.all():
            hashes = hashes[np.repeat(has_gap, counts)]
            unfinished, counts = unfinished[has_gap], counts[has_gap]
    # Texts of very few distinct shingles fill their last slots by plain MinHash.
    starts = np.cumsum(counts) - counts
    for slot in np.flatnonzero((table[unfinished] == _EMPTY).any(axis=0)).tolist():
        least = _ranked(np.minimum.reduceat(mix(hashes, _ROUNDS + slot), starts), _ROUNDS)
        table[unfinished, slot] = np.minimum(table[unfinished, slot], least)
    return table


def _ranked(values: np.ndarray, round_number: int) -> np.ndarray:
    """Put the round in the top bits, so that a later round never displaces an earlier one."""
    values >>= np.uint64(64 - _VALUE_BITS)
    values |= np.uint64(round_number << _VALUE_BITS)
    return values


def _shingles(texts: Sequence[str], shingle: int) -> tuple[np.ndarray, np.ndarray]:
    """All the texts' shingles in one array, and how many each has. A short text has one."""
    padded = [text.ljust(shingle, "\0") for text in texts]
    lengths = np.fromiter(map(len, padded), np.int64)
    hashes = ngram_hashes(code_points("".join(padded)), shingle)
    within_one_text = np.ones(len(hashes), bool)
    within_one_text[np.cumsum(lengths)[:-1, None] - np.arange(1, shingle)] = False
    return hashes[within_one_text], lengths - shingle + 1
