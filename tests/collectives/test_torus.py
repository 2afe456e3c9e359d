from collections import deque

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.collectives.torus import Torus, cycle, parse_shape, snake
from fugaku_llm.errors import UserError
from tests.collectives.strategies import tori


def hops_by_search(torus, start):
    """Breadth first over coordinates, sharing nothing with the router."""
    hops, queue = {start: 0}, deque([start])
    while queue:
        node = queue.popleft()
        for axis, (side, wraps) in enumerate(zip(torus.sides, torus.wraps, strict=True)):
            for way in (1, -1):
                place = list(np.unravel_index(node, torus.sides))
                place[axis] = (place[axis] + way) % side if wraps else place[axis] + way
                if 0 <= place[axis] < side:
                    other = int(np.ravel_multi_index(place, torus.sides))
                    if other not in hops:
                        hops[other] = hops[node] + 1
                        queue.append(other)
    return [hops[node] for node in range(torus.size)]


@pytest.mark.parametrize(
    ("text", "shape"),
    [("12", (12,)), (" 3 X 3 ", (3, 3)), ("3×4", (3, 4)), ("48x6x48:torus:strict-io", (48, 6, 48))],
)
def test_shapes_are_read_as_people_write_them(text, shape):
    assert parse_shape(text) == shape


@pytest.mark.parametrize("text", ["", "3x", "0x3", "-3", "2x2x2x2", "3,3", "3.5", "9" * 30])
def test_other_text_is_refused_with_an_example(text):
    with pytest.raises(UserError, match="such as 3x3"):
        parse_shape(text)


def test_the_13b_job_folds_onto_six_axes():
    torus = Torus.tofu((48, 6, 48))
    assert torus.sides == (24, 2, 24, 2, 3, 2)
    assert torus.shape == (48, 6, 48)


@given(tori)
@settings(max_examples=40)
def test_every_logical_axis_is_a_ring_of_neighbours(torus):
    nodes = torus.logical_nodes()
    assert sorted(nodes.ravel()) == list(range(torus.size))
    assert (nodes[tuple(torus.logical_coordinates().T)] == np.arange(torus.size)).all()
    for axis, side in enumerate(torus.shape):
        assert (torus.distances(nodes, np.roll(nodes, 1, axis)) == min(side - 1, 1)).all()


@given(tori, st.integers(0, 10**6))
@settings(max_examples=30)
def test_routes_are_shortest_and_unbroken(torus, seed):
    start, everyone = seed % torus.size, np.arange(torus.size)
    starts = np.full_like(everyone, start)
    hops = hops_by_search(torus, start)
    assert torus.distances(starts, everyone).tolist() == hops
    messages, links = torus.route(starts, everyone)
    for target in everyone:
        visited = torus.link_origins(links[messages == target])
        assert [hops[node] for node in visited] == list(range(hops[target]))
        assert (torus.distances(visited, np.append(visited, target)[1:]) == 1).all()


def test_tofu_routes_cross_xyz_before_abc():
    torus = Torus.tofu((4, 6, 4))
    links = torus.route(np.array([0]), np.array([torus.size - 1]))[1]
    assert (links // 2 % 6).tolist() == [0, 1, 2, 3, 4, 5]


@given(st.lists(st.integers(1, 5), min_size=1, max_size=3).map(tuple))
def test_tours_visit_every_cell_by_single_hops(shape):
    torus = Torus.plain(shape)
    table = np.arange(torus.size).reshape(shape)
    tour, path = cycle(table), snake(table)
    assert sorted(tour) == sorted(path) == list(range(torus.size))
    assert torus.distances(tour, np.roll(tour, 1)).max() <= 1
    assert (torus.distances(path[1:], path[:-1]) == 1).all()
