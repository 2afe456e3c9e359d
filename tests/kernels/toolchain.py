"""Builds and runs the C check program, natively or for Arm."""

import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest

from fugaku_llm.kernels import build

CHECK = Path(__file__).parent / "check"


def tool(*names):
    """The first of these that is installed."""
    for name in names:
        if shutil.which(name):
            return name
    pytest.skip(f"needs {names[0]}")


def arm_compiler():
    return tool("gcc" if platform.machine() == "aarch64" else "aarch64-linux-gnu-gcc")


def execute(*command, **options):
    # Spinning threads would starve a test with more threads than cores.
    environment = os.environ | {"OMP_WAIT_POLICY": "passive", "ASAN_OPTIONS": "detect_leaks=0"}
    words = list(map(str, command))
    done = subprocess.run(words, capture_output=True, text=True, env=environment, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def fp16_model(vectors):
    """Flags and files for A64FX's arithmetic on an x86 instruction set's vectors."""
    flags = [*build.instruction_sets()[vectors], *build.NARROW_FLAGS, "-DFK_SVE_FP16", "-mf16c"]
    flags += ["-include", str(CHECK / "models" / "arm_extremes.h")]
    if vectors == "avx512" and "avx512_fp16" in Path("/proc/cpuinfo").read_text():
        flags += ["-mavx512fp16", "-mavx512vl"]
    files = [path for path in build.source_files(name="sve_fp16") if path.name != "sve_fp16.c"]
    return flags, [*files, CHECK / "models" / "fp16.c"]


def compile_check(folder, compiler, flags, name="portable", sources=build.SOURCES, files=None):
    files = files or build.source_files(sources, name)
    files = [CHECK / "check.c", sources / "reference" / "reference.c", *files]
    execute(compiler, *flags, "-I", sources, *files, "-lm", "-o", folder / "check")
    return folder / "check"
