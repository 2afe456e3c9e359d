"""The library's own sources, compiled for 16-bit operands with one header and one micro-kernel."""

from itertools import product
from pathlib import Path

import pytest
import torch

from fugaku_llm.kernels import build, native
from fugaku_llm.kernels.library import Heads, Library

FORMAT = Path(__file__).with_name("bf16")
BLOCKS = {"depth": 32, "columns": 64, "strip": 12}


def truncated(x):
    return (x.view(torch.int32) & -65536).view(torch.float32)


@pytest.mark.parametrize("which", [0, -1], ids=["fastest", "portable"])
def test_only_products_change_with_the_operand(which, tmp_path, monkeypatch):
    name = native.supported_instruction_sets()[which]
    wide = Library(2, name, BLOCKS)
    flags = [*build.instruction_sets()[name], "-Wall", "-Werror", f"-I{build.SOURCES}"]
    flags.append(f'-DFK_OPERAND="{FORMAT / "operand.h"}"')
    sources = map(str, [*build.source_files(), FORMAT / "tile.c"])
    build.compile_library([*flags, *sources], tmp_path / "bf16.so")
    monkeypatch.setattr(build, "build", lambda name: tmp_path / "bf16.so")
    monkeypatch.setattr(native, "load", native.load.__wrapped__)
    narrow = Library(2, name, BLOCKS)

    torch.manual_seed(0)
    x, y, bias = torch.randn(53, 75), torch.randn(75, 150), torch.randn(150)
    expected = truncated(x) @ truncated(y) + bias
    assert not torch.allclose(expected, x @ y + bias, atol=1e-2)
    for a, b in product([x, x.T.contiguous().T], [y, y.T.contiguous().T, narrow.pack(y)]):
        sums = torch.zeros(53)
        found = narrow.gemm(a, b, bias=bias, row_sums=sums)
        torch.testing.assert_close([found, sums], [expected, x.sum(1)], rtol=1e-5, atol=1e-4)
    assert 2 * narrow.pack(y).panels.nbytes == wide.pack(y).panels.nbytes
    inputs = torch.randn(1, 20, 48), Heads(2), None
    assert torch.equal(narrow.attention(*inputs)[0], wide.attention(*inputs)[0])
