"""All corpus jobs, one after another in this process, for benchmarks and tests."""

from pathlib import Path

from fugaku_llm.corpus.clean import clean_part
from fugaku_llm.corpus.dedup.search import find_duplicates
from fugaku_llm.corpus.heldout.choice import hold_out
from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.sources import download
from fugaku_llm.corpus.split import split_part
from fugaku_llm.corpus.summary import summarize


def build_corpus(corpus: CorpusPlan) -> None:
    graph = JobGraph(corpus)

    def make(output: Path) -> None:
        if output.exists():
            return
        for needed in graph.inputs(str(output)):
            make(needed)
        match output.parent.name.split("-"):
            case "clean", digest:
                clean_part(corpus, digest, int(output.stem))
            case "duplicates", digest:
                find_duplicates(corpus, digest, int(output.stem))
            case "heldout", _:
                hold_out(corpus)

    for source in corpus.sources:
        download(source.settings, source.resolved)
    make(corpus.heldout.artifact.manifest)
    for source in corpus.sources:
        for part in range(source.parts):
            split_part(corpus, source.artifact.digest, part)
    summarize(corpus)
