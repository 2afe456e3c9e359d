"""Choosing, building and tuning the library."""

import shutil
import sys

import pytest
import torch

from fugaku_llm.errors import UserError
from fugaku_llm.kernels import build
from fugaku_llm.kernels.block_sizes import store_blocks
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.select import measure_peak, select_kernels
from fugaku_llm.kernels.tuned import TunedKernels
from tests.conftest import REPOSITORY
from tests.kernels.toolchain import execute

pytestmark = pytest.mark.usefixtures("config_home")


def select(name="tuned", dtype=torch.float32, device="cpu"):
    return select_kernels(name, dtype=dtype, device=device, threads=1)


def test_the_description_names_the_best_instruction_set():
    assert supported_instruction_sets()[0] in select().description


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"name": "torch"}, "configured"),
        ({"dtype": torch.bfloat16}, "bfloat16"),
        ({"device": "cuda"}, "cuda"),
    ],
)
def test_a_fall_back_says_why(options, reason):
    kernels = select(**options)
    assert not isinstance(kernels, TunedKernels) and reason in kernels.description


def test_the_peak_is_of_a_plausible_size():
    assert 1e8 < measure_peak(1) < 1e12


def test_stored_block_sizes_are_used_and_named():
    path = store_blocks(Library(1, blocks={"depth": 96}))
    kernels = select()
    assert kernels.library.blocks["depth"] == 96 and str(path) in kernels.description


@pytest.mark.parametrize("damage", ['"depth": 0', '"depth": "96"', '"width": 96', '"depth": ,'])
def test_a_damaged_tuning_file_is_named(damage):
    path = store_blocks(Library(1, blocks={"depth": 96}))
    path.write_text(path.read_text().replace('"depth": 96', damage))
    with pytest.raises(UserError, match=path.name):
        select()


@pytest.mark.parametrize(
    "call",
    [
        lambda k: k.linear(torch.ones(1, 2, 3), torch.ones(4, 5)),
        lambda k: k.linear(torch.ones(1, 2, 3), torch.ones(4, 3), torch.ones(3)),
        lambda k: k.linear(torch.ones(1, 2, 3).double(), torch.ones(4, 3)),
        lambda k: k.linear(torch.ones(2, 2, 3), torch.ones(4, 3), residual=torch.ones(1, 2, 4)),
        lambda k: k.layer_norm(torch.ones(1, 2, 3), torch.ones(3), torch.ones(2)),
        lambda k: k.attention(torch.ones(1, 2, 15), 2),
        lambda k: k.dropout_add(torch.ones(1, 2, 3), torch.ones(4), None, None),
    ],
)
def test_a_wrong_shape_or_type_never_reaches_c(call):
    with pytest.raises(ValueError):
        call(select())


@pytest.fixture
def sources(tmp_path):
    """The smallest tree that builds."""
    shutil.copytree(
        build.SOURCES, tmp_path / "csrc", ignore=shutil.ignore_patterns("driver", "wide")
    )
    return tmp_path / "csrc"


def test_a_library_is_rebuilt_exactly_when_its_sources_change(sources, tmp_path, monkeypatch):
    first = build.build("portable", sources, tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("CC", "false")
        assert build.build("portable", sources, tmp_path) == first
    with (sources / "tuning" / "tuning.h").open("a") as header:
        header.write("\n")
    assert build.build("portable", sources, tmp_path).exists() and not first.exists()


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_a_missing_or_failing_compiler_says_what_to_install(
    sources, tmp_path, monkeypatch, compiler
):
    monkeypatch.setenv("CC", compiler)
    with pytest.raises(build.BuildError, match=f"(?s){compiler}.*apt install gcc"):
        build.build("portable", sources, tmp_path)


@pytest.mark.full
def test_a_wheel_holds_every_library_up_to_date(tmp_path):
    pytest.importorskip("hatchling")
    execute(
        sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY
    )
    (wheel,) = tmp_path.glob("*.whl")
    assert not wheel.name.endswith("any.whl")
    shutil.unpack_archive(wheel, tmp_path, "zip")
    script = tmp_path / "fugaku_llm" / "kernels" / "build.py"
    found = execute("env", "CC=false", sys.executable, "-P", script).splitlines()
    assert len(found) == len(build.instruction_sets() | build.narrow_sets())
