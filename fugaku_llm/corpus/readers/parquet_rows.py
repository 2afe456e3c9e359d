"""Parquet, a few rows at a time. Row groups outside a job's range are not read."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from fugaku_llm.corpus.readers.base import (
    CHUNK_BYTES,
    Damaged,
    Entry,
    Item,
    MissingField,
    Options,
    Row,
    failing,
)
from fugaku_llm.corpus.readers.containers import EXPANDS_TOO_FAR, is_bomb
from fugaku_llm.corpus.readers.encodings import decode

_BATCH_BYTES = 4 * 2**20


def items(entry: Entry, options: Options) -> Iterator[Item]:
    if entry.stream.seekable():
        yield from _items(entry.stream, entry, options)
        return
    # Parquet's index is at its end.
    with tempfile.TemporaryFile() as copy:
        shutil.copyfileobj(entry.stream, copy)
        yield from _items(copy, entry, options)


@contextmanager
def _arrow_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        raise Damaged(
            "cut or corrupt file", f"is cut short, corrupt or not Parquet ({error})."
        ) from None


def _items(stream: IO[bytes], entry: Entry, options: Options) -> Iterator[Item]:
    with _arrow_errors():
        file = pq.ParquetFile(stream, buffer_size=CHUNK_BYTES, pre_buffer=False)
        columns = _columns(file.schema_arrow, options.text_field)
    groups = [file.metadata.row_group(index) for index in range(file.num_row_groups)]
    texts = [c for c in columns if any(c in (f, f.split(".")[0]) for f in options.text_field)]
    total, end, decoded = sum(group.num_rows for group in groups), 0, 0
    if total != file.metadata.num_rows or any(group.num_rows < 0 for group in groups):
        raise Damaged("cut or corrupt file", "is corrupt: its row counts do not add up.")
    _check_expansion(sum(group.total_byte_size for group in groups), entry)
    for index, group in enumerate(groups):
        done, end = end, end + group.num_rows
        if not group.num_rows or end * entry.size // total < entry.start:
            continue
        rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), 256)
        try:
            with _arrow_errors():
                for batch in file.iter_batches(rows, [index], columns, use_threads=False):
                    # The sizes above count a text once, however many rows repeat it.
                    decoded += batch.select(texts).nbytes
                    _check_expansion(decoded, entry)
                    converted: list[Row] = []
                    for row in range(batch.num_rows):
                        load = partial(_row, batch, converted, row)
                        yield Item(done * entry.size // total, f":{done + 1}", load)
                        done += 1
        except Damaged as damage:
            yield failing(done * entry.size // total, damage)


def _check_expansion(expanded: int, entry: Entry) -> None:
    if is_bomb(expanded, entry.size):
        raise Damaged("too compressed", f"{EXPANDS_TOO_FAR} If it is sound, save it as JSON Lines.")


def _row(batch: pa.RecordBatch, converted: list[Row], index: int) -> Row:
    try:
        converted[:] = converted or batch.to_pylist()
    except UnicodeDecodeError:
        raise Damaged("undecodable", "has a string column that is not UTF-8.") from None
    # Older writers store strings without saying so.
    return {k: decode(v, "utf-8") if type(v) is bytes else v for k, v in converted[index].items()}


def _columns(schema: pa.Schema, fields: tuple[str, ...]) -> list[str]:
    """The text columns and the plain ones, leaving images and embeddings on disk."""
    roots = {field: field if field in schema.names else field.split(".")[0] for field in fields}
    for field, root in roots.items():
        if root not in schema.names:
            raise MissingField(field, schema.names)
    plain = ("string", "large_string", "int", "uint", "float", "double", "bool", "dictionary")
    return [
        column.name
        for column in schema
        if not fields or column.name in roots.values() or str(column.type).startswith(plain)
    ]
