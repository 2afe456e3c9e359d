"""All corpus jobs, one after another in this process, for benchmarks and tests."""

from pathlib import Path

from fugaku_llm.corpus.clean import clean_part
from fugaku_llm.corpus.dedup.search import find_duplicates
from fugaku_llm.corpus.heldout import hold_out
from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.corpus.records import CorpusPlan
from fugaku_llm.corpus.sources import download
from fugaku_llm.corpus.split import split_part
from fugaku_llm.corpus.summary import summarize


def build_corpus(plan: CorpusPlan) -> None:
    graph = JobGraph(plan)

    def make(output: Path) -> None:
        if output.exists():
            return
        for needed in graph.inputs(str(output)):
            make(needed)
        match output.parent.name.split("-"):
            case "clean", digest:
                clean_part(plan, digest, int(output.stem))
            case "duplicates", digest:
                find_duplicates(plan, digest, int(output.stem))
            case "heldout", _:
                hold_out(plan)

    for source in plan.sources:
        download(source.settings, source.resolved)
    make(plan.heldout.artifact.manifest)
    for source in plan.sources:
        for part in range(source.parts):
            split_part(plan, source.artifact.digest, part)
    summarize(plan)
