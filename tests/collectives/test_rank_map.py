import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from fugaku_llm.cli import main
from fugaku_llm.collectives.discovery import discover
from fugaku_llm.collectives.rank_map import Layout, place, ring_sharing
from fugaku_llm.collectives.topology import Topology
from fugaku_llm.collectives.torus import Torus
from fugaku_llm.errors import UserError
from tests.collectives.strategies import tori


def divisors(number):
    return st.sampled_from([n for n in range(1, number + 1) if number % n == 0])


@given(tori, st.builds(Layout, *[st.integers(1, 7)] * 3), st.sampled_from([1, 1, 2, 4]))
@settings(max_examples=40)
def test_any_layout_that_fits_is_placed(torus, layout, per_node):
    if layout.ranks > torus.size * per_node:
        with pytest.raises(UserError, match="larger shape"):
            place(torus, layout, per_node)
        return
    nodes = place(torus, layout, per_node).nodes
    assert len(nodes) == layout.ranks
    assert nodes.max() < torus.size and np.bincount(nodes).max() <= per_node


@given(tori, st.data())
@settings(max_examples=30)
def test_tensor_groups_never_share_more_than_in_the_default_order(torus, data):
    assume(torus.size <= 72)
    tensor = data.draw(divisors(torus.size))
    pipeline = data.draw(divisors(torus.size // tensor))
    layout = Layout(tensor, pipeline, torus.size // tensor // pipeline)
    default = Topology.in_default_order(torus, torus.size, 1, "test")
    groups = layout.groups("tensor")
    assert ring_sharing(place(torus, layout), groups) <= ring_sharing(default, groups)


def test_the_13b_layout_shares_no_link_within_or_between_groups():
    torus, layout = Torus.tofu((48, 6, 48)), Layout(tensor=6, pipeline=8, data=288)
    topology = place(torus, layout)
    assert len(set(topology.nodes)) == 13_824
    tensor, stages = (topology.nodes[layout.groups(kind)] for kind in ("tensor", "pipeline"))
    assert torus.distances(tensor, np.roll(tensor, 1, axis=1)).max() == 1
    assert torus.ring_sharing(tensor) == 1
    assert {topology.grid(ranks).sides for ranks in layout.groups("data")} == {(48, 6)}
    assert ring_sharing(topology, layout.groups("data")) == 1
    assert torus.distances(stages[:, 1:], stages[:, :-1]).max() == 3


def test_a_node_with_several_ranks_holds_one_tensor_group():
    layout = Layout(tensor=4, pipeline=2, data=6)
    nodes = place(Torus.tofu((2, 3, 2)), layout, per_node=4).nodes[layout.groups("tensor")]
    assert (nodes == nodes[:, :1]).all()


def test_the_backend_reads_back_the_map_that_the_command_wrote(tmp_path, capsys, monkeypatch):
    path = str(tmp_path / "map")
    job = {"PJM_NODE_X": "8", "PJM_NODE_Y": "6", "PJM_NODE_Z": "4", "FUGAKU_LLM_VCOORDFILE": path}
    for name, value in job.items():
        monkeypatch.setenv(name, value)
    main(["rankmap", path, "--tensor", "6", "--pipeline", "2", "--data", "16"])
    assert "tensor groups: 6 nodes, at most 1 on a link" in capsys.readouterr().out
    assert (tmp_path / "map").read_text().startswith("(0,0,0)\n(0,1,0)\n")
    expected = place(Torus.tofu((8, 6, 4)), Layout(6, 2, 16))
    assert (discover(192, None, job)[0].nodes == expected.nodes).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([], "--shape"), (["--shape", "3,3"], "such as"), (["--shape", "2", "--data", "3"], "room")],
)
def test_the_command_refuses_plainly(tmp_path, monkeypatch, arguments, message):
    monkeypatch.delenv("PJM_NODE_X", raising=False)
    with pytest.raises(SystemExit, match=message):
        main(["rankmap", str(tmp_path / "map"), *arguments])
    assert not list(tmp_path.iterdir())
