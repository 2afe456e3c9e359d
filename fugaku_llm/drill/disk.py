"""A disk that can run out of room."""

import os
import resource
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_FILLER = ".filler"


@contextmanager
def small_disk(folder: Path) -> Iterator[None]:
    """Give an empty folder a file system of its own, if we have the right to."""
    mount = ["mount", "-t", "tmpfs", "-o", "size=64m", "tmpfs", str(folder)]
    if os.geteuid() == 0:
        subprocess.run(mount, capture_output=True)
    try:
        yield
    finally:
        if folder.is_mount():
            subprocess.run(["umount", "--lazy", str(folder)], check=True)


def fill(folder: Path, processes: list[psutil.Process]) -> None:
    """Without a disk of their own, the kernel refuses these processes' writes by a size limit."""
    if folder.is_mount():
        with suppress(OSError), (folder / _FILLER).open("wb", buffering=0) as filler:
            while True:
                filler.write(bytes(2**20))
        return
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.rlimit(resource.RLIMIT_FSIZE, (0, 0))


def make_room(folder: Path) -> None:
    (folder / _FILLER).unlink(missing_ok=True)
