"""A bounded sample of a corpus of any size, the same however the corpus is split into files."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

import pyarrow.parquet as pq

from fugaku_llm.tokenizer.unigram import LONGEST_LINE

Key = TypeVar("Key", bound=Hashable)

# Only this many times the budget is read, in runs of documents from evenly spaced places.
_READ_PER_BYTE_KEPT = 8
_PLACES = 256


@dataclass(frozen=True)
class TextSource:
    name: str
    language: str | None
    files: Sequence[Path]
    """Parquet files with a `text` column, in order."""
    size_bytes: int


def share_out(budget: int, sizes: Mapping[Key, int]) -> dict[Key, int]:
    """Equal shares, except that what a small claimant cannot use goes to the larger ones."""
    shares = {}
    for served, key in enumerate(sorted(sizes, key=sizes.__getitem__)):
        shares[key] = min(sizes[key], budget // (len(sizes) - served))
        budget -= shares[key]
    return shares


def sample_languages(sources: Sequence[TextSource], budget: int) -> dict[str | None, list[str]]:
    """Lines for each language. Languages share the budget equally, and so do their sources.

    Weights play no part, so trying another mixture keeps the tokenizer and the shards.
    """
    groups: dict[str | None, list[TextSource]] = defaultdict(list)
    for source in sources:
        groups[source.language].append(source)
    sizes = {language: sum(s.size_bytes for s in group) for language, group in groups.items()}
    language_budgets = share_out(budget, sizes)
    sample = {}
    for language, group in groups.items():
        budgets = share_out(language_budgets[language], {s.name: s.size_bytes for s in group})
        sample[language] = [line for s in group for line in sample_lines(s, budgets[s.name])]
    return sample


def sample_lines(source: TextSource, budget: int) -> Iterator[str]:
    """Lines from all over the source, with their line ends, of at most `budget` bytes."""
    if not source.size_bytes:
        return
    rows = [pq.read_metadata(file).num_rows for file in source.files]
    runs = _spread_runs(sum(rows), _READ_PER_BYTE_KEPT * budget / source.size_bytes)
    rate = budget * sum(rows) / (source.size_bytes * sum(map(len, runs)))
    seen = kept = 0
    for text in _read_runs(source.files, rows, runs):
        for line in split_lines(text):
            size = len(line.encode())
            if kept <= rate * seen and kept + size <= budget:
                kept += size
                yield line
            seen += size


def split_lines(text: str) -> Iterator[str]:
    """Cut after line ends, and long lines after a sentence or before a word. Nothing is lost."""
    for line in text.splitlines(keepends=True):
        start = 0
        while len(line) - start > LONGEST_LINE:
            earliest, latest = start + LONGEST_LINE // 2, start + LONGEST_LINE
            cut = max(line.rfind("。", earliest, latest) + 1, line.rfind(" ", earliest, latest))
            yield line[start : cut or latest]
            start = cut or latest
        yield line[start:]


def _spread_runs(documents: int, share: float) -> list[range]:
    """Evenly spaced runs of document numbers that hold about `share` of all."""
    places = min(_PLACES, documents)
    edges = [documents * place // places for place in range(places + 1)]
    return [
        range(start, min(start + int(share * (end - start)) + 1, end))
        for start, end in pairwise(edges)
    ]


def _read_runs(files: Iterable[Path], rows: Iterable[int], runs: list[range]) -> Iterator[str]:
    """The texts of these documents, leaving unread every row group that holds none of them."""
    starts = [run.start for run in runs]

    def wanted(first: int, count: int) -> bool:
        return runs[bisect_left(starts, first + count) - 1].stop > first

    first_of_file = 0
    for path, count in zip(files, rows, strict=True):
        if wanted(first_of_file, count):
            with pq.ParquetFile(path) as file:
                first = first_of_file
                for group in range(file.num_row_groups):
                    group_rows = file.metadata.row_group(group).num_rows
                    if wanted(first, group_rows):
                        texts = file.read_row_group(group, ["text"], use_threads=False)["text"]
                        yield from (t.as_py() for n, t in enumerate(texts, first) if wanted(n, 1))
                    first += group_rows
        first_of_file += count
