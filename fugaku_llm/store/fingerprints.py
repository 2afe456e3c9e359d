"""Digests of users' files, remembered so that an unchanged corpus is read only once."""

import hashlib
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from fugaku_llm.errors import UserError
from fugaku_llm.progress import Progress
from fugaku_llm.store.atomic import STORE, read_json, write_json

_CACHE = STORE / "fingerprints.json"
# A file this fresh could change again within the file system's clock tick, unnoticed.
_SETTLED_NANOSECONDS = 2 * 10**9
# Fugaku's login nodes allow 8 threads.
_THREADS = 4


def sha256_of_file(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None


def fingerprint_files(paths: Sequence[Path]) -> list[str]:
    """The SHA-256 of each file, read again only when its size or times have changed."""
    known: dict[str, list] = {}
    with suppress(FileNotFoundError, UserError):
        known = read_json(_CACHE).get("files", {})
    keys = [str(path.absolute()) for path in paths]
    # The change time catches an edit that kept the size and put the modification time back.
    stamps = [[s.st_size, s.st_mtime_ns, s.st_ctime_ns] for s in map(Path.stat, paths)]
    stale = {k: s for k, s in zip(keys, stamps, strict=True) if known.get(k, [])[:3] != s}
    if stale:
        settled_before = time.time_ns() - _SETTLED_NANOSECONDS
        size = sum(stamp[0] for stamp in stale.values())
        with Progress("fingerprint", size, "B") as progress, ThreadPoolExecutor(_THREADS) as pool:
            for key, digest in zip(stale, pool.map(sha256_of_file, map(Path, stale)), strict=True):
                known[key] = [*stale[key], digest]
                progress.advance(stale[key][0])
        settled = {k: entry for k, entry in known.items() if entry[2] < settled_before}
        with suppress(OSError):
            write_json(_CACHE, {"files": settled})
    return [known[key][3] for key in keys]
