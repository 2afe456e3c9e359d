"""Takes one part through a pass of steps, skipping those that are already in the store."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from fugaku_llm.corpus.dedup.keys import keys_for
from fugaku_llm.corpus.dedup.shuffle import write_runs
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.part import Part
from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.sources import read
from fugaku_llm.corpus.stages import built_in_stage
from fugaku_llm.corpus.stages.users import users_stage
from fugaku_llm.corpus.table import TableWriter, read_documents, read_id_hashes, write_table
from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress
from fugaku_llm.store import sha256_of_file, write_json
from fugaku_llm.store.atomic import remove_drafts, save_array
from fugaku_llm.store.contents import write_record
from fugaku_llm.store.locks import FileLock

_DROPPED = Document("", "")


def clean_part(corpus: CorpusPlan, digest: str, number: int) -> None:
    position, current = next(
        (position, one)
        for position, source in enumerate(corpus.sources)
        for one in source.passes
        if one.artifact.digest == digest
    )
    part = Part(corpus, position, number)
    for step in range(current.stop):
        # Two sources, or two runs, that begin alike share their first steps.
        tried_before = part.file(step, "lock").exists()
        with FileLock(part.file(step, "lock")) as lock:
            lock.acquire(wait=True)
            # Looking for drafts lists a folder in which other nodes write.
            for kind in ("parquet", "keys") if tried_before else ():
                remove_drafts(part.file(step, kind))
            if not part.is_done(step):
                facts = _run_step(part, step)
                write_record(part.file(step, "json"), facts, part.files(step, facts))
    write_json(current.marker(number), {})


def _run_step(part: Part, index: int) -> dict[str, Any]:
    step = part.source.steps[index]
    if step.use == "read":
        return _read(part)
    if step.is_users:
        return _run_users(part, index)
    if step.searches:
        return _write_keys(part, index)
    if not step.writes_text:
        return _run_built_in(part, index, None)
    with write_table(part.file(index, "parquet")) as table:
        return _run_built_in(part, index, table)


def _read(part: Part) -> dict[str, Any]:
    source = part.source
    skipped, encodings = Counter[str](), Counter[str]()
    documents = read(
        source.settings, source.resolved, part.number, source.parts, skipped, encodings
    )
    with (
        write_table(part.file(0, "parquet")) as table,
        Progress(part.label("read"), None, "doc") as progress,
    ):
        for document in documents:
            table.add(document)
            progress.advance()
    return {"rows": table.rows, "skipped": dict(skipped), "encodings": dict(encodings)}


def _arrivals(part: Part, step: int, alive: np.ndarray) -> Iterator[tuple[int, Document]]:
    label = part.label(part.source.steps[step].use)
    with Progress(label, int(alive.sum()), "doc") as progress:
        for arrival in read_documents(part.text_before(step), alive):
            yield arrival
            progress.advance()


def _write_keys(part: Part, step: int) -> dict[str, Any]:
    arrivals = _arrivals(part, step, part.alive_before(step, searched=False))
    keys = keys_for(part.source.steps[step].use, part.source.steps[step].options)
    write_runs(part, step, keys.entries((row, document.text) for row, document in arrivals))
    return {}


def _run_built_in(part: Part, step: int, table: TableWriter | None) -> dict[str, Any]:
    """A built-in stage settles each document before it takes the next, so the row is known."""
    use, options = part.source.steps[step].use, part.source.steps[step].options
    for file, digest in part.source.steps[step].files.items():
        if sha256_of_file(Path(file)) != digest:
            raise UserError(f"{file} changed during the run. Run again to use the new version.")
    stage = built_in_stage(use)
    alive = part.alive_before(step, searched=False)
    codes = np.zeros(len(alive), np.uint16)
    reasons: dict[str, int] = {}
    row = 0

    def documents() -> Iterator[Document]:
        nonlocal row
        for row, document in _arrivals(part, step, alive):  # noqa: B007
            yield document

    def on_drop(_: Document, reason: str) -> None:
        codes[row] = reasons.setdefault(reason, len(reasons) + 1)

    for document in stage(documents(), on_drop=on_drop, **options):
        if table is not None:
            _pad(table, row)
            table.add(document)
    if table is not None:
        _pad(table, len(alive))
    if reasons:
        save_array(part.file(step, "drops.npy"), codes)
    return {"reasons": list(reasons)}


def _pad(table: TableWriter, rows: int) -> None:
    while table.rows < rows:
        table.add(_DROPPED)


def _run_users(part: Part, step: int) -> dict[str, Any]:
    alive = part.alive_before(step)
    documents = (document for _, document in _arrivals(part, step, alive))
    with write_table(part.file(step, "parquet")) as table:
        for document in users_stage(part.source.steps[step], documents):
            table.add(document)
    # The function may split, join or rename documents. Only where the missing ids account for the
    # whole loss can we say which documents it dropped.
    before, after = part.text_before(step), part.file(step, "parquet")
    missing = alive & ~np.isin(read_id_hashes(before), read_id_hashes(after))
    if not missing.any() or missing.sum() != alive.sum() - table.rows:
        return {"rows": table.rows, "reasons": []}
    save_array(part.file(step, "drops.npy"), missing.astype(np.uint8))
    return {"rows": table.rows, "reasons": ["dropped by the function"]}
