"""The reduce step: which documents in one bucket of keys are copies of an earlier one.

A copy is dropped for its likeness to one earlier document, never for belonging to a cluster. No
step needs the whole graph, and two unlike texts are not merged by a later one that resembles both.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from fugaku_llm.corpus.dedup import shuffle
from fugaku_llm.corpus.dedup.keys import Keys, keys_for
from fugaku_llm.corpus.part import first_address, parts_of
from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.survivors import Survivors
from fugaku_llm.progress import Progress
from fugaku_llm.store.atomic import save_array
from fugaku_llm.store.contents import looks_whole, write_record

# With very many runs a batch grows, so that the reads from each do not shrink to nothing.
_LEAST_BYTES_PER_READ, _MOST_BATCH_BYTES = 8 * 2**10, 128 * 2**20
_PAIRS_AT_ONCE = 2**12
# What an entry takes beside itself while its batch is sorted and paired, and a copy that is found.
_BYTES_TO_PAIR, _BYTES_PER_COPY = 112, 96


@dataclass(frozen=True)
class _Input:
    runs: shuffle.Runs
    alive: np.ndarray
    """One bit per row."""
    first_address: int

    def read(self, start: int, stop: int) -> np.ndarray:
        entries = self.runs.read(start, stop)
        rows = entries["address"]
        entries = entries.compress(self.alive[rows >> 3] >> (rows & 7) & 1)
        entries["address"] += self.first_address
        return entries


def find_duplicates(corpus: CorpusPlan, digest: str, bucket: int) -> None:
    search = next(search for search in corpus.searches if search.artifact.digest == digest)
    if not looks_whole(search.verdicts(bucket)):
        position, step = search.members[0]
        stage = corpus.sources[position].steps[step]
        keys = keys_for(stage.use, stage.options)
        start, stop = (shuffle.SLICES * b // search.buckets for b in (bucket, bucket + 1))
        places = [
            (member, part, step)
            for member, (position, step) in enumerate(search.members)
            for part in parts_of(corpus, position)
        ]
        # A source meets a search once, so no part is there twice.
        survivors = Survivors([(part, step) for _, part, step in places])
        inputs = [
            _Input(
                shuffle.Runs(part, step, keys.entry, start, stop),
                survivors.packed(part),
                first_address(member, part.number),
            )
            for member, part, step in places
        ]
        save_array(search.verdicts(bucket), _search(inputs, keys, stage.use))
    write_record(search.marker(bucket), {}, [search.verdicts(bucket)])


def search_memory(keys: Keys, documents: int, buckets: int) -> int:
    """The most bytes that one bucket's search holds in arrays, were every document a copy."""
    entries, size = documents * keys.per_document, keys.entry.itemsize
    bucket = entries * -(-shuffle.SLICES // buckets) // shuffle.SLICES
    runs = entries * size // shuffle.RUN_BYTES + 1
    batch = min(bucket, max(_budget(runs) // size, entries // shuffle.SLICES))
    held = batch * (size + _BYTES_TO_PAIR) + min(bucket, documents) * _BYTES_PER_COPY
    return held + documents // 8 + 6 * _PAIRS_AT_ONCE * size


def _budget(runs: int) -> int:
    return max(shuffle.RUN_BYTES, min(_LEAST_BYTES_PER_READ * runs, _MOST_BATCH_BYTES))


def _search(inputs: list[_Input], keys: Keys, label: str) -> np.ndarray:
    sizes = np.sum([one.runs.bytes_per_slice() for one in inputs], axis=0)
    budget = _budget(sum(len(one.runs) for one in inputs))
    found = [np.empty((2, 0), np.uint64)]
    with Progress(label, int(sizes.sum()), "B") as progress:
        for start, stop in _batches(sizes, budget):
            size = int(sizes[start:stop].sum())
            found.append(_copies(_batch(inputs, start, stop, size, keys.entry), keys))
            # A pair turns up once per band that it shares.
            if sum(pairs.size for pairs in found) > 2 * found[0].size:
                found = [_earliest_originals(np.hstack(found))]
            progress.advance(size)
    return _earliest_originals(np.hstack(found))


def _batch(inputs: list[_Input], start: int, stop: int, size: int, entry: np.dtype) -> np.ndarray:
    batch, filled = np.empty(size // entry.itemsize, entry), 0
    for one in inputs:
        entries = one.read(start, stop)
        batch[filled : filled + len(entries)] = entries
        filled += len(entries)
    return batch[:filled]


def _batches(sizes: np.ndarray, budget: int) -> Iterator[tuple[int, int]]:
    start, total = 0, 0
    for index, size in enumerate(sizes.tolist()):
        if total and total + size > budget:
            yield start, index
            start, total = index, 0
        total += size
    yield start, len(sizes)


def _copies(entries: np.ndarray, keys: Keys) -> np.ndarray:
    """Addresses of copies over those of their originals. Of the entries with one key, each is
    compared with the first and with the one before it, which keeps a crowded key linear."""
    order = np.argsort(entries["key"], kind="stable")
    ordered = entries["key"][order]
    later = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    first = ordered.searchsorted(ordered[later])
    third_on = later[later - first > 1]
    copies = order[np.concatenate([later, third_on])]
    originals = order[np.concatenate([first, third_on - 1])]
    confirmed, proofs = np.empty(len(copies), bool), entries["proof"]
    for start in range(0, len(copies), _PAIRS_AT_ONCE):
        some = slice(start, start + _PAIRS_AT_ONCE)
        confirmed[some] = keys.confirms(proofs[copies[some]], proofs[originals[some]])
    return entries["address"][np.stack([copies[confirmed], originals[confirmed]])]


def _earliest_originals(pairs: np.ndarray) -> np.ndarray:
    """Each copy once, in order."""
    pairs = pairs[:, np.lexsort(pairs[::-1])]
    return np.ascontiguousarray(pairs[:, np.unique(pairs[0], return_index=True)[1]])
