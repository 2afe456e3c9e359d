"""Compiles csrc/. The install hook imports this, so it may use only the standard library."""

import sys
from pathlib import Path

from fugaku_llm.compiler import built_library

SOURCES = Path(__file__).resolve().parent / "csrc"
FLAGS = ["-std=gnu11", "-O2", "-fopenmp", "-pthread", "-fwrapv"]


def source_files() -> list[Path]:
    """Shared memory needs Linux's futexes and anonymous files."""
    files = sorted(SOURCES.glob("[!.]*.c"))
    return [path for path in files if sys.platform == "linux" or path.name != "shm.c"]


def build_executor() -> Path:
    folder = SOURCES.parent / "lib"
    return built_library("executor", "collectives", FLAGS, source_files(), SOURCES, folder)
