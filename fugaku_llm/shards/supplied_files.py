"""Find the files of a source of type `shards`. Planning imports this, so it stays light."""

import glob
import re
from pathlib import Path
from typing import Literal

from fugaku_llm.config.base import Record
from fugaku_llm.config.sources import SourceSettings
from fugaku_llm.errors import UserError
from fugaku_llm.store import fingerprint_files

_HELD_OUT = re.compile(r"(?<!in)valid", re.IGNORECASE)
_SUFFIXES = (".bin", ".idx")


class SuppliedPair(Record):
    index: Path
    split: Literal["train", "valid"]
    checksums: tuple[str, str]
    """Of the `.bin` and the `.idx` file."""


def find_pairs(source: SourceSettings) -> list[SuppliedPair]:
    """The pairs that `path` names: a Megatron prefix, either file, a folder or a glob."""
    indexes = sorted({file.with_suffix(".idx") for file in _matches(source.path or "")})
    if not indexes:
        raise UserError(f"Source '{source.name}': {source.path} names no .bin and .idx files.")
    files = [index.with_suffix(suffix) for index in indexes for suffix in _SUFFIXES]
    for file in files:
        if not file.is_file():
            raise UserError(
                f"Source '{source.name}': {file} is missing. A shard is a .bin and a .idx file."
            )
    checksums = fingerprint_files(files)
    pairs = [
        SuppliedPair(
            index=index.absolute(),
            split="valid" if _HELD_OUT.search(index.name) else "train",
            checksums=(checksums[2 * number], checksums[2 * number + 1]),
        )
        for number, index in enumerate(indexes)
    ]
    if all(pair.split == "valid" for pair in pairs):
        raise UserError(
            f"Source '{source.name}' has nothing to train on: every file in {source.path} has "
            "'valid' in its name, which marks it as held out."
        )
    return pairs


def _matches(pattern: str) -> list[Path]:
    literal = Path(pattern).expanduser()
    with_suffix = [Path(f"{literal}{suffix}") for suffix in _SUFFIXES]
    found = [path for path in (literal, *with_suffix) if path.exists()]
    found = found or [Path(name) for name in glob.glob(str(literal), recursive=True)]  # noqa: PTH207
    files = [file for path in found for file in (path.rglob("[!.]*") if path.is_dir() else [path])]
    return [file for file in files if file.suffix in _SUFFIXES]
