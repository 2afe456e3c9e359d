"""One part of one source, and what its steps have left in the store."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from fugaku_llm.corpus.records import CleanSource, CorpusPlan
from fugaku_llm.errors import UserError
from fugaku_llm.store.contents import read_record

# An address packs a source's position in a search, a part and a row into 16, 16 and 32 bits.
# Addresses therefore sort in the order of the corpus, however it was cut into parts.
ROW_MASK = 2**32 - 1


def first_address(member: int, part: int) -> int:
    return member << 48 | part << 32


def split_address(address: int) -> tuple[int, int, int]:
    return address >> 48, address >> 32 & 0xFFFF, address & ROW_MASK


@dataclass(frozen=True)
class Part:
    """Methods take a step's position among the source's steps."""

    corpus: CorpusPlan
    position: int
    number: int

    @property
    def source(self) -> CleanSource:
        return self.corpus.sources[self.position]

    @property
    def end(self) -> int:
        """The position after the last step."""
        return len(self.source.steps)

    def label(self, action: str) -> str:
        which = f" {self.number + 1}/{self.source.parts}" if self.source.parts > 1 else ""
        return f"{self.source.name}{which}: {action}"

    def file(self, step: int, suffix: str) -> Path:
        return self.source.steps[step].artifact.path / f"{self.number:05d}.{suffix}"

    def files(self, step: int, facts: dict[str, Any]) -> list[Path]:
        """What a step with these facts has written."""
        written = {
            "parquet": self.source.steps[step].writes_text,
            "drops.npy": facts.get("reasons"),
            "keys": self.source.steps[step].searches,
            "index.npy": self.source.steps[step].searches,
        }
        return [self.file(step, suffix) for suffix, there in written.items() if there]

    def is_done(self, step: int) -> bool:
        return self.file(step, "json").exists()

    def facts(self, step: int) -> dict[str, Any]:
        if not self.is_done(step):
            raise UserError(f"{self.file(step, 'json')} has been deleted. Run again to remake it.")
        return read_record(self.file(step, "json"))

    def text_before(self, step: int) -> Path:
        """The file that holds the text as `step` receives it."""
        steps = self.source.steps
        return self.file(max(i for i in range(step) if steps[i].writes_text), "parquet")

    def origin_of(self, step: int) -> int:
        """The step that numbered the rows which `step` receives."""
        return max(i for i in range(step) if self.source.steps[i].numbers_rows)

    def alive_before(self, step: int, *, searched: bool = True) -> np.ndarray:
        """A flag for each row that reaches `step`. Without `searched`, duplicates count too."""
        steps, origin = self.source.steps, self.origin_of(step)
        alive = np.ones(self.facts(origin)["rows"], bool)
        for earlier in range(origin + 1, step):
            if searched or not steps[earlier].searches:
                alive &= self.drops(earlier, len(alive))[0] == 0
        return alive

    def drops(self, step: int, rows: int) -> tuple[np.ndarray, list[str]]:
        """A code for each row, and the reasons that codes 1, 2, ... stand for. 0 keeps a row."""
        if self.source.steps[step].searches:
            codes = np.zeros(rows, np.uint8)
            codes[self.duplicates(step)[0]] = 1
            exact = self.source.steps[step].use == "dedup"
            return codes, ["duplicate" if exact else "near duplicate"]
        if reasons := self.facts(step)["reasons"]:
            return np.load(self.file(step, "drops.npy")), reasons
        return np.zeros(rows, np.uint8), []

    def duplicates(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        """Rows that a search found to be copies, and their originals' addresses. Rows repeat."""
        search = self.corpus.search_of(self.position, step)
        first = first_address(search.members.index((self.position, step)), self.number)
        bounds = np.array([first, first + ROW_MASK], np.uint64)
        found = []
        for bucket in range(search.buckets):
            verdicts = np.load(search.verdicts(bucket), mmap_mode="r")
            start, stop = verdicts[0].searchsorted(bounds)
            found.append(np.array(verdicts[:, start:stop]))
        copies, originals = np.concatenate(found, axis=1)
        return copies - bounds[0], originals


def parts_of(corpus: CorpusPlan, position: int) -> Iterator[Part]:
    return (Part(corpus, position, number) for number in range(corpus.sources[position].parts))
