"""Locks made of folders, for where `flock` is missing or holds only within a job.

Whoever wants one makes a folder that names it, and then looks for rivals. Of two that try at
once, at least one sees the other.
"""

import atexit
import os
import uuid
from contextlib import suppress
from pathlib import Path

from fugaku_llm.store.holder import Holder

_VERSION = "1"
_own: dict[Path, tuple[int, Path]] = {}


def _folder(lock: Path) -> Path:
    return lock.with_name(f".{lock.name}.claims")


def rivals(lock: Path, *, shared: bool, own: Path | None = None) -> dict[Path, str]:
    """The claims that stand in the way, and whose they are. Those of the dead are removed."""
    found = {}
    staked: list[Path] = []
    with suppress(FileNotFoundError):
        staked = [claim for claim in _folder(lock).iterdir() if "," in claim.name]
    for claim in staked:
        version, mode, _, name = [*claim.name.split(",", 3), "", ""][:4]
        if version != _VERSION:
            found[claim] = "a newer fugaku-llm"
        elif claim != own and not (shared and mode == "shared"):
            if (holder := Holder.named(name)).is_alive():
                found[claim] = str(holder)
            else:
                withdraw(claim)
    return found


def stake(lock: Path, *, shared: bool) -> Path:
    mode = "shared" if shared else "sole"
    name = f"{_VERSION},{mode},{uuid.uuid4().hex[:8]},{Holder.this_process().name}"
    claim = _folder(lock) / name
    while not claim.is_dir():
        # The last to withdraw removes the folder around it.
        with suppress(FileNotFoundError, FileExistsError):
            claim.mkdir(parents=True, exist_ok=True)
    _own[claim] = os.getpid(), claim.absolute()
    return claim


def withdraw(claim: Path) -> None:
    _own.pop(claim, None)
    with suppress(OSError):
        claim.rmdir()
        claim.parent.rmdir()


@atexit.register
def withdraw_all() -> None:
    """Other hosts cannot see that this process has ended. Call it before `os._exit`."""
    for process, claim in list(_own.values()):
        if process == os.getpid():
            withdraw(claim)
