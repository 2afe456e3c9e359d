"""Compiles csrc/ into one library for each instruction set: `python -m fugaku_llm.kernels.build`.

The install hook imports this before any dependency exists: it may use only the standard library.
"""

import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from fugaku_llm.compiler import BuildError, built_library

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
    files = source_files(sources, name)
    return built_library(name, f"{name} kernels", flags, files, sources, folder)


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


if __name__ == "__main__":
    try:
        print(*build_all(), sep="\n")
    except BuildError as error:
        sys.exit(str(error))
