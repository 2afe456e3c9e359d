"""Writes that are either whole or absent, even after a power cut."""

import glob
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from fugaku_llm.errors import UserError

STORE = Path("store")


class DamagedFile(UserError):
    """Unreadable, as opposed to written by a newer version."""


def sync(path: Path) -> None:
    """Flush a file, or a folder's entries. On Fugaku other nodes see a write only after this."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def remove_drafts(target: Path) -> None:
    """Delete what killed jobs left while they wrote `target`. Only its one writer may call this."""
    for draft in target.parent.glob(f".{glob.escape(target.name)}.*.tmp"):
        remove(draft)


@contextmanager
def atomic_path(target: Path) -> Iterator[Path]:
    """Yield a hidden path to fill with a file or a folder, which then replaces `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield draft
        if draft.is_dir():
            for path in draft.rglob("*"):
                sync(path)
            remove(target)
        sync(draft)
        draft.replace(target)
        sync(target.parent)
    finally:
        remove(draft)


def write_json(path: Path, content: dict[str, Any], *, version: int = 1) -> None:
    """Write a record with its format's version."""
    text = json.dumps({"format_version": version, **content}, ensure_ascii=False, indent=1)
    with atomic_path(path) as draft:
        # A file name that is not UTF-8 holds surrogates, which this turns into JSON escapes.
        draft.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")


def save_array(path: Path, array: Any) -> None:
    import numpy as np  # Slow to import, and the store is used without it too.

    with atomic_path(path) as draft, draft.open("wb") as file:
        np.save(file, array)


def read_json(path: Path, *, version: int = 1) -> dict[str, Any]:
    """Read a record of at most `version`, leaving out the version field."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
        found = int(content.pop("format_version"))
    except (ValueError, KeyError, AttributeError, TypeError):
        raise DamagedFile(f"{path} is damaged. Delete it, and run again to remake it.") from None
    if found > version:
        raise UserError(
            f"{path} has format version {found}, and this fugaku-llm reads up to {version}. "
            "Upgrade fugaku-llm."
        )
    return dict(content)


def link_or_copy(source: str, target: str) -> None:
    """For files that are never edited in place. A hard link outlasts the original's deletion."""
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)
