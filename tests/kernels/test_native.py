"""The C check program on this processor, under the sanitizers."""

import platform
import shutil
from pathlib import Path

import pytest

from fugaku_llm.kernels import build
from fugaku_llm.kernels.native import supported_instruction_sets
from tests.kernels.toolchain import CHECK, compile_check, execute, tool

STRICT = ["-Wall", "-Wextra", "-Werror"]
SANITIZED = ["-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
FLAGS = build.instruction_sets() | build.narrow_sets()
NATIVE = supported_instruction_sets() + supported_instruction_sets(narrow=True)
AMX_MODEL = ["-include", CHECK / "models" / "amx.h"]


@pytest.mark.parametrize("name", NATIVE)
def test_is_right_and_clean_under_the_sanitizers(name, tmp_path):
    trials = 100 if build.number_format(name) == "fp32" else 40
    # The sanitizers cannot see what AMX's own instructions touch.
    flags = [*FLAGS[name], *SANITIZED, *(AMX_MODEL if name == "amx_bf16" else [])]
    assert execute(compile_check(tmp_path, tool("gcc"), flags, name), trials).count("passed") == 8


@pytest.mark.full
@pytest.mark.parametrize("name", NATIVE)
def test_is_right_as_shipped_and_stops_at_guard_pages(name, tmp_path):
    check = compile_check(tmp_path, tool("gcc"), [*FLAGS[name], *STRICT], name)
    assert (
        execute(check, 2000 if build.number_format(name) == "fp32" else 1000).count("passed") == 8
    )


def emulated(folder, name):
    """The check, with SIMDe's intrinsics and our models in place of the instructions."""
    if not Path("/usr/include/simde/x86/avx512.h").exists():
        pytest.skip("needs SIMDe (libsimde-dev)")
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 machine")
    shim = ["-DSIMDE_NO_NATIVE", "-DSIMDE_NO_INLINE", "-Wno-psabi", "-I", CHECK / "simde_shim"]
    flags = [flag for flag in FLAGS[name] if not flag.startswith("-m")]
    return compile_check(folder, tool("gcc"), [*flags, "-O1", *shim, *AMX_MODEL], name)


@pytest.mark.parametrize("name", ["avx512", "avx512_bf16", "amx_bf16"])
def test_avx512_source_is_right_with_emulated_intrinsics(request, tmp_path, name):
    if name != "avx512" and name in NATIVE and request.config.option.markexpr == "not full":
        pytest.skip("this processor runs it, so only `make test-full` also emulates it")
    output = execute(emulated(tmp_path, name), 30 if name == "avx512" else 12)
    assert "512-bit" in output and output.count("passed") == 8


@pytest.mark.full
def test_the_model_of_amx_gives_the_processors_bits(tmp_path):
    if "amx_bf16" not in NATIVE:
        pytest.skip("needs a processor with AMX")
    real, modelled = (
        execute(compile_check(tmp_path, tool("gcc"), [*FLAGS["amx_bf16"], *more], "amx_bf16"), 100)
        for more in ([], AMX_MODEL)
    )
    assert real == modelled


def planted(folder, file, right, wrong):
    sources = shutil.copytree(build.SOURCES, folder / "csrc")
    path = sources / file
    assert right in path.read_text()
    path.write_text(path.read_text().replace(right, wrong))
    return sources


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        (
            "driver/attention.c",
            "b->first_key + key - b->first_query - i;",
            "key - b->first_query - i;",
        ),
        ("driver/attention.c", "(float)(too_late - lane)", "(float)(too_late - lane + 1)"),
        ("driver/rotary.c", "partial + key * size", "partial"),
        ("driver/epilogue.h", "v_fma(silu, v_sub", "v_fma(x, v_sub"),
        ("wide/gemm.c", "first && g->bias", "g->bias"),
        (
            "wide/pack.c",
            "v_store(to + at, load(from + at, n))",
            "v_store(to + at, v_load(from + at))",
        ),
    ],
)
def test_the_check_notices_a_planted_fault(tmp_path, file, right, wrong):
    sources = planted(tmp_path, file, right, wrong)
    flags = [*build.instruction_sets()["portable"], "-O1"]
    check = compile_check(tmp_path, tool("gcc"), flags, sources=sources)
    with pytest.raises(AssertionError):
        execute(check, 100)


@pytest.mark.full
@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [
        ("narrow/gemm.c", "p->keep_a ? s->depth.begin / p->depth : 0", "0"),
        ("narrow/gemm.c", " && g->k <= t->plan->depth);", ");"),
        ("narrow/gemm.c", " && g->m % TILE_ROWS == 0", ""),
        ("narrow/gemm.c", "send_rest(&results, 0);", ""),
        ("narrow/outbox.h", "o->narrow ? TILE_ROWS : 1", "1"),
    ],
)
def test_the_check_notices_a_fault_in_a_narrow_shortcut(tmp_path, file, right, wrong):
    if "amx_bf16" not in NATIVE:
        pytest.skip("needs a processor with AMX")
    sources = planted(tmp_path, file, right, wrong)
    check = compile_check(tmp_path, tool("gcc"), [*FLAGS["amx_bf16"], "-O1"], "amx_bf16", sources)
    with pytest.raises(AssertionError):
        execute(check, 300)
