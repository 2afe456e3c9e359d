import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.collectives.discovery import discover
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import Torus
from fugaku_llm.errors import UserError
from tests.collectives.strategies import tori

PJM = {"PJM_NODE_X": "4", "PJM_NODE_Y": "3", "PJM_NODE_Z": "2"}


@given(tori, st.integers(1, 3), st.randoms(use_true_random=False))
def test_any_set_of_ranks_gets_a_grid(torus, per_node, random):
    topology = Topology.in_default_order(torus, torus.size * per_node, per_node, "test")
    ranks = random.sample(range(len(topology.nodes)), random.randint(1, min(torus.size, 30)))
    grid = topology.grid(ranks)
    assert sorted(grid.members.ravel()) == list(range(len(ranks)))
    nodes = topology.nodes[np.array(ranks)[grid.members]]
    assert (nodes == nodes[..., :1]).all()


def test_a_whole_job_is_its_own_grid_in_any_rank_order():
    torus = Torus.tofu((4, 6, 8))
    nodes = np.random.default_rng(0).permutation(np.arange(torus.size).repeat(4))
    grid = Topology(torus, nodes, "test").grid(range(len(nodes)))
    assert (grid.sides, grid.per_node, grid.sharing) == ((4, 6, 8), 4, 1)
    ring = nodes[grid.as_ring().members[:, 0]]
    assert (torus.distances(ring, np.roll(ring, 1)) == 1).all()


def test_a_ring_that_cannot_close_shares_its_links():
    assert Topology.declared((8,), 8).grid([0, 1, 2, 3]).sharing == 2


def test_with_no_source_the_ranks_form_a_ring():
    assert discover(5, None, {}) == (None, "ranks in a ring (no topology known)")


def test_a_declared_shape_is_filled_along_x_first():
    topology, where = discover(12, "3x2", {})
    assert where == "3x2 torus from the declared shape"
    coordinates = topology.torus.logical_coordinates()[topology.nodes]
    assert coordinates[::2].tolist() == [[0, 0], [1, 0], [2, 0], [0, 1], [1, 1], [2, 1]]


def test_a_declared_shape_must_fit_the_ranks():
    with pytest.raises(UserError, match=r"9 nodes.*8 ranks.*parallel\.shape"):
        discover(8, "3x3", {})


def test_pjm_overrules_a_declared_shape_aloud():
    topology, where = discover(48, "6x4", PJM | {"PJM_PROC_BY_NODE": "4"})
    assert topology.torus.sides == (2, 1, 1, 2, 3, 2)
    assert len(set(topology.nodes)) == 12
    assert "PJM's variables" in where and "6x4 is ignored" in where


def test_a_vcoordfile_is_read_however_it_was_saved(tmp_path):
    path = tmp_path / "map"
    path.write_bytes(b"\xef\xbb\xbf(3,2,1)\r\n( 0, 1, 0 ) core=48\r\n\r\n")
    topology, where = discover(2, None, PJM | {"FUGAKU_LLM_VCOORDFILE": str(path)})
    assert topology.torus.logical_coordinates()[topology.nodes].tolist() == [[3, 2, 1], [0, 1, 0]]
    assert str(path) in where


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        ("", "places 0 ranks, but 2"),
        ("(0,0,0)\n(4,0,0)\n", "line 2.*4x3x2"),
        ("(0,0)\n", "line 1"),
        ("node17\n", "line 1"),
    ],
)
def test_a_wrong_vcoordfile_is_named(tmp_path, content, message):
    if content is not None:
        (tmp_path / "map").write_text(content)
    with pytest.raises(UserError, match=message):
        discover(2, None, PJM | {"FUGAKU_LLM_VCOORDFILE": str(tmp_path / "map")})
