"""Finds damage in the corpus's folders, and reopens every job on the way back to it.

Snakemake looks no further back than the first input that exists, while a late job here reads what
much earlier ones wrote.
"""

from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from typing import Any

from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.corpus.part import Part, parts_of
from fugaku_llm.corpus.records import SPLITS, CleanSource, CorpusPlan
from fugaku_llm.corpus.sources import spool
from fugaku_llm.corpus.sources.files import File
from fugaku_llm.store.contents import Entry
from fugaku_llm.store.mending import Mender, Result


def mend_corpus(corpus: CorpusPlan, mender: Mender) -> None:
    """The steps' files and the downloads matter only while the final text is incomplete."""
    for source in corpus.sources:
        parts = [
            Result(source.part_record(number), partial(_final_files, source, number))
            for number in range(source.parts)
        ]
        mender.mend([*parts, Result(source.artifact.manifest)])
        if source.artifact.finished and not all(part.record.exists() for part in parts):
            mender.retract(source.artifact.manifest)
    if all(output.exists() for output in corpus.outputs):
        return
    mender.mend(_working_results(corpus))
    for position in range(len(corpus.sources)):
        _mend_download(corpus, position, mender)
        for part in parts_of(corpus, position):
            for one in part.source.passes:
                if one.marker(part.number).exists() and not all(map(part.is_done, range(one.stop))):
                    mender.retract(one.marker(part.number))
    _retract_baseless_markers(corpus, mender)


def _final_files(source: CleanSource, number: int, facts: dict[str, Any]) -> dict[Path, Entry]:
    return {source.text_file(s, number): Entry() for s in SPLITS if facts[s]["documents"]}


def _step_files(part: Part, step: int, facts: dict[str, Any]) -> dict[Path, Entry]:
    return dict.fromkeys(part.files(step, facts), Entry())


def _only(file: Path, facts: dict[str, Any]) -> dict[Path, Entry]:
    return {file: Entry()}


def _working_results(corpus: CorpusPlan) -> Iterator[Result]:
    for position, source in enumerate(corpus.sources):
        for part in parts_of(corpus, position):
            for step in range(part.end):
                usual = partial(_step_files, part, step)
                yield Result(part.file(step, "json"), usual, part.file(step, "lock"))
            yield from (Result(one.marker(part.number)) for one in source.passes)
    for search in corpus.searches:
        for bucket in range(search.buckets):
            yield Result(search.marker(bucket), partial(_only, search.verdicts(bucket)))
    heldout = corpus.heldout.artifact
    yield Result(heldout.manifest, partial(_only, heldout.path / "hashes.npy"))


def _downloaded_files(folder: Path, facts: dict[str, Any]) -> dict[Path, Entry]:
    if "chunks" in facts:
        return {spool.chunk_file(folder, index): Entry() for index in range(len(facts["chunks"]))}
    files = (File(*row) for row in facts["files"])
    return {Path(file.path): Entry(file.size, file.modified, file.sha256) for file in files}


def _mend_download(corpus: CorpusPlan, position: int, mender: Mender) -> None:
    source, parts = corpus.sources[position], list(parts_of(corpus, position))
    download = source.resolved.download
    if download is None or all(part.is_done(0) for part in parts):
        return
    mender.mend([Result(download.manifest, partial(_downloaded_files, download.path))])
    settings = source.settings
    may_differ = settings.type == "python" or (settings.type == "url" and not settings.sha256)
    if may_differ and not download.finished:
        # Parts of two different downloads would lose some documents and repeat others.
        for part in parts:
            for step in range(part.end):
                mender.retract(part.file(step, "json"))
        for search in corpus.searches:
            if any(member == position for member, _ in search.members):
                for bucket in range(search.buckets):
                    mender.retract(search.marker(bucket))
                    mender.retract(search.verdicts(bucket))


def _retract_baseless_markers(corpus: CorpusPlan, mender: Mender) -> None:
    graph = JobGraph(corpus)
    downloads = {s.resolved.download.manifest for s in corpus.sources if s.resolved.download}

    @cache
    def stands(marker: Path) -> bool:
        # The marker before its inputs: another run may be adding both right now.
        exists = marker.exists()
        inputs = [stands(file) for file in graph.inputs(str(marker)) if file not in downloads]
        if exists and not all(inputs):
            mender.retract(marker)
        return exists and all(inputs)

    stands(corpus.heldout.artifact.manifest)
