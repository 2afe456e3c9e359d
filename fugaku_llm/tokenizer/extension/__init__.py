"""`tokenizer.extend`: new pieces after a tokenizer's own, each a join of old ones."""

from pathlib import Path
from typing import NamedTuple

from fugaku_llm.store import read_json, write_json

_FILE = "extension.json"
ORIGINAL = "original"
"""The folder, inside an extended tokenizer's, of the one that it extends."""


class Extension(NamedTuple):
    first: int
    """The first new id."""
    parts: list[list[int]]
    """For each new piece, the old pieces that it stands for."""

    def write(self, folder: Path) -> None:
        write_json(folder / _FILE, self._asdict())

    @classmethod
    def read(cls, folder: Path) -> "Extension":
        record = read_json(folder / _FILE)
        return cls(record["first"], record["parts"])
