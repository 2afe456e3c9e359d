"""What the stand-in for Fugaku holds a running job to. The figures are its user guide's."""

import math
import os
import stat
import time
from contextlib import suppress
from pathlib import Path

# site.json may lower them, since the tests' files are small.
LIMITS = {
    "memory_bytes": 30_739_333_120,
    "open_files": 1024,
    "stripe_bytes": 2 << 30,
    "quota_bytes": 5 << 40,
    "seconds_between_looks": 1.0,
}


def family():
    """Every process of the job. Orphans too: they are handed to this process."""
    parents = {}
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            parents[int(file.parent.name)] = int(file.read_text().rpartition(")")[2].split()[1])
    members = [os.getpid()]
    for member in members:
        members += [child for child, parent in parents.items() if parent == member]
    return members[1:]


def _held(process):
    """The paths that it has open or mapped."""
    with suppress(OSError):
        for link in Path(f"/proc/{process}/fd").iterdir():
            with suppress(OSError):
                yield str(link.readlink())
        for line in Path(f"/proc/{process}/maps").read_text().splitlines():
            yield line.split(None, 5)[-1]


def _resident_bytes(process):
    with suppress(OSError):
        _, resident, shared, *_ = Path(f"/proc/{process}/statm").read_text().split()
        return (int(resident) - int(shared)) * os.sysconf("SC_PAGE_SIZE")
    return 0


def _size(path):
    with suppress(OSError):
        return status.st_size if stat.S_ISREG((status := os.lstat(path)).st_mode) else 0
    return 0


class Watch:
    def __init__(self, job, site):
        self._job, self._limits, self._home = job, LIMITS | site, Path(site["home"])
        self._home_before, self._next_look = self._home_now(), 0
        self.peaks = {"memory": 0, "open files": 0, "quota": 0}

    def _home_now(self):
        """A folder's time also tells of a file that has come and gone."""
        folders = [self._home, *self._home.glob(".*/**")]
        return {folder: folder.stat().st_mtime_ns for folder in folders}

    def _open_files(self, processes):
        """A file counts once, however many hold it, for each stripe that it reaches."""
        stripes = int(self._job["--llio"].get("stripe-count", 24))
        paths = {path for process in processes for path in _held(process)}
        sizes = (_size(path) for path in paths if path.startswith(self._job["folder"]))
        return sum(min(stripes, 1 + size // self._limits["stripe_bytes"]) for size in sizes)

    def breach(self, last=False):
        """The limit that the job has passed, if any."""
        if not last and time.time() < self._next_look:
            return None
        self._next_look = time.time() + self._limits["seconds_between_looks"]
        processes, nodes = family(), math.prod(self._job["shape"])
        walk = os.walk(Path(self._job["folder"], "store"))
        stored = sum(_size(f"{parent}/{name}") for parent, _, names in walk for name in names)
        uses = {
            "memory": (sum(map(_resident_bytes, processes)), nodes * self._limits["memory_bytes"]),
            "open files": (self._open_files(processes), nodes * self._limits["open_files"]),
            "quota": (stored, self._limits["quota_bytes"]),
        }
        for name, (used, limit) in uses.items():
            self.peaks[name] = max(self.peaks[name], used)
            if used > limit:
                return name
        return "home" if self._home_now() != self._home_before else None
