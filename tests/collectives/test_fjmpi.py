"""Against a stand-in for Fujitsu's library, written from its manual. The real one is untried."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest

from fugaku_llm.collectives.tofu.fjmpi import Survey
from fugaku_llm.collectives.torus import Torus
from tests.collectives.launch import find_tool, mpiexec

FOLDER = Path(__file__).parent / "fjmpi"
DISCOVER = """if True:
    import os
    from fugaku_llm.collectives import discovery, mpi
    MPI = mpi.load_mpi()
    if MPI.COMM_WORLD.rank == 0:
        topology, where = discovery.discover(4, None, os.environ, MPI)
        print(where, topology.nodes.tolist())
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    find_tool("gcc")
    # MPICH's mpicc breaks on a space in its own path or the checkout's.
    links = tmp_path_factory.mktemp("fjmpi")
    (links / "mpi").symlink_to(Path(find_tool("mpicc")).parents[1])
    (links / "source").symlink_to(FOLDER)
    compiler = [str(links / "mpi/bin/mpicc"), f"-I{links / 'source'}"]
    library = links / "libstand_in.so"
    command = [*compiler, "-shared", "-fPIC", "-o", library, links / "source/stand_in.c"]
    subprocess.run(command, check=True)
    return {"LD_PRELOAD": str(library), "MPICC": shlex.join(compiler), "PJM_NODE_X": "4"}


def test_fjmpi_comes_before_pjm(stand_in):
    done = mpiexec(4, "-c", DISCOVER, **stand_in)
    assert done.stdout == "4 torus (axes 1x1x2x2x1x1) from FJMPI [1, 2, 0, 3]\n", done.stderr


@pytest.mark.parametrize(
    ("fault", "reason"),
    [({"STAND_IN_FAILS": "1"}, "get_dimension failed"), ({"MPICC": "false"}, "set MPICC")],
)
def test_falling_back_from_fjmpi_says_why(stand_in, fault, reason):
    done = mpiexec(1, "-c", DISCOVER, **stand_in | fault)
    assert "from PJM's variables" in done.stdout, done.stderr
    assert "FJMPI not used" in done.stdout and reason in done.stdout


def test_a_surveyed_map_is_written_in_the_librarys_logical_coordinates(stand_in, tmp_path):
    path = tmp_path / "map"
    done = mpiexec(4, "-m", "fugaku_llm", "rankmap", path, "--survey", "--tensor", "4", **stand_in)
    assert done.returncode == 0, done.stderr
    assert path.read_text().split() == ["(3)", "(2)", "(1)", "(0)"]


@pytest.mark.parametrize("folds", [((0, 3), (1, 4), (2, 5)), ((2, 4), (0, 5), (1, 3))])
def test_folds_are_inferred_for_a_rotated_job_too(folds):
    torus = Torus.six_axes((2, 4, 3, 2, 3, 2), folds)
    nodes = np.random.default_rng(0).permutation(torus.size)
    physical = np.stack(np.unravel_index(nodes, torus.sides), axis=-1)
    topology = Survey(torus.shape, torus.logical_coordinates()[nodes], physical).topology()
    assert topology.torus == torus
    assert (topology.nodes == nodes).all()


def test_a_scattered_job_is_taken_as_its_logical_torus():
    logical = np.indices((3, 3)).reshape(2, -1).T
    physical = np.random.default_rng(0).integers(2, size=(9, 6))
    assert Survey((3, 3), logical, physical).topology().torus == Torus.plain((3, 3))
