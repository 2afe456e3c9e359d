"""The corpus jobs as a graph of files, which the rules hand to Snakemake."""

from pathlib import Path

from fugaku_llm.corpus.records import CorpusPlan, Search
from fugaku_llm.store import STORE, digest_of

_MOST_DIRECT_INPUTS = 8


class JobGraph:
    def __init__(self, corpus: CorpusPlan) -> None:
        self._corpus = corpus
        self._inputs: dict[Path, list[Path]] = {}
        for position in range(len(corpus.sources)):
            self._add_passes(position)
        for search in corpus.searches:
            self._add_search(search)
        self._inputs[corpus.heldout.artifact.manifest] = [
            path
            for position, source in enumerate(corpus.sources)
            for path in self._parts(position, len(source.steps) - 1)
            + self._searches(position, len(source.steps))
        ]
        self.part_records = [s.part_record(n) for s in corpus.sources for n in range(s.parts)]

    def writes(self, output: str) -> bool:
        return Path(output) in self._inputs

    def inputs(self, output: str) -> list[Path]:
        """What the job that writes `output` waits for."""
        return list(dict.fromkeys(self._inputs[Path(output)]))

    def _add_passes(self, position: int) -> None:
        source = self._corpus.sources[position]
        download = source.resolved.download
        shared = [download.manifest] if download else []
        built_in = (step.options for step in source.steps if not step.is_users)
        folders = (folder for each in built_in for folder in each.get("fetched", {}).values())
        tasks = [Path(folder, "manifest.json") for folder in folders]
        for index, current in enumerate(source.passes):
            for part in range(source.parts):
                own = [source.passes[index - 1].marker(part)] if index else []
                self._inputs.setdefault(current.marker(part), shared + own + tasks)
            shared = self._searches(position, current.stop)

    def _add_search(self, search: Search) -> None:
        needed = []
        for position, step in search.members:
            needed += self._parts(position, step) + self._searches(position, step)
        needed = self._gather(needed) if search.buckets > 1 else needed
        for bucket in range(search.buckets):
            self._inputs.setdefault(search.marker(bucket), needed)

    def _parts(self, position: int, step: int) -> list[Path]:
        """The markers that say that every part of a source has been through `step`."""
        source = self._corpus.sources[position]
        current = next(one for one in source.passes if step < one.stop)
        return self._gather([current.marker(part) for part in range(source.parts)])

    def _searches(self, position: int, stop: int) -> list[Path]:
        """The markers of a source's searches before step `stop`."""
        markers = []
        for index, step in enumerate(self._corpus.sources[position].steps[:stop]):
            if step.searches:
                search = self._corpus.search_of(position, index)
                markers += self._gather([search.marker(b) for b in range(search.buckets)])
        return markers

    def _gather(self, paths: list[Path]) -> list[Path]:
        """Stand one marker in for many. Snakemake's time grows with the edges, and a shuffle of
        2,000 parts into 64 buckets would have 128,000."""
        if len(paths) <= _MOST_DIRECT_INPUTS:
            return paths
        marker = STORE / "gathered" / f"{digest_of(list(map(str, paths)))}.done"
        self._inputs[marker] = paths
        return [marker]
