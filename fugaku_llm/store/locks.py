"""File locks. The kernel frees them when their holder dies, so no kill leaves one behind."""

import fcntl
import os
from pathlib import Path
from typing import Self


class FileLock:
    """Held until `release`, or until its `with` block or the process ends."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)

    def acquire(self, *, wait: bool = False, shared: bool = False) -> bool | None:
        """Whether the lock is now ours, or None on a file system that has no locks."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.descriptor, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            return None
        return True

    def release(self) -> None:
        os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def is_held(path: Path, *, even_shared: bool = False) -> bool:
    if not path.exists():
        return False
    with FileLock(path) as lock:
        return lock.acquire(shared=not even_shared) is False
