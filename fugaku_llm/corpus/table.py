"""Documents in Parquet files, written and read one small row group at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from xxhash import xxh3_64_intdigest

from fugaku_llm.corpus.document import Document
from fugaku_llm.store import atomic_path

FINAL_COLUMNS = ("id", "text")
# `hash` and `size` describe the text in UTF-8, so that counting and splitting need not read it.
WORKING_COLUMNS = ("id", "text", "meta", "hash", "size")
_NUMBERS = ("hash", "size")
_GROUP_BYTES = 2 * 2**20
_BYTES_PER_ROW = 200
_to_json = json.JSONEncoder(default=str, skipkeys=True).encode


class TableWriter:
    def __init__(self, path: Path | pa.NativeFile, columns: Sequence[str]) -> None:
        self._schema = pa.schema(
            [(name, pa.uint64() if name in _NUMBERS else pa.string()) for name in columns]
        )
        self._file = pq.ParquetWriter(
            path, self._schema, compression="zstd", use_dictionary=False, write_statistics=False
        )
        self._pending: list[tuple[bytes, bytes, bytes]] = []
        self._pending_bytes = 0
        self.rows = 0

    def add(self, document: Document) -> None:
        text = document.text.encode()
        meta = _to_json(document.meta).encode() if document.meta else b""
        self._pending.append((document.id.encode(errors="backslashreplace"), text, meta))
        self._pending_bytes += len(text) + len(meta) + _BYTES_PER_ROW
        self.rows += 1
        if self._pending_bytes >= _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._pending:
            return
        ids, texts, metas = zip(*self._pending, strict=True)
        arrays = [_strings(ids), _strings(texts)]
        if "meta" in self._schema.names:
            hashes, sizes = map(xxh3_64_intdigest, texts), map(len, texts)
            arrays += [_strings(metas), _numbers(hashes), _numbers(sizes)]
        self._file.write_batch(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
        self._pending, self._pending_bytes = [], 0

    def close(self) -> None:
        self._file.close()


# These two build arrays from buffers because `pa.array` imports pandas, which doubles a small
# job's time.
def _strings(values: Sequence[bytes]) -> pa.Array:
    offsets = np.cumsum([0, *map(len, values)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))]
    return pa.Array.from_buffers(pa.string(), len(values), buffers)


def _numbers(values: Iterable[int]) -> pa.Array:
    numbers = np.fromiter(values, np.uint64)
    return pa.Array.from_buffers(pa.uint64(), len(numbers), [None, pa.py_buffer(numbers)])


@contextmanager
def write_table(path: Path, columns: Sequence[str] = WORKING_COLUMNS) -> Iterator[TableWriter]:
    with atomic_path(path) as draft, closing(TableWriter(draft, columns)) as writer:
        yield writer
        writer.flush()


def stored_bytes(documents: Iterable[Document], columns: Sequence[str]) -> int:
    """The size of the file that would hold them."""
    with closing(TableWriter(nowhere := pa.MockOutputStream(), columns)) as writer:
        for document in documents:
            writer.add(document)
        writer.flush()
    return int(nowhere.size())


def read_rows(
    path: Path, columns: Sequence[str], wanted: np.ndarray | None = None
) -> Iterator[tuple]:
    """Each row's number and columns. `wanted` has a flag per row; other groups are not read."""
    with pq.ParquetFile(path) as file:
        stop = 0
        for group in range(file.num_row_groups):
            start, stop = stop, stop + file.metadata.row_group(group).num_rows
            if wanted is not None and not wanted[start:stop].any():
                continue
            table = file.read_row_group(group, list(columns), use_threads=False)
            values = [table[name].to_pylist() for name in columns]
            rows = zip(range(start, stop), *values, strict=True)
            yield from rows if wanted is None else compress(rows, wanted[start:stop].tolist())


def read_documents(path: Path, wanted: np.ndarray) -> Iterator[tuple[int, Document]]:
    for row, name, text, meta in read_rows(path, ("id", "text", "meta"), wanted):
        yield row, Document(name, text, json.loads(meta) if meta else {})


def read_id_hashes(path: Path) -> np.ndarray:
    names = (name.encode() for _, name in read_rows(path, ["id"]))
    return np.fromiter(map(xxh3_64_intdigest, names), np.uint64)


def read_numbers(path: Path, column: str) -> np.ndarray:
    with pq.ParquetFile(path) as file:
        chunks = file.read([column], use_threads=False)[column].chunks
    pieces = [np.frombuffer(c.buffers()[1], np.uint64, len(c), c.offset * 8) for c in chunks if c]
    return np.concatenate([np.empty(0, np.uint64), *pieces])


def read_utf8(path: Path, column: str) -> Iterator[bytes]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            for chunk in file.read_row_group(group, [column], use_threads=False)[column].chunks:
                yield from chunk.view(pa.binary()).to_pylist()
