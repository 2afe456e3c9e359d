"""The Arm kernels, cross-compiled: run under QEMU, and read by llvm-mca."""

import re

import pytest

from fugaku_llm.bench.compute import SHAPES
from fugaku_llm.kernels import build
from tests.kernels.toolchain import arm_compiler, compile_check, execute, tool

FLAGS = build.instruction_sets("aarch64")


def emulate(cpu, *command):
    return execute(tool("qemu-aarch64"), "-cpu", cpu, *command)


def cross_compile(folder, name):
    tool("qemu-aarch64")
    return compile_check(folder, arm_compiler(), [*FLAGS[name], "-static"])


@pytest.fixture(scope="module")
def sve_check(tmp_path_factory):
    return cross_compile(tmp_path_factory.mktemp("sve"), "sve")


@pytest.mark.parametrize(
    ("bits", "trials"),
    [(bits, 10) for bits in (512, 128, 256)]
    + [pytest.param(bits, 100, marks=pytest.mark.full) for bits in (512, 128, 256, 384, 2048)],
)
def test_sve_is_right_at_every_length(sve_check, bits, trials):
    cpu = "a64fx" if bits == 512 else f"max,sve-default-vector-length={bits // 8}"
    output = emulate(cpu, sve_check, trials)
    assert f"{bits}-bit vectors; SVE found" in output and output.count("passed") == 7


@pytest.mark.parametrize("trials", [10, pytest.param(100, marks=pytest.mark.full)])
def test_neon_is_right_on_a_processor_without_sve(tmp_path, trials):
    output = emulate("cortex-a72", cross_compile(tmp_path, "neon"), trials)
    assert "SVE not found" in output and output.count("passed") == 7


def test_a_13b_layer_divides_evenly_among_48_threads(sve_check):
    shape, work, time = SHAPES["13b"], 0, 0
    for inputs, outputs in shape.linear_layers().values():
        for m, n in (shape.tokens, outputs), (shape.tokens, inputs), (outputs, inputs):
            balance = float(emulate("a64fx", sve_check, m, n))
            print(f"{m} x {n}: {balance}")
            work, time = work + inputs * outputs, time + inputs * outputs / balance
    print(f"the whole layer: {work / time:.3f}")
    assert work / time >= 0.93


def main_loop(assembly, function):
    """The longest run of instructions that ends by branching to its own label."""
    body = assembly.split(f"\n{function}:")[1].split(".size")[0]
    loops = re.findall(r"^(\.L\d+):\n((?:(?!\.L\d+:).*\n)*?\s+b\w*\.?\w*\s.*\1\n)", body, re.M)
    label, instructions = max(loops, key=lambda loop: loop[1].count("fmla"))
    return f"{label}:\n{instructions}"


@pytest.mark.parametrize("function", ["full_tile", "full_tile_transposed"])
@pytest.mark.parametrize(("name", "cpu"), [("sve", "a64fx"), ("neon", "neoverse-n1")])
def test_the_inner_loop_fills_both_pipes_without_spills(name, cpu, function):
    analyser = tool("llvm-mca-19", "llvm-mca-20", "llvm-mca-21", "llvm-mca-18")
    source = build.SOURCES / "driver" / "tile.c"
    loop = main_loop(execute(arm_compiler(), *FLAGS[name], "-S", source, "-o", "-"), function)
    assert not re.search(r"\b(sp|x29|st[r1p]\w*|movprfx)\b", loop)
    assert not re.search(r"fmla\s+z.*\[", loop), "indexed FMLA takes two slots on A64FX"
    report = execute(analyser, "-mtriple=aarch64", f"-mcpu={cpu}", "-iterations=200", input=loop)
    cycles = int(re.search(r"Total Cycles:\s+(\d+)", report)[1]) / 200
    multiply_adds = loop.count("fmla")
    print(f"{cpu} {function}: {multiply_adds} FMLA in {cycles} cycles")
    assert multiply_adds >= 24 and multiply_adds / (2 * cycles) >= 0.9
