"""What the corpus's tasks open and hold, as the corpus grows."""

import tracemalloc
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from fugaku_llm.corpus.dedup import search, shuffle
from fugaku_llm.corpus.dedup.keys import keys_for
from fugaku_llm.corpus.heldout.choice import hold_out
from fugaku_llm.corpus.part import parts_of
from fugaku_llm.corpus.sources import spool
from fugaku_llm.corpus.survivors import Survivors
from fugaku_llm.planner.audit import FILES_PER_STEP
from fugaku_llm.planner.search_memory import RUNTIME_BYTES, SearchMemory
from tests.corpus import harness

pytestmark = pytest.mark.usefixtures("workdir")
STAGES = ["dedup", "near_dedup"]


def corpus_in(parts):
    texts = [harness.english(n % 200, 3) + "." * (n // 228) for n in range(256)]
    sources = [harness.source("a", texts[:128]), harness.source("b", texts[128:])]
    return harness.build(sources, STAGES, part_bytes=1, max_parts=parts // 2)


def loads_in(action, monkeypatch):
    loaded, load = Counter(), np.load
    with monkeypatch.context() as patch:
        patch.setattr(np, "load", lambda path, **how: loaded.update([path]) or load(path, **how))
        action()
    return loaded


@pytest.mark.parametrize("parts", [16, 64])
def test_no_task_opens_a_file_once_for_each_part(parts, monkeypatch):
    corpus = corpus_in(parts)
    exact, near = corpus.searches
    near.verdicts(0).unlink()
    for task in (
        lambda: search.find_duplicates(corpus, near.artifact.digest, 0),
        lambda: hold_out(corpus),
    ):
        loaded = loads_in(task, monkeypatch)
        assert {loaded[exact.verdicts(bucket)] for bucket in range(parts // 8)} == {1}
        assert max(loaded.values()) == 1
    for step in corpus.sources[0].steps:
        assert len(list(step.artifact.path.iterdir())) < FILES_PER_STEP * parts // 2


def test_the_survivors_of_many_parts_are_those_of_each():
    corpus = corpus_in(16)
    parts = [part for position in (1, 0) for part in parts_of(corpus, position)]
    for chosen, step in ((parts, 2), (parts, 3), (parts[5:7], 3)):
        together = Survivors([(part, step) for part in chosen])
        assert all((together.flags(part) == part.alive_before(step)).all() for part in chosen)
        assert not all(together.flags(part).all() for part in chosen)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("copied", [False, True])
@pytest.mark.parametrize("entries", [100_000, 400_000])
def test_a_search_stays_within_its_request(stage, copied, entries, monkeypatch):
    monkeypatch.setattr(shuffle, "RUN_BYTES", 1 << 18)
    corpus = harness.plan([harness.source("a", ["text"] * 16)], [stage], part_bytes=1, max_parts=8)
    keys, random, inputs = keys_for(stage, {}), np.random.default_rng(0), []
    rows = entries // keys.per_document // 8
    for part in parts_of(corpus, 0):
        random = np.random.default_rng(0 if copied else part.number)
        table = np.zeros(rows * keys.per_document, keys.entry)
        table["key"] = random.integers(2**64, size=len(table), dtype=np.uint64)
        table["address"] = np.arange(len(table)) // keys.per_document
        shuffle.write_runs(part, 1, np.array_split(table, 50))
        runs = shuffle.Runs(part, 1, keys.entry, 0, shuffle.SLICES)
        inputs.append(search._Input(runs, np.full(rows, 255, np.uint8), part.number << 32))
    tracemalloc.start()
    found = search._search(inputs, keys, stage)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.shape[1] == 7 * rows * copied
    request = SearchMemory(corpus)() - RUNTIME_BYTES
    assert copied * request / 3 < peak < request


def test_a_batch_does_not_grow_with_the_runs():
    assert search._budget(10**5) == search._budget(10**7)


def test_a_downloads_chunks_grow_slowly_in_number(monkeypatch):
    monkeypatch.setattr(spool, "CHUNK_BYTES", 2000)
    monkeypatch.setattr(spool, "_EVEN_CHUNKS", 8)
    source = harness.plan([harness.source("a", ["text"])]).sources[0].settings
    rows = [{"text": f"{n:0400}"} for n in range(1000)]
    facts = spool.write(source, "a", [lambda skipped: rows], Path("chunks"))
    assert len(facts["chunks"]) == pytest.approx(spool.chunk_count(400_000), rel=0.2)
    assert len(facts["chunks"]) < 50
