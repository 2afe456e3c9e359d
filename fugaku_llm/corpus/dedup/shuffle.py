"""The shuffle. A part's entries lie in one file as sorted runs, with an index by slice of the key
space. So memory stays bounded on both sides, and the files number two per part, not one per part
and bucket."""

from collections.abc import Iterable, Iterator

import numpy as np

from fugaku_llm.corpus.part import Part
from fugaku_llm.store.atomic import atomic_path, save_array

_SLICE_BITS = 12
SLICES = 2**_SLICE_BITS
RUN_BYTES = 8 * 2**20


def write_runs(part: Part, step: int, batches: Iterable[np.ndarray]) -> None:
    """The index has a row per run: where in the file each slice starts, and where the run ends."""
    index, written = [], 0
    with atomic_path(part.file(step, "keys")) as draft, draft.open("wb") as file:
        for run in _runs(batches):
            run = run.take(np.argsort(run["key"], kind="stable"))
            slices = run["key"] >> np.uint64(64 - _SLICE_BITS)
            index.append(written + slices.searchsorted(np.arange(SLICES + 1, dtype=np.uint64)))
            file.write(run.data)
            written += len(run)
    save_array(part.file(step, "index.npy"), np.array(index, np.int64).reshape(-1, SLICES + 1))


def _runs(batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    pending, size = [], 0
    for batch in batches:
        pending.append(batch)
        size += batch.nbytes
        if size >= RUN_BYTES:
            run, pending, size = np.concatenate(pending), [], 0
            yield run
    if pending:
        yield np.concatenate(pending)


class Runs:
    """One part's entries in slices `start` to `stop`. Methods count slices from `start`."""

    def __init__(self, part: Part, step: int, entry: np.dtype, start: int, stop: int) -> None:
        self._path, self._entry = part.file(step, "keys"), entry
        index = np.load(part.file(step, "index.npy"), mmap_mode="r")
        self._index = np.array(index[:, start : stop + 1])

    def __len__(self) -> int:
        return len(self._index)

    def bytes_per_slice(self) -> np.ndarray:
        return np.diff(self._index.sum(axis=0)) * self._entry.itemsize

    def read(self, start: int, stop: int) -> np.ndarray:
        """Entries of equal key come in the order of their rows."""
        size, pieces = self._entry.itemsize, []
        with self._path.open("rb") as file:
            for first, last in self._index[:, [start, stop]].tolist():
                file.seek(first * size)
                pieces.append(file.read((last - first) * size))
        return np.frombuffer(b"".join(pieces), self._entry)
