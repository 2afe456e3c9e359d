"""Locks that no kill leaves behind.

The kernel frees a `flock` when its holder dies. In a queued job, or on a file system without
`flock`, a claim stands beside it, which lapses with its process or job.
"""

import fcntl
import os
import random
import time
from pathlib import Path
from typing import Self

from fugaku_llm.progress import log
from fugaku_llm.store import claims
from fugaku_llm.store.holder import Holder

_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 30.0


class FileLock:
    """Held until `release`, or until its `with` block or the process ends."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._claim: Path | None = None
        self.descriptor = os.open(path, os.O_CREAT | os.O_RDWR, 0o666)
        self.obstacle = ""
        """After a failed `acquire`: who has claimed it, if that is known."""

    def acquire(self, *, wait: bool = False, shared: bool = False) -> bool:
        """Whether the lock is now ours. Acquiring it again changes its mode."""
        self._withdraw()
        if (locked := self.flock(wait=wait, shared=shared)) is False:
            return False
        claiming, pause = locked is None or Holder.this_process().job, _FIRST_PAUSE
        while True:
            self._claim = claims.stake(self._path, shared=shared) if claiming else None
            if not (rivals := claims.rivals(self._path, shared=shared, own=self._claim)):
                return True
            self._withdraw()
            claim, holder = rivals.popitem()
            self.obstacle = f"It is claimed by {holder}. If that has ended, delete {claim.parent}."
            if not wait:
                return False
            if pause < _LONGEST_PAUSE <= 2 * pause:
                log.warning("Still waiting for %s. %s", self._path, self.obstacle)
            # At random, or two that stepped back together would meet again.
            time.sleep(random.SystemRandom().uniform(0.5, 1) * pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def flock(self, *, wait: bool = False, shared: bool = False) -> bool | None:
        """The kernel's lock alone. None on a file system that has none."""
        mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        try:
            fcntl.flock(self.descriptor, mode if wait else mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            return None
        return True

    def _withdraw(self) -> None:
        if self._claim:
            claims.withdraw(self._claim)
        self._claim = None

    def release(self) -> None:
        self._withdraw()
        os.close(self.descriptor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


def is_held(path: Path, *, even_shared: bool = False) -> bool:
    if not path.exists():
        return False
    with FileLock(path) as lock:
        taken = lock.flock(shared=not even_shared) is False
    return taken or bool(claims.rivals(path, shared=not even_shared))
