"""A quick look at a source that is on this machine. It hashes no file and stores nothing."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.readers import kinds, read_file
from fugaku_llm.corpus.readers.containers import estimated_size
from fugaku_llm.corpus.readers.file import TABLES
from fugaku_llm.corpus.sources import resolve, spool
from fugaku_llm.corpus.sources.files import File
from fugaku_llm.corpus.sources.resolved import reading_options
from fugaku_llm.corpus.sources.search import Found, find_files
from fugaku_llm.store.contents import files_in

_MOST_FILES, _MOST_BYTES, _SPOOL_PLACES = 256, 16_000_000, 4


@dataclass(frozen=True)
class Sample:
    documents: list[Document]
    text_bytes: float
    document_count: float
    """Both of the whole source."""
    size_bytes: int
    """As the count of its parts goes by."""
    download_bytes: int = 0


def _first(documents: Iterator[Document], most_bytes: float) -> tuple[list[Document], int, bool]:
    """Some documents, their bytes, and whether they were all."""
    taken, size = list[Document](), 0
    for document in documents:
        if size > most_bytes:
            return taken, size, False
        taken.append(document)
        size += len(document.text.encode())
    return taken, size, True


def _of_files(source: SourceSettings, found: list[Found]) -> Sample:
    formats = {f: kinds.choose_format(f.name, source.format, named=f.named) for f in found}
    sizes = {f: max(1, estimated_size(f.name, f.path.stat().st_size)) for f in found if formats[f]}
    # A text file is one document, and is read whole.
    texts = sum(size for file, size in sizes.items() if formats[file] not in TABLES)
    stride = max(1, len(sizes) / _MOST_FILES, texts / (2 * _MOST_BYTES))
    chosen = list(sizes)[:: math.ceil(stride)]
    documents, text, count = [], 0, 0.0
    for file in chosen:
        rows = read_file(
            file.path, file.name, str(formats[file]), reading_options(source), Counter()
        )
        taken, size, whole = _first(rows, _MOST_BYTES / len(chosen))
        documents += taken
        text += (in_all := size if whole else max(size, sizes[file]))
        count += len(taken) * in_all / max(1, size)
    total, seen = sum(sizes.values()), sum(sizes[file] for file in chosen)
    return Sample(
        documents, text * total / max(1, seen), count * len(sizes) / max(1, len(chosen)), total
    )


def sample_of(source: SourceSettings) -> Sample | None:
    """None if it is yet to be downloaded."""
    if source.type == "files":
        return _of_files(source, find_files(str(source.path)))
    if source.dataset and Path(source.dataset).expanduser().is_dir():
        return None  # Naming its download would hash all its files.
    resolved = resolve(source)
    if not ((download := resolved.download) and download.finished):
        return None
    facts, stored = download.facts(), sum(f.stat().st_size for f in files_in(download.path))
    if "chunks" in facts:
        places = (spool.read(download, n, _SPOOL_PLACES, Counter()) for n in range(_SPOOL_PLACES))
        documents = [d for rows in places for d in _first(rows, _MOST_BYTES / _SPOOL_PLACES)[0]]
        sample = Sample(documents, facts["bytes"], facts["documents"], 0)
    else:
        files = (File(*row) for row in facts["files"])
        found = [Found(name=file.name, path=Path(file.path), named=file.named) for file in files]
        sample = _of_files(source, found)
    return replace(sample, size_bytes=resolved.size_bytes or 0, download_bytes=stored)
