"""What the corpus jobs will compute, and where in the store it goes.

A source is a chain of steps: reading, then its stages. Each step keeps its results per part in an
artifact of its own. Built-in stages never renumber documents, so a filter stores only a code per
document, and what a search for duplicates finds is just a list of rows. That is why the built-in
stages after a search need not wait for it, nor run again when another source changes. A user's
function must see the survivors alone, so after a search it starts a new pass over the source.
"""

from pathlib import Path
from typing import Any

from fugaku_llm.config.base import Record
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.corpus.sources import ResolvedSource
from fugaku_llm.store import Artifact

SPLITS = ("train", "valid")
SEARCHING_STAGES = ("dedup", "near_dedup")
REWRITING_STAGES = ("normalize", "pii")


class Step(Record):
    use: str
    """"read", or a stage as the config names it."""
    options: dict[str, Any]
    artifact: Artifact
    files: dict[str, str]
    """The SHA-256 of each file that the stage reads: a user's code, or evaluation sets."""

    @property
    def is_users(self) -> bool:
        return ":" in self.use

    @property
    def numbers_rows(self) -> bool:
        """Whether later steps address documents by their row in this step's text."""
        return self.use == "read" or self.is_users

    @property
    def writes_text(self) -> bool:
        return self.numbers_rows or self.use in REWRITING_STAGES

    @property
    def searches(self) -> bool:
        return self.use in SEARCHING_STAGES


class Pass(Record):
    """The steps that one job takes a part through: those up to, not including, `stop`."""

    artifact: Artifact
    stop: int

    def marker(self, part: int) -> Path:
        return self.artifact.path / f"{part}.done"


class CleanSource(Record):
    name: str
    parts: int
    content: str
    """Identifies the final text and its split, whatever the number of parts."""
    artifact: Artifact
    """The final text. Its facts hold `documents` and `bytes` under "train" and "valid"."""
    settings: SourceSettings
    resolved: ResolvedSource
    steps: list[Step]
    passes: list[Pass]
    validation: ResolvedSource | None = None
    """The files of `valid`. With them, none of its own text is held out."""

    def text_file(self, split: str, part: int) -> Path:
        return self.artifact.path / f"{split}-{part:05d}.parquet"

    def part_record(self, part: int) -> Path:
        return self.artifact.path / f"{part}.json"


class Search(Record):
    """One stage's search for duplicates among several sources, split into buckets by key."""

    artifact: Artifact
    buckets: int
    members: list[tuple[int, int]]
    """Each source's position in the plan, and the position of the stage among its steps."""

    def marker(self, bucket: int) -> Path:
        return self.artifact.path / f"{bucket}.done"

    def verdicts(self, bucket: int) -> Path:
        return self.artifact.path / f"{bucket}.npy"


class HeldOut(Record):
    artifact: Artifact
    share: float
    most_bytes: int
    by_original: bool = False
    """Whether a document's side follows from its text as read, not as cleaned."""
    apart: bool = False
    passages: bool = False


class CorpusPlan(Record):
    sources: list[CleanSource]
    searches: list[Search]
    """In an order in which they can run."""
    heldout: HeldOut

    @property
    def outputs(self) -> list[Path]:
        return [source.artifact.manifest for source in self.sources]

    def source_downloaded_to(self, digest: str) -> CleanSource:
        downloads = ((source.resolved.download, source) for source in self.sources)
        return next(source for found, source in downloads if found and found.digest == digest)

    def search_of(self, source: int, step: int) -> Search:
        """The search that judges this source. Later ones may list it only to compare with it."""
        return next(search for search in self.searches if (source, step) in search.members)

    def links(self) -> dict[str, Path]:
        # Files, not folders: a recursive glob does not follow a link to a folder.
        links = {}
        for source in self.sources:
            links[f"cleaning/{source.name}.json"] = source.artifact.manifest
            for file in sorted(source.artifact.path.glob("*.parquet")):
                links[f"corpus/{source.name}/{file.name}"] = file
        return links
