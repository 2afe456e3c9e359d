"""A checkpoint on disk: `index.json`, the metrics so far, and one safetensors file for each rank.

Each file holds rectangles of the whole model's matrices, so nothing in it depends on the layout
that wrote it, and reading it runs no code.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from pydantic import ValidationError

from fugaku_llm.config.base import Record
from fugaku_llm.errors import UserError
from fugaku_llm.store import digest_of, read_json, sha256_of_file, write_json
from fugaku_llm.store.atomic import DamagedFile
from fugaku_llm.store.contents import looks_whole
from fugaku_llm.train.crowds import RANKS_PER_FOLDER

if TYPE_CHECKING:
    from fugaku_llm.model.weights import Region

METRICS = "metrics.jsonl"
_INDEX = "index.json"
_VERSION = 1


class DamagedCheckpoint(UserError):
    pass


class StoredTile(NamedTuple):
    name: str
    row: int
    column: int
    rows: int
    columns: int
    replica: bool

    @classmethod
    def of(cls, region: "Region", replica: bool) -> Self:
        rows, columns = region.rows, region.columns
        return cls(region.name, rows.start, columns.start, len(rows), len(columns), replica)

    def key(self, kind: str) -> str:
        return f"{kind}/{self.name}/{self.row}/{self.column}"


class StoredFile(Record):
    sha256: str
    tiles: list[StoredTile] = []


def rank_file(rank: int) -> str:
    return f"ranks-{rank // RANKS_PER_FOLDER:03d}/{rank:06d}.safetensors"


class Index(Record):
    run: str
    """The digest of the run, so that another run's checkpoint is never taken for ours."""
    step: int
    """Steps done. The schedule and the position in the data follow from it."""
    skipped: int
    skipped_in_a_row: int
    optimizer: dict[str, Any]
    layout: str
    files: dict[str, StoredFile]

    def write(self, folder: Path) -> None:
        content = self.model_dump(mode="json")
        write_json(folder / _INDEX, {"digest": digest_of(content), **content}, version=_VERSION)

    @classmethod
    def read(cls, folder: Path) -> Self:
        path = folder / _INDEX
        try:
            content = read_json(path, version=_VERSION)
            intact = content.pop("digest") == digest_of(content)
            index = cls.model_validate(content)
        except (OSError, DamagedFile, KeyError, ValidationError):
            raise DamagedCheckpoint(f"{path} is missing or unreadable") from None
        if not intact or any(".." in Path(f).parts or Path(f).is_absolute() for f in index.files):
            raise DamagedCheckpoint(f"{path} does not match its checksum")
        return index

    def damage(self, folder: Path, part: int = 0, parts: int = 1) -> str | None:
        """What is wrong with this part of the files, if anything."""
        return self.damage_among(folder, sorted(self.files)[part::parts])

    def damage_among(self, folder: Path, names: Iterable[str]) -> str | None:
        for name in names:
            try:
                if sha256_of_file(folder / name) != self.files[name].sha256:
                    return f"{folder / name} does not match its checksum"
            except UserError:
                return f"{folder / name} is missing or unreadable"
        return None


def evident_damage(folder: Path) -> str | None:
    """What is wrong with a checkpoint, as far as shows without reading its tensors."""
    try:
        index = Index.read(folder)
    except DamagedCheckpoint as error:
        return str(error)
    # Cut between two rows, the metrics would look whole.
    if damage := index.damage_among(folder, index.files.keys() & {METRICS}):
        return damage
    files = (folder / name for name in index.files)
    return next(
        (f"{file} is missing or cut short" for file in files if not looks_whole(file)), None
    )


def verified_index(folder: Path) -> Index:
    index = Index.read(folder)
    if damage := index.damage(folder):
        raise DamagedCheckpoint(damage)
    return index
