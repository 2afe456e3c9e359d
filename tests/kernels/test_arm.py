"""The Arm kernels, cross-compiled: run under QEMU, and read by llvm-mca."""

import re

import pytest

from fugaku_llm.bench.compute import SHAPES
from fugaku_llm.kernels import build
from fugaku_llm.kernels.native import supported_instruction_sets
from tests.kernels.toolchain import arm_compiler, compile_check, execute, fp16_model, tool

FLAGS = build.instruction_sets("aarch64") | build.narrow_sets("aarch64")


def emulate(cpu, *command):
    return execute(tool("qemu-aarch64"), "-cpu", cpu, *command)


def cross_compile(folder, name):
    tool("qemu-aarch64")
    return compile_check(folder, arm_compiler(), [*FLAGS[name], "-static"], name)


@pytest.fixture(scope="module")
def sve_check(tmp_path_factory):
    return cross_compile(tmp_path_factory.mktemp("sve"), "sve")


@pytest.fixture(scope="module")
def fp16_check(tmp_path_factory):
    return cross_compile(tmp_path_factory.mktemp("fp16"), "sve_fp16")


def with_sve(bits):
    return "a64fx" if bits == 512 else f"max,sve-default-vector-length={bits // 8}"


@pytest.mark.parametrize(
    ("bits", "trials"),
    [(bits, 10) for bits in (512, 128, 256)]
    + [pytest.param(bits, 100, marks=pytest.mark.full) for bits in (512, 128, 256, 384, 2048)],
)
def test_sve_is_right_at_every_length(sve_check, bits, trials):
    output = emulate(with_sve(bits), sve_check, trials)
    assert f"{bits}-bit vectors; SVE found" in output and output.count("passed") == 8


@pytest.mark.parametrize("trials", [10, pytest.param(100, marks=pytest.mark.full)])
def test_neon_is_right_on_a_processor_without_sve(tmp_path, trials):
    output = emulate("cortex-a72", cross_compile(tmp_path, "neon"), trials)
    assert "SVE not found" in output and output.count("passed") == 8


@pytest.mark.parametrize("trials", [3, pytest.param(30, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", ["sve_bf16", "neon_bf16"])
def test_bfmmla_is_right(tmp_path, name, trials):
    check = cross_compile(tmp_path, name)
    for bits in (256, 128, 2048) if name == "sve_bf16" and trials > 3 else (256,):
        output = emulate(with_sve(bits), check, trials)
        assert "sets: sve_bf16 neon_bf16 sve_fp16." in output and output.count("passed") == 8


@pytest.mark.parametrize("trials", [3, pytest.param(30, marks=pytest.mark.full)])
def test_fp16_is_right_on_a64fx_which_has_no_other_format(fp16_check, trials):
    output = emulate("a64fx", fp16_check, trials)
    assert "sets: sve_fp16." in output and output.count("passed") == 8


@pytest.mark.full
@pytest.mark.parametrize(("vectors", "bits"), [("avx512", 512), ("avx2", 256)])
def test_the_model_of_fp16_gives_qemus_bits(fp16_check, tmp_path, vectors, bits):
    if vectors not in supported_instruction_sets():
        pytest.skip(f"needs {vectors}")
    flags, files = fp16_model(vectors)
    modelled = execute(compile_check(tmp_path, tool("gcc"), flags, files=files), 20)
    assert modelled.count("fingerprint") == 8
    assert modelled.splitlines()[2:] == emulate(with_sve(bits), fp16_check, 20).splitlines()[2:]


@pytest.mark.parametrize("check", ["sve_check", "fp16_check"])
def test_each_product_of_a_13b_layer_divides_evenly_among_48_threads(request, check):
    shape = SHAPES["13b"]
    for inputs, outputs in shape.linear_layers().values():
        for m, n in (shape.tokens, outputs), (shape.tokens, inputs), (outputs, inputs):
            balance = float(emulate("a64fx", request.getfixturevalue(check), m, n))
            print(f"{m} x {n}: {balance}")
            assert balance >= 0.9


def instructions(name, source, function):
    assembly = execute(arm_compiler(), *FLAGS[name], "-S", build.SOURCES / source, "-o", "-")
    body = assembly.split(f"\n{function}:")[1].split(".size")[0]
    return re.sub(r"^(#|\s*//|\s*\.(cfi|p2align)).*\n", "", body, flags=re.M)


def main_loop(body):
    """The fullest run of instructions that ends by branching to its own label."""
    loops = re.findall(r"^((\.L\d+):\n(?:(?!\.L\d+:).*\n)*?\s+b\w*\.?\w*\s.*\2\n)", body, re.M)
    loop = max((loop for loop, _ in loops), key=lambda loop: loop.count("mla"))
    assert not re.search(r"\b(sp|x29|st[r1p]\w*|movprfx)\b", loop), "the sums spill"
    assert not re.search(r"fmla\s+z.*\[", loop), "indexed FMLA takes two slots on A64FX"
    return loop


def cycles(cpu, code, iterations=200):
    analyser = tool("llvm-mca-19", "llvm-mca-20", "llvm-mca-21", "llvm-mca-18")
    options = "-mtriple=aarch64", f"-mcpu={cpu}", f"-iterations={iterations}"
    report = execute(analyser, *options, input=code)
    return int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / iterations


@pytest.mark.parametrize(
    ("name", "cpu", "pipes", "source", "function"),
    [
        *(
            (name, cpu, 2, "wide/tile.c", function)
            for name, cpu in (("sve", "a64fx"), ("neon", "neoverse-n1"))
            for function in ("full_tile", "full_tile_transposed")
        ),
        ("sve_bf16", "neoverse-v1", 2, "formats/sve_bf16.c", "multiply_tile"),
        ("neon_bf16", "neoverse-v1", 4, "formats/neon_bf16.c", "multiply_tile"),
    ],
)
def test_the_inner_loop_fills_the_pipes_without_spills(name, cpu, pipes, source, function):
    loop = main_loop(instructions(name, source, function))
    share = loop.count("mla") / (pipes * cycles(cpu, loop))
    print(f"{name} {function} on {cpu}: {share:.1%}")
    assert loop.count("mla") >= 24 and share >= 0.9


@pytest.mark.parametrize("function", ["first_run", "adding_run"])
def test_the_fp16_loop_with_its_drain_fills_a64fxs_pipes(function):
    body = instructions("sve_fp16", "formats/sve_fp16.c", function)
    loop = main_loop(body)
    before, after = body.split(loop)
    drain = after[: after.index("\tret")]
    assert drain.count("fcvt") == 48
    # Everything that one call runs: the prologue, 256 terms, and the drain.
    terms = 256 * 24
    call = before + loop * (terms // loop.count("fmla")) + drain
    straight = re.sub(r"^(\.L\w+:|.*\s\.L\d+)\n", "", call, flags=re.M)
    share = terms / (2 * cycles("a64fx", straight, iterations=3))
    print(f"{function}: {share:.1%}")
    assert share >= 0.85
