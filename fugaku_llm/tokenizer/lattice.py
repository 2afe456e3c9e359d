"""Expectation-maximisation for a fixed unigram vocabulary, which SentencePiece does not offer.

The forward-backward pass runs on many lines at once. Arrays are indexed [position, line].
"""

from collections.abc import Iterator, Sequence

import numpy as np

from fugaku_llm.progress import Progress
from fugaku_llm.tokenizer.unigram import code_points

_CHARACTERS_PER_BATCH = 1 << 17
_CODE_POINTS = 0x110000
# Keeps a piece usable even if the sample never needs it.
_PRIOR_COUNT = 0.01


def reestimate(pieces: Sequence[str], lines: Sequence[str], epochs: int) -> dict[str, float]:
    """Log-probabilities of `pieces`, starting from equal ones. No piece is pruned."""
    lattice = Lattice(pieces)
    scores = np.full(len(pieces), -np.log(len(pieces)))
    with Progress("re-estimate", epochs * sum(map(len, lines)), "char") as progress:
        for _ in range(epochs):
            counts = np.full(len(pieces), _PRIOR_COUNT)
            for batch in _batches(lines):
                counts += lattice.expected_counts(batch, scores)
                progress.advance(sum(map(len, batch)))
            scores = np.log(counts / counts.sum())
    return dict(zip(pieces, scores.tolist(), strict=True))


def _batches(lines: Sequence[str]) -> Iterator[list[str]]:
    """Lines of similar length, the longest first, so that little is padding."""
    ordered = sorted(filter(None, lines), key=len, reverse=True)
    start = 0
    while start < len(ordered):
        count = max(_CHARACTERS_PER_BATCH // len(ordered[start]), 1)
        yield ordered[start : start + count]
        start += count


class Lattice:
    """All the ways to cut lines into `pieces`, which must not hold NUL, the padding."""

    def __init__(self, pieces: Sequence[str]) -> None:
        # Two more ids follow the pieces': for a character without a piece, and for no match.
        self._unknown, self._absent = len(pieces), len(pieces) + 1
        self._longest = max(map(len, pieces))
        # A trie as arrays: node n + 1 is reached by the n-th edge, in order of (parent, character).
        numbers = {piece: number for number, piece in enumerate(pieces)}
        prefixes = {piece[:end] for piece in pieces for end in range(len(piece) + 1)}
        ordered = sorted(prefixes, key=lambda prefix: (len(prefix), prefix))
        nodes = {prefix: node for node, prefix in enumerate(ordered)}
        self._edges = np.array([nodes[p[:-1]] * _CODE_POINTS + ord(p[-1]) for p in ordered[1:]])
        self._piece_at = np.array([numbers.get(prefix, self._absent) for prefix in ordered])

    def expected_counts(self, lines: Sequence[str], scores: np.ndarray) -> np.ndarray:
        """How often each piece occurs, averaged over all segmentations by their probability."""
        matches = self._match(lines)
        # Every path must cross an unknown character or padding, so their score cancels out.
        weights = np.append(scores, [0.0, -np.inf])[matches]
        _, width, count = matches.shape
        steps = np.arange(self._longest)
        forward = np.zeros((width + 1, count))
        backward = np.zeros((width + self._longest, count))
        for end in range(1, width + 1):
            back = steps[:end]
            starts = end - 1 - back
            forward[end] = _log_sum(forward[starts] + weights[back, starts])
        for start in reversed(range(width)):
            following = backward[start + 1 : start + 1 + self._longest]
            backward[start] = _log_sum(weights[:, start] + following)
        step, place, line = found = np.nonzero(matches < self._unknown)
        through = forward[place, line] + weights[found] + backward[place + step + 1, line]
        return np.bincount(matches[found], np.exp(through - forward[width, line]), len(scores))

    def _match(self, lines: Sequence[str]) -> np.ndarray:
        """The id of the piece that starts at each place, indexed [length - 1, position, line]."""
        width, count = max(map(len, lines)), len(lines)
        padded = "".join(line.ljust(width + 1, "\0") for line in lines)
        characters = code_points(padded).reshape(count, width + 1).T.ravel()
        matches = np.full((self._longest, width * count), self._absent, np.int32)
        places = np.arange(width * count)
        nodes = np.zeros(len(places), np.int64)
        for step in range(self._longest):
            keys = nodes * _CODE_POINTS + characters[places + step * count]
            edges = np.minimum(np.searchsorted(self._edges, keys), len(self._edges) - 1)
            alive = self._edges[edges] == keys
            places, nodes = places[alive], edges[alive] + 1
            matches[step, places] = self._piece_at[nodes]
        matches[0, matches[0] == self._absent] = self._unknown
        return matches.reshape(self._longest, width, count)


def _log_sum(terms: np.ndarray) -> np.ndarray:
    largest = terms.max(axis=0)
    return largest + np.log(np.exp(terms - largest).sum(axis=0))
