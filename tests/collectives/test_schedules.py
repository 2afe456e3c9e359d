import math
from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.collectives.schedules import ALGORITHMS, Schedule, Span, Transfer
from fugaku_llm.collectives.topology import Grid, Topology
from tests.collectives.simulator import Deadlock, simulate
from tests.collectives.strategies import grids

EVERY_SCHEDULE = [(name, algorithm) for name, each in ALGORITHMS.items() for algorithm in each]
lengths = st.integers(0, 12) | st.integers(0, 700)
seeds = st.integers(0, 10**6)


def owner_of_each_element(schedule):
    size, lanes = schedule.grid.size, schedule.lanes()
    return np.concatenate([x.owners.ravel().repeat((x.stop - x.start) // size) for x in lanes])


def check_against_serial_arithmetic(collective, algorithm, grid, length, segments, seed):
    if collective in ("reduce_scatter", "all_gather"):
        length = length % 40 * grid.size
    schedule = Schedule(collective, algorithm, grid, length, segments, root=seed % grid.size)
    inputs = np.random.default_rng(seed).integers(2**40, size=(grid.size, length))
    buffers, elements = inputs.copy(), np.arange(length)
    simulate(schedule, buffers, Random(seed))
    if collective == "all_reduce":
        assert (buffers == inputs.sum(axis=0)).all()
    elif collective == "broadcast":
        assert (buffers == inputs[schedule.root]).all()
    elif collective == "reduce_scatter":
        assert (buffers[owner_of_each_element(schedule), elements] == inputs.sum(axis=0)).all()
    else:
        assert (buffers == inputs[owner_of_each_element(schedule), elements]).all()


@pytest.mark.parametrize(("collective", "algorithm"), EVERY_SCHEDULE)
@pytest.mark.parametrize(
    ("members", "examples"), [(14, 15), pytest.param(36, 25, marks=pytest.mark.full)]
)
def test_every_schedule_is_right_and_never_deadlocks(collective, algorithm, members, examples):
    @given(grids(most=members), lengths, st.integers(1, 3), seeds)
    @settings(max_examples=examples)
    def check(grid, length, segments, seed):
        check_against_serial_arithmetic(collective, algorithm, grid, length, segments, seed)

    check()


@pytest.mark.parametrize("algorithm", ALGORITHMS["all_reduce"])
@given(grid=grids(most=12), length=lengths, seed=seeds)
@settings(max_examples=10)
def test_rounding_is_the_same_on_every_rank_whatever_the_timing(algorithm, grid, length, seed):
    inputs = np.random.default_rng(seed).standard_normal((grid.size, length), np.float32)
    results = np.stack([inputs, inputs])
    for timing, buffers in enumerate(results):
        simulate(Schedule("all_reduce", algorithm, grid, length, 2), buffers, Random(timing))
    assert (results.view(np.int32) == results[0, 0].view(np.int32)).all()
    np.testing.assert_allclose(results[0, 0], inputs.sum(axis=0, dtype=np.float64), atol=1e-4)


@pytest.mark.parametrize(("collective", "algorithm"), EVERY_SCHEDULE)
@given(grid=grids(most=64), length=lengths, seed=seeds)
@settings(max_examples=10)
def test_every_send_meets_its_receive_in_the_same_step(collective, algorithm, grid, length, seed):
    """Which rules out deadlock under every timing, not only under those simulated."""
    members = np.arange(grid.size)
    schedule = Schedule(collective, algorithm, grid, length * 50, 2, root=seed % grid.size)
    for _, transfers in schedule.steps(members):
        for send, receive, *_ in transfers:
            senders, receivers = members[send.stop > send.start], receive.stop > receive.start
            peers = send.peer[senders]
            assert len(senders) == receivers.sum()
            assert (receive.peer[peers] == senders).all()
            assert (receive.start[peers] == send.start[senders]).all()
            assert (receive.stop[peers] == send.stop[senders]).all()


@pytest.mark.parametrize(("collective", "algorithm"), EVERY_SCHEDULE)
@pytest.mark.parametrize("tenants", [1, 3])
def test_a_group_on_a_single_node(collective, algorithm, tenants):
    grid = Grid(np.arange(tenants).reshape(1, tenants))
    check_against_serial_arithmetic(collective, algorithm, grid, 17, 2, seed=1)


def test_the_simulator_notices_a_deadlock():
    class SendThenReceive:
        def steps(self, members):
            other = Span(1 - members, members * 0, members * 0 + 1)
            nothing = other.only(members < 0)
            return [(0, [Transfer(other, nothing, False)]), (0, [Transfer(nothing, other, False)])]

    with pytest.raises(Deadlock):
        simulate(SendThenReceive(), np.zeros((2, 1)), Random(0))


@pytest.mark.parametrize("shape", [(3, 3), (4, 4, 4), (8, 3), (5,)])
def test_the_torus_schedule_keeps_every_link_busy_and_sends_no_more_than_a_ring(shape):
    size = math.prod(shape)
    topology, members = Topology.declared(shape, size), np.arange(size)
    length, sent = size * 10_000, 0
    for _, transfers in Schedule("all_reduce", "torus", topology.grid(members), length).steps(
        members
    ):
        loads = Counter()
        for send, *_ in transfers:
            messages, links = topology.torus.route(topology.nodes, topology.nodes[send.peer])
            assert len(links) == size
            loads.update(dict(zip(links, (send.stop - send.start)[messages], strict=True)))
        assert len(+loads) == size * 2 * len(shape)
        sent += loads.total()
    assert sent == 2 * length * (size - 1)


@pytest.mark.parametrize(("size", "levels"), [(6, 3), (288, 9), (13_824, 14)])
def test_small_message_schedules_take_logarithmically_many_rounds(size, levels):
    def rounds(collective, algorithm):
        return len(list(Schedule(collective, algorithm, Grid.ring(size), 4).steps(np.array([1]))))

    assert rounds("all_reduce", "doubling") == levels + 1
    assert rounds("broadcast", "doubling") == rounds("all_gather", "halving") == levels
