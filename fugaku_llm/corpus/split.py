"""Writes one part's survivors as its training and held-out files."""

import hashlib
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.heldout.choice import heldout_hashes, passage_bytes_of
from fugaku_llm.corpus.heldout.units import deciding_hashes, units_of
from fugaku_llm.corpus.part import Part
from fugaku_llm.corpus.records import SPLITS, CorpusPlan
from fugaku_llm.corpus.sources import read
from fugaku_llm.corpus.table import FINAL_COLUMNS, read_numbers, read_rows, write_table
from fugaku_llm.corpus.tally import tally_part
from fugaku_llm.progress import Progress
from fugaku_llm.store import atomic_path, read_json, write_json
from fugaku_llm.store.atomic import DamagedFile, remove_drafts
from fugaku_llm.store.contents import Entry, contents_of, vouches_for


def split_part(corpus: CorpusPlan, digest: str, number: int) -> None:
    position = [source.artifact.digest for source in corpus.sources].index(digest)
    part = Part(corpus, position, number)
    entries: dict[Path, Entry] = {}
    skipped = Counter[str]()
    if size := passage_bytes_of(part):
        record = {s: _write_documents(part, s, _stretches(part, size, s), entries) for s in SPLITS}
    else:
        record = _split_rows(part, entries)
    if files := part.source.validation:
        documents = read(
            part.source.settings.validation(), files, number, part.source.parts, skipped
        )
        record["valid"] = _write_documents(part, "valid", documents, entries)
    facts = {**record, "stages": tally_part(part), "encodings": part.facts(0).get("encodings", {})}
    facts |= {"skipped_in_valid": dict(skipped)} if skipped else {}
    write_json(
        part.source.part_record(number), facts | contents_of(part.source.artifact.path, entries)
    )


def _split_rows(part: Part, entries: dict[Path, Entry]) -> dict[str, Any]:
    alive, text = part.alive_before(part.end), part.text_before(part.end)
    hashes, sizes = read_numbers(text, "hash"), read_numbers(text, "size")
    held = np.isin(deciding_hashes(part), heldout_hashes(part.corpus))
    held &= part.source.validation is None
    folder, record = part.source.artifact.path, {}
    for split, rows in zip(SPLITS, (alive & ~held, alive & held), strict=True):
        if rows.any():
            file = part.source.text_file(split, part.number)
            note = text.with_suffix(f".{_digest(np.packbits(rows))}-{_digest(hashes)}.json")
            remove_drafts(file)
            if not _reuse(note, file):
                _write(text, rows, file, part.label(split))
            entry = entries[file] = Entry.of(file)
            write_json(note, {"file": str(file), **contents_of(folder, {file: entry})})
        record[split] = _counts(hashes[rows], int(sizes[rows].sum()))
    return record


def _stretches(part: Part, passage_bytes: int, split: str) -> Iterator[Document]:
    """Each held-out passage, or else what lies between them, as a document."""
    held = set(heldout_hashes(part.corpus).tolist())
    all_units = units_of(part, part.alive_before(part.end), passage_bytes)
    for _, row in groupby(all_units, lambda unit: unit.row):
        sides = [(side, list(units)) for side, units in groupby(row, lambda u: u.hash in held)]
        number = 0
        for is_held, units in sides:
            texts = [unit.text for unit in units]
            for text in texts if is_held else ["".join(texts)]:
                number += 1
                if is_held == (split == "valid"):
                    whole = len(sides) == 1 and not (is_held and len(units) > 1)
                    yield Document(units[0].document + ("" if whole else f"#{number}"), text)


def _write_documents(
    part: Part, split: str, documents: Iterator[Document], entries: dict[Path, Entry]
) -> dict[str, Any]:
    file, hashes, size = part.source.text_file(split, part.number), [], 0
    if first := next(documents, None):
        remove_drafts(file)
        with write_table(file, FINAL_COLUMNS) as table:
            for document in chain([first], documents):
                table.add(document)
                hashes.append(xxh3_64_intdigest(text := document.text.encode()))
                size += len(text)
        entries[file] = Entry.of(file)
    return _counts(np.array(hashes, np.uint64), size)


def _counts(hashes: np.ndarray, size: int) -> dict[str, Any]:
    return {"documents": len(hashes), "bytes": size, "digest": _digest(hashes)}


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(array.tobytes()).hexdigest()[:16]


def _reuse(note: Path, target: Path) -> bool:
    """A change to any source names every final folder anew, yet most parts keep their documents.
    Those become hard links to the file written before, which costs neither time nor space."""
    with suppress(OSError, DamagedFile):
        record = read_json(note)
        earlier = Path(record["file"])
        if vouches_for(record, [earlier]):
            with atomic_path(target) as draft:
                draft.hardlink_to(earlier)
            return True
    return False


def _write(text: Path, rows: np.ndarray, target: Path, label: str) -> None:
    with (
        write_table(target, FINAL_COLUMNS) as table,
        Progress(label, int(rows.sum()), "doc") as progress,
    ):
        for _, name, content in read_rows(text, FINAL_COLUMNS, rows):
            table.add(Document(name, content))
            progress.advance()
