"""What to ask for a task that searches for duplicates."""

from collections.abc import Sequence

from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.dedup.keys import keys_for
from fugaku_llm.corpus.dedup.search import search_memory
from fugaku_llm.corpus.part import parts_of
from fugaku_llm.corpus.plan import count_buckets
from fugaku_llm.corpus.records import SEARCHING_STAGES, CorpusPlan, Search
from fugaku_llm.planner.text_size import DOCUMENT_BYTES, TextSize

RUNTIME_BYTES = 300_000_000
"""Python, NumPy, the plan and the index of the keys."""


def planned_search_memory(settings: Settings, sizes: Sequence[TextSize]) -> int:
    """Before there is a corpus to plan by. 0 if nothing is searched."""
    stages = (stage for source in settings.sources for stage in settings.stages_of(source))
    kinds = [
        keys_for(stage.use, stage.options) for stage in stages if stage.use in SEARCHING_STAGES
    ]
    documents = int(sum(size.kept_documents for size in sizes))
    buckets = count_buckets(sum(size.parts for size in sizes), settings.corpus.max_parts)
    return max(
        (RUNTIME_BYTES + search_memory(keys, documents, buckets) for keys in kinds), default=0
    )


class SearchMemory:
    """Bytes for the largest search. Until its keys are written, the documents are a guess."""

    def __init__(self, corpus: CorpusPlan) -> None:
        self._corpus = corpus
        self._counted: dict[tuple[int, int], int] = {}

    def __call__(self) -> int:
        return RUNTIME_BYTES + max(map(self._arrays, self._corpus.searches), default=0)

    def _arrays(self, search: Search) -> int:
        position, step = search.members[0]
        stage = self._corpus.sources[position].steps[step]
        keys = keys_for(stage.use, stage.options)
        each = keys.entry.itemsize * keys.per_document
        documents = sum(self._documents(*member, each) for member in search.members)
        return search_memory(keys, documents, search.buckets)

    def _documents(self, position: int, step: int, key_bytes: int) -> int:
        if (position, step) not in self._counted:
            files = (part.file(step, "keys") for part in parts_of(self._corpus, position))
            try:
                self._counted[position, step] = sum(f.stat().st_size for f in files) // key_bytes
            except FileNotFoundError:
                return (self._corpus.sources[position].resolved.size_bytes or 0) // DOCUMENT_BYTES
        return self._counted[position, step]
