"""Compiles csrc/ into one library for each instruction set: `python -m fugaku_llm.kernels.build`.

A library's name holds a digest of its sources and flags, so a stale one is never loaded. The
install hook runs this file before any dependency exists: it may use only the standard library.
"""

import fcntl
import hashlib
import os
import platform
import shlex
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

SOURCES = Path(__file__).resolve().parent / "csrc"
LIBRARIES = SOURCES.parent / "lib"

# Contraction is off so that the sources alone decide how every result is rounded.
FLAGS = ["-std=gnu11", "-O2", "-fopenmp", "-ffp-contract=off", "-fno-math-errno"]

INSTRUCTION_SETS = {
    "x86_64": {"avx512": ["-mavx512f", "-mfma"], "avx2": ["-mavx2", "-mfma"]},
    "aarch64": {"sve": ["-march=armv8.2-a+sve"], "neon": []},
}

_AVX512_BF16 = ["-DFK_AVX512", "-mavx512f", "-mfma", "-mavx512bw", "-mavx512vl", "-mavx512bf16"]
NARROW_SETS = {
    "x86_64": {"amx_bf16": _AVX512_BF16, "avx512_bf16": _AVX512_BF16},
    "aarch64": {
        "sve_bf16": ["-DFK_SVE", "-march=armv8.2-a+sve+bf16"],
        "neon_bf16": ["-DFK_NEON", "-march=armv8.2-a+bf16"],
        "sve_fp16": ["-DFK_SVE", "-march=armv8.2-a+sve"],
    },
}
"""Those with 16-bit products. A name ends in its number format, and names a file in formats/."""
# The loss narrows its rows in place.
NARROW_FLAGS = [*FLAGS, "-DFK_NARROW", "-fno-strict-aliasing"]


class BuildError(Exception):
    """The message says what to install or change."""


def instruction_sets(machine: str = platform.machine()) -> dict[str, list[str]]:
    """Compiler flags for each instruction set of an architecture, fastest first."""
    sets: dict[str, list[str]] = {**INSTRUCTION_SETS.get(machine, {}), "portable": []}
    return {name: [*FLAGS, f"-DFK_{name.upper()}", *flags] for name, flags in sets.items()}


def narrow_sets(machine: str = platform.machine()) -> dict[str, list[str]]:
    sets = NARROW_SETS.get(machine, {})
    return {name: [*NARROW_FLAGS, f"-DFK_{name.upper()}", *sets[name]] for name in sets}


def number_format(name: str) -> str:
    """Of an instruction set's products."""
    return name.partition("_")[2] or "fp32"


def source_files(sources: Path = SOURCES, name: str = "portable") -> list[Path]:
    own = ["wide/*.c"] if number_format(name) == "fp32" else ["narrow/*.c", f"formats/{name}.c"]
    return [path for files in ("cpu.c", "driver/*.c", *own) for path in sorted(sources.glob(files))]


def build(name: str, sources: Path = SOURCES, folder: Path = LIBRARIES) -> Path:
    """The library for an instruction set, compiled now unless it is up to date."""
    flags = (instruction_sets() | narrow_sets())[name]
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
                print(f"Compiling the {name} kernels", file=sys.stderr)
                compile_library([*flags, *map(str, source_files(sources, name))], library)
            for old in set(folder.glob(f"{stem}-*.so")) - {library}:
                old.unlink(missing_ok=True)
    except OSError as error:
        raise BuildError(
            f"The {name} kernels are missing or out of date, and {folder} cannot be written "
            f"({error.strerror}). Reinstall fugaku-llm on this kind of machine."
        ) from None
    return library


def build_all() -> list[Path]:
    """A compiler too old for a 16-bit format costs only that format."""
    with ThreadPoolExecutor() as pool:
        narrow = {name: pool.submit(build, name) for name in narrow_sets()}
        libraries = list(pool.map(build, instruction_sets()))
    for name, job in narrow.items():
        try:
            libraries.append(job.result())
        except BuildError:
            print(f"This compiler cannot build the {name} kernels.", file=sys.stderr)
    return libraries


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
            f"fugaku-llm compiles its kernels, but cannot run `{compiler[0]}`. {advice}"
        ) from None
    if done.returncode:
        draft.unlink(missing_ok=True)
        raise BuildError(
            f"`{compiler[0]}` could not compile the kernels:\n{done.stderr[:2000]}\n{advice}"
        )
    draft.replace(library)


if __name__ == "__main__":
    try:
        print(*build_all(), sep="\n")
    except BuildError as error:
        sys.exit(str(error))
