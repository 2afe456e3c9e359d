"""Compiles our C libraries, at installation or when a checkout's sources have changed.

A library's name holds a digest of its sources and flags, so a stale one is never loaded. The
install hook imports this before any dependency exists: it may use only the standard library.
"""

import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import uuid
from contextlib import suppress
from pathlib import Path


class BuildError(Exception):
    """The message says what to install or change."""


def built_library(
    name: str, title: str, flags: list[str], files: list[Path], sources: Path, folder: Path
) -> Path:
    """Compiled now from `files`, unless nothing under `sources` has changed."""
    digest = hashlib.sha256(" ".join(flags).encode())
    for path in sorted(sources.rglob("[!.]*.[ch]")):
        digest.update(path.read_bytes())
    # Login and compute nodes of different architectures may share one folder.
    stem = f"{platform.machine()}-{name}"
    library = folder / f"{stem}-{digest.hexdigest()[:12]}.so"
    if library.exists():
        return library
    try:
        folder.mkdir(exist_ok=True)
        with (folder / f"{stem}.lock").open("w") as lock:
            # The lock only saves ranks from all compiling, and some shared file systems have none.
            with suppress(OSError):
                fcntl.flock(lock, fcntl.LOCK_EX)
            if not library.exists():
                print(f"Compiling the {title}", file=sys.stderr)
                compile_library([*flags, *map(str, files)], library)
            for old in set(folder.glob(f"{stem}-*.so")) - {library}:
                old.unlink(missing_ok=True)
    except OSError as error:
        raise BuildError(
            f"The {title} are missing or out of date, and {folder} cannot be written "
            f"({error.strerror}). Reinstall fugaku-llm on this kind of machine."
        ) from None
    return library


def compile_library(arguments: list[str], library: Path) -> None:
    compiler = shlex.split(os.environ.get("CC", "")) or ["cc"]
    draft = library.with_name(f"{uuid.uuid4().hex}.so.tmp")
    command = [*compiler, "-shared", "-fPIC", "-fvisibility=hidden", *arguments, "-o", str(draft)]
    advice = (
        "Install GCC 10 or later (`apt install gcc libc6-dev`, or `dnf install gcc`), "
        "or name a C compiler with OpenMP in the CC variable."
    )
    try:
        done = subprocess.run([*command, "-lm"], capture_output=True, text=True, errors="replace")
    except OSError:
        raise BuildError(
            f"fugaku-llm compiles its C code, but cannot run `{compiler[0]}`. {advice}"
        ) from None
    if done.returncode:
        draft.unlink(missing_ok=True)
        raise BuildError(
            f"`{compiler[0]}` could not compile the C code:\n{done.stderr[:2000]}\n{advice}"
        )
    draft.replace(library)
