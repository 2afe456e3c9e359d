"""Rows that can be drawn only once and in order, saved as chunks that jobs then share."""

import json
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.readers.base import Damaged, Page, Unwanted, loaded
from fugaku_llm.corpus.readers.containers import zstd
from fugaku_llm.corpus.readers.fields import checked, text_of
from fugaku_llm.corpus.readers.file import count_or_stop, document_of
from fugaku_llm.corpus.sources.resolved import reading_options
from fugaku_llm.progress import Progress
from fugaku_llm.store import Artifact, atomic_path, read_json, write_json
from fugaku_llm.store.atomic import DamagedFile

CHUNK_BYTES = 8 * 2**20
# Later chunks grow with the total, since a folder on Fugaku may hold 100,000 files.
_EVEN_CHUNKS = 4096

Segment = Callable[[Counter[str]], Iterable]
"""Gives rows, and counts those that it leaves out."""


def write(
    source: SourceSettings, label: str, segments: Sequence[Segment], folder: Path
) -> dict[str, Any]:
    """Save the segments' rows up to the source's caps. Finished segments are not drawn again."""
    state: dict[str, Any] = {"segments": 0, "chunks": [], "documents": 0, "bytes": 0, "skipped": {}}
    with suppress(FileNotFoundError, DamagedFile):
        saved = read_json(folder / "progress.json")
        if all(chunk_file(folder, index).exists() for index in range(len(saved["chunks"]))):
            state = saved
    state["skipped"] = Counter(state["skipped"])
    with Progress(source.name, source.max_bytes, "B", done=state["bytes"]) as progress:
        while state["segments"] < len(segments) and not _is_full(source, state):
            rows = segments[state["segments"]](state["skipped"])
            documents = _documents(source, label, rows, state, progress)
            for first in documents:
                file = chunk_file(folder, len(state["chunks"]))
                most = max(CHUNK_BYTES, state["bytes"] // _EVEN_CHUNKS)
                state["chunks"].append(_write_chunk(file, chain([first], documents), most))
            state["segments"] += 1
            write_json(folder / "progress.json", state)
    return state


def read(download: Artifact, part: int, parts: int, skipped: Counter[str]) -> Iterator[Document]:
    facts = download.facts()
    if part == 0:
        skipped.update(facts["skipped"])
    total, base = sum(facts["chunks"]), 0
    start, stop = total * part // parts, total * (part + 1) // parts
    for index, size in enumerate(facts["chunks"]):
        if base < stop and base + size > start:
            offset = base
            with zstd.open(chunk_file(download.path, index)) as chunk:
                for line in chunk:
                    if start <= offset < stop:
                        yield Document(*json.loads(line))
                    offset += len(line)
        base += size


def chunk_count(size: int) -> int:
    """About how many chunks hold that much text."""
    even = size / CHUNK_BYTES
    return math.ceil(min(even, _EVEN_CHUNKS * (1 + math.log(max(1, even / _EVEN_CHUNKS)))))


def chunk_file(folder: Path, index: int) -> Path:
    return folder / f"{index:06}.jsonl.zst"


def _is_full(source: SourceSettings, state: dict[str, Any]) -> bool:
    caps = {"documents": source.max_documents, "bytes": source.max_bytes}
    return any(cap and state[count] >= cap for count, cap in caps.items())


def _documents(
    source: SourceSettings, label: str, rows: Iterable, state: dict[str, Any], progress: Progress
) -> Iterator[Document]:
    options = reading_options(source)
    items = (loaded(0, f":{n}", row) for n, row in enumerate(rows, 1))
    try:
        for item in checked(items, options.text_field):
            row, id = item.load(), f"{state['segments']}{item.place}"
            try:
                if isinstance(row, Document):
                    id, row = str(row.id), Page(text_of({"text": row.text}, ["text"]), row.meta)
                document = document_of(id, row, options)
            except Unwanted as unwanted:
                state["skipped"][str(unwanted)] += 1
            except Damaged as damage:
                count_or_stop(damage, f"{label}, record {id}", options, state["skipped"])
            else:
                size = len(document.text.encode())
                state["documents"] += 1
                state["bytes"] += size
                progress.advance(size)
                yield document
                if _is_full(source, state):
                    return
    except Damaged as damage:
        count_or_stop(damage, label, options, state["skipped"])


def _write_chunk(path: Path, documents: Iterator[Document], most_bytes: int) -> int:
    size = 0
    with atomic_path(path) as draft, zstd.open(draft, "wb") as chunk:
        for document in documents:
            row = [document.id, document.text, document.meta]
            line = json.dumps(row, ensure_ascii=False, default=str, skipkeys=True) + "\n"
            size += chunk.write(line.encode(errors="backslashreplace"))
            if size >= most_bytes:
                break
    return size
