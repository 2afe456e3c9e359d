"""The map step. Each document gives entries: a key that its copies share, and a proof.

The proof travels with the key, so the reduce step confirms a pair without fetching anything.
"""

from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import numpy as np
from xxhash import xxh3_128_digest

from fugaku_llm.config.stages import NearDedupOptions
from fugaku_llm.corpus.dedup.minhash import signatures
from fugaku_llm.corpus.hashing import mix

# Small enough for a batch's arrays to stay in the second-level cache.
_BATCH_CHARACTERS = 40_000
_BATCH_DOCUMENTS = 512

_SLOTS = 128
_LEAST_CHANCE_AT_THRESHOLD = 0.9
# Unrelated texts share most short shingles once they are long enough for their alphabet: two
# tables of digits, say, or two very long books. Long texts must share some long shingles too.
_LONG_TEXT = 1000
_LONG_SHINGLE_FACTOR = 4
_LONG_SLOTS = 16
_LEAST_LONG_MATCHES = 2


class Keys(Protocol):
    entry: np.dtype
    per_document: int

    def entries(self, texts: Iterable[tuple[int, str]]) -> Iterator[np.ndarray]:
        """Entries of numbered texts, in the order of their numbers."""

    def confirms(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """For pairs of proofs whose keys are equal, whether the documents are copies."""


def keys_for(use: str, options: dict[str, Any]) -> Keys:
    return ExactKeys() if use == "dedup" else NearKeys(NearDedupOptions(**options))


def _entry(proof_bytes: int) -> np.dtype:
    return np.dtype([("key", "<u8"), ("address", "<u8"), ("proof", "u1", proof_bytes)])


def _batches(texts: Iterable[tuple[int, str]]) -> Iterator[tuple[list[int], list[str]]]:
    rows: list[int] = []
    batch: list[str] = []
    characters = 0
    for row, text in texts:
        rows.append(row)
        batch.append(text)
        characters += len(text)
        if characters >= _BATCH_CHARACTERS or len(rows) == _BATCH_DOCUMENTS:
            yield rows, batch
            rows, batch, characters = [], [], 0
    if rows:
        yield rows, batch


class ExactKeys:
    """Half of a 128-bit hash is the key, and the other half the proof."""

    entry, per_document = _entry(8), 1

    def entries(self, texts: Iterable[tuple[int, str]]) -> Iterator[np.ndarray]:
        for rows, batch in _batches(texts):
            digests = b"".join(xxh3_128_digest(text.encode()) for text in batch)
            halves = np.frombuffer(digests, "<u8").reshape(-1, 2)
            entries = np.empty(len(rows), self.entry)
            entries["key"], entries["address"] = halves[:, 0], rows
            entries["proof"] = halves[:, 1:].view(np.uint8)
            yield entries

    def confirms(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.asarray((first == second).all(axis=1))


class NearKeys:
    """Each band of a MinHash signature is a key. The proof is four bits of every slot."""

    entry = _entry(_SLOTS // 2 + _LONG_SLOTS)

    def __init__(self, options: NearDedupOptions) -> None:
        self._shingle, self._threshold = options.shingle, options.threshold
        self._band_width = max(
            width
            for width in range(1, 33)
            if 1 - (1 - self._threshold**width) ** (_SLOTS // width) >= _LEAST_CHANCE_AT_THRESHOLD
        )
        self.per_document = _SLOTS // self._band_width
        self._weights = mix(np.arange(self.per_document * self._band_width, dtype=np.uint64), 0) | 1

    def entries(self, texts: Iterable[tuple[int, str]]) -> Iterator[np.ndarray]:
        for rows, batch in _batches(texts):
            # Editions differ in wrapping and case more than in anything else.
            batch = ["".join(text.split()).lower() for text in batch]
            table = signatures(batch, self._shingle, _SLOTS)
            weighted = table[:, : len(self._weights)] * self._weights
            entries = np.empty((len(rows), self.per_document), self.entry)
            entries["key"] = mix(weighted.reshape(len(rows), self.per_document, -1).sum(axis=2), 0)
            entries["address"] = np.array(rows)[:, None]
            entries["proof"] = self._proofs(batch, table)[:, None]
            yield entries.reshape(-1)

    def _proofs(self, texts: list[str], table: np.ndarray) -> np.ndarray:
        nibbles = table.astype(np.uint8) & 15
        long_proofs = np.zeros((len(texts), _LONG_SLOTS), np.uint8)
        if long := [index for index, text in enumerate(texts) if len(text) >= _LONG_TEXT]:
            shingle = self._shingle * _LONG_SHINGLE_FACTOR
            values = signatures([texts[index] for index in long], shingle, _LONG_SLOTS)
            long_proofs[long] = values % 255 + 1
        return np.hstack([nibbles[:, ::2] << 4 | nibbles[:, 1::2], long_proofs])

    def confirms(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        difference = first ^ second
        short, long = difference[:, : _SLOTS // 2], difference[:, _SLOTS // 2 :]
        agreeing = ((short < 16).sum(axis=1) + (short & 15 == 0).sum(axis=1)) / _SLOTS
        # Four bits also agree by chance, one time in sixteen.
        similar = (agreeing - 1 / 16) / (15 / 16) >= self._threshold
        either_is_short = (first[:, -1] == 0) | (second[:, -1] == 0)
        return similar & (either_is_short | ((long == 0).sum(axis=1) >= _LEAST_LONG_MATCHES))
