"""The C check program on this processor, under the sanitizers."""

import platform
import shutil
from pathlib import Path

import pytest

from fugaku_llm.kernels import build
from tests.kernels.toolchain import CHECK, compile_check, execute, tool

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


def test_is_right_and_clean_under_the_sanitizers(instruction_set, tmp_path):
    flags = [*build.instruction_sets()[instruction_set], *SANITIZED]
    assert execute(compile_check(tmp_path, tool("gcc"), flags), 100).count("passed") == 7


@pytest.mark.full
def test_is_right_as_shipped_and_stops_at_guard_pages(instruction_set, tmp_path):
    flags = [*build.instruction_sets()[instruction_set], *STRICT]
    assert execute(compile_check(tmp_path, tool("gcc"), flags), 2000).count("passed") == 7


def test_avx512_source_is_right_with_emulated_intrinsics(tmp_path):
    if not Path("/usr/include/simde/x86/avx512.h").exists():
        pytest.skip("needs SIMDe (libsimde-dev)")
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    shim = ["-DSIMDE_NO_NATIVE", "-DSIMDE_NO_INLINE", "-Wno-psabi", "-I", CHECK / "simde_shim"]
    check = compile_check(tmp_path, tool("gcc"), [*build.FLAGS, "-O1", "-DFK_AVX512", *shim])
    output = execute(check, 30)
    assert "512-bit" in output and output.count("passed") == 7


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("attention.c", "b->first_key + key - b->first_query - i;", "key - b->first_query - i;"),
        ("attention.c", "(float)(too_late - lane)", "(float)(too_late - lane + 1)"),
        ("rotary.c", "partial + key * size", "partial"),
        ("epilogue.h", "v_fma(silu, v_sub", "v_fma(x, v_sub"),
        ("gemm.c", "first && g->bias", "g->bias"),
        ("pack.c", "v_store(to + at, load(from + at, n))", "v_store(to + at, v_load(from + at))"),
    ],
)
def test_the_check_notices_a_planted_fault(tmp_path, file, right, wrong):
    sources = shutil.copytree(build.SOURCES, tmp_path / "csrc")
    path = sources / "driver" / file
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong))
    flags = [*build.instruction_sets()["portable"], "-O1"]
    check = compile_check(tmp_path, tool("gcc"), flags, sources)
    with pytest.raises(AssertionError):
        execute(check, 100)
