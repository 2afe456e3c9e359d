"""How much a source leaves on the disk: measured on a sample if it is here, or else assumed."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from fugaku_llm.config.run import Settings
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.dedup.keys import keys_for
from fugaku_llm.corpus.dedup.shuffle import RUN_BYTES, SLICES
from fugaku_llm.corpus.document import Document
from fugaku_llm.corpus.plan import count_parts
from fugaku_llm.corpus.records import REWRITING_STAGES, SEARCHING_STAGES
from fugaku_llm.corpus.sample import Sample, sample_of
from fugaku_llm.corpus.sources.spool import chunk_count
from fugaku_llm.corpus.stages import built_in_stage
from fugaku_llm.corpus.stages.bind import bind_stages
from fugaku_llm.corpus.table import FINAL_COLUMNS, WORKING_COLUMNS, stored_bytes
from fugaku_llm.errors import UserError

DOCUMENT_BYTES, COMPRESSION = 4800, 3.0
"""Assumed of web text."""
_CLEANED_BYTES = 1_500_000
_FILTERS = ("language", "quality")


def _bytes(documents: list[Document]) -> int:
    return sum(len(document.text.encode()) for document in documents)


def _key_bytes(use: str, options: dict, documents: float, parts: int) -> float:
    keys = keys_for(use, options)
    entries = documents * keys.per_document * keys.entry.itemsize
    return entries + parts * math.ceil(entries / parts / RUN_BYTES) * 8 * (SLICES + 1)


@dataclass(frozen=True)
class TextSize:
    parts: int
    steps: int
    searches: int
    download_files: int
    downloads: float
    working_text: float
    keys: float
    final_text: float
    kept_bytes: float
    """Of text, before compression. 0 if its size is unknown."""
    kept_documents: float
    measured: bool = False

    @classmethod
    def assumed(cls, source: SourceSettings, settings: Settings) -> Self:
        """As if cleaning dropped nothing."""
        stated = source.expected_bytes or source.max_bytes
        size = min(stated or 0, source.max_bytes or math.inf)
        parts, copy = count_parts(stated, settings.corpus), size / COMPRESSION
        stages, documents = settings.stages_of(source), size / DOCUMENT_BYTES
        copies = 1 + sum(each.use in REWRITING_STAGES or not each.is_built_in for each in stages)
        searches = [each for each in stages if each.use in SEARCHING_STAGES]
        return cls(
            parts=parts,
            steps=1 + len(stages),
            searches=len(searches),
            download_files=chunk_count(int(size)) * (source.type in ("huggingface", "python")),
            downloads=copy * (source.type != "files"),
            working_text=copies * copy,
            keys=sum(_key_bytes(each.use, each.options, documents, parts) for each in searches),
            final_text=copy,
            kept_bytes=size,
            kept_documents=documents,
        )

    @classmethod
    def of(cls, source: SourceSettings, settings: Settings) -> Self:
        assumed = cls.assumed(source, settings)
        # A plan needs no data. What is wrong with it, the workflow says.
        with suppress(UserError, OSError):
            if source.type != "shards" and (sample := sample_of(source)) and sample.documents:
                return assumed._measured_on(sample, source, settings)
        return assumed

    def _measured_on(self, sample: Sample, source: SourceSettings, settings: Settings) -> Self:
        """Takes some documents through the filters. Copies are seen only within the sample."""
        stride = math.ceil(_bytes(sample.documents) / _CLEANED_BYTES)
        documents = sample.documents[::stride]
        scale, keys, unique = sample.text_bytes / _bytes(documents), 0.0, 1.0
        each_for = sample.document_count / len(documents)
        parts = count_parts(sample.size_bytes or None, settings.corpus)
        working = stored_bytes(documents, WORKING_COLUMNS)
        stages = bind_stages(source, settings)
        if any(stage.use in SEARCHING_STAGES for stage in stages):
            distinct = {document.text: document for document in sample.documents}
            unique = _bytes(list(distinct.values())) / _bytes(sample.documents)
        for stage in stages:
            if stage.use in SEARCHING_STAGES:
                keys += _key_bytes(stage.use, stage.options, each_for * len(documents), parts)
            elif stage.use in _FILTERS:
                run = built_in_stage(stage.use)
                documents = list(run(iter(documents), on_drop=lambda *_: None, **stage.options))
            elif stage.use in REWRITING_STAGES or ":" in stage.use:
                working += stored_bytes(documents, WORKING_COLUMNS)
        return replace(
            self,
            parts=parts,
            downloads=sample.download_bytes,
            working_text=scale * working,
            keys=keys,
            final_text=scale * unique * stored_bytes(documents, FINAL_COLUMNS),
            kept_bytes=scale * unique * _bytes(documents),
            kept_documents=each_for * unique * len(documents),
            measured=True,
        )
