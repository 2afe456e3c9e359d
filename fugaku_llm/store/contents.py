"""What a finished job left in its folder, so that later damage can be seen.

A record lists each file's size, time and checksum. Checking costs one `stat` a file: only a file
whose time has moved is read again.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fugaku_llm.store.atomic import DamagedFile, read_json, write_json
from fugaku_llm.store.fingerprints import fingerprint_files, sha256_of_file

KEY = "folder_contents"
# Checkpoints carry their own checksums and may be thinned out. The rest is only for watching.
_UNLISTED = ("checkpoints", "tensorboard", "train.log", "manifest.json")


def files_in(folder: Path) -> list[Path]:
    """The results in a stage's folder."""
    found = []
    for path in sorted(folder.glob("*")):
        if not (path.name.startswith(".") or path.name in _UNLISTED):
            found += files_in(path) if path.is_dir() and not path.is_symlink() else [path]
    return found


def describe(folder: Path, files: Iterable[Path]) -> dict[str, list]:
    """A link leads to a user's file, which planning has already fingerprinted."""
    contents = {}
    for file in files:
        status = file.stat()
        checksum = None if file.is_symlink() else sha256_of_file(file)
        contents[str(file.relative_to(folder))] = [status.st_size, status.st_mtime_ns, checksum]
    return contents


def write_record(path: Path, facts: dict[str, Any], files: Iterable[Path]) -> None:
    """Write the record that ends a job, and vouch for these files in its folder."""
    write_json(path, {**facts, KEY: describe(path.parent, files)})


def read_record(path: Path) -> dict[str, Any]:
    facts = read_json(path)
    facts.pop(KEY, None)
    return facts


def damaged_files(folder: Path, record: dict[str, Any], usual: Iterable[Path] = ()) -> list[Path]:
    """The files that are no longer as the record describes them.

    Records of the first release describe none. Then the `usual` files are judged by their form.
    """
    if KEY not in record:
        return [file for file in usual if not looks_whole(file)]
    damaged, touched = [], {}
    for name, (size, modified, checksum) in record[KEY].items():
        if name.startswith("/") or ".." in name.split("/"):
            raise DamagedFile(f"A record in {folder} names {name}, which is outside that folder.")
        file = folder / name
        try:
            status = file.stat()
        except (FileNotFoundError, NotADirectoryError):
            status = None
        if status is None or status.st_size != size:
            damaged.append(file)
        elif checksum and status.st_mtime_ns != modified:
            touched[file] = checksum
    found = fingerprint_files(list(touched)) if touched else []
    return damaged + [
        file for file, now in zip(touched, found, strict=True) if now != touched[file]
    ]


def looks_whole(path: Path) -> bool:
    """Whether a file is there and, where its format can tell, not cut short."""
    try:
        size = path.stat().st_size
        match path.suffix:
            case ".json":
                json.loads(path.read_bytes())
            case ".npy":
                import numpy as np

                np.load(path, mmap_mode="r")
            case ".safetensors":
                return size == _size_by_header(path, size)
            case ".parquet":
                return size > 8 and _ending(path, size).endswith(b"PAR1")
            case ".csv" | ".jsonl":
                return _ending(path, size).endswith(b"\n")
            case ".html":
                return b"</html>" in _ending(path, size)
    except (FileNotFoundError, NotADirectoryError, EOFError, KeyError, ValueError):
        return False
    return True


def _ending(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(max(size - 16, 0))
        return file.read()


def _size_by_header(path: Path, size: int) -> int:
    with path.open("rb") as file:
        length = int.from_bytes(file.read(8), "little")
        header = json.loads(file.read(min(length, size)))
    ends = (tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__")
    return 8 + length + int(max(ends, default=0))
