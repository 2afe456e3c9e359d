"""The finished corpus, as the tokenizer and the shards read it."""

from collections.abc import Iterator
from pathlib import Path

from fugaku_llm.corpus.records import CleanSource
from fugaku_llm.corpus.table import read_utf8
from fugaku_llm.store import read_json


def part_file(source: CleanSource, split: str, part: int) -> Path | None:
    """The Parquet file of one part's "train" or "valid" documents, or None if it has none."""
    documents = read_json(source.part_record(part))[split]["documents"]
    return source.text_file(split, part) if documents else None


def part_digest(source: CleanSource, split: str, part: int) -> str:
    """Equal for two parts that hold the same texts in the same order."""
    return str(read_json(source.part_record(part))[split]["digest"])


def read_encoded(source: CleanSource, split: str, part: int | None = None) -> Iterator[bytes]:
    """One part's texts in UTF-8, or all of them in an order that does not depend on the parts."""
    for number in range(source.parts) if part is None else [part]:
        if file := part_file(source, split, number):
            yield from read_utf8(file, "text")


def read_texts(source: CleanSource, split: str, part: int | None = None) -> Iterator[str]:
    return map(bytes.decode, read_encoded(source, split, part))
