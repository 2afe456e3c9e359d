from dataclasses import replace

import numpy as np
import pytest

from fugaku_llm.collectives import cost
from fugaku_llm.collectives.cost import TOFU, Fabric, choose, estimate
from fugaku_llm.collectives.network import plan_groups, replay
from fugaku_llm.collectives.rank_map import Layout, place
from fugaku_llm.collectives.schedules import ALGORITHMS, Schedule
from fugaku_llm.collectives.topology import Grid, Topology
from fugaku_llm.collectives.torus import Torus

LINKS = Fabric(bytes_per_second=1e9, latency=1e-6, message_bytes=1 << 40)

# From the source of cost.TOFU_PUT_SECONDS: the sizes between the two that the model is fitted to.
PUBLISHED_PUT_SECONDS = {
    256: 1.16e-6,
    1 << 10: 1.38e-6,
    4 << 10: 1.94e-6,
    16 << 10: 3.90e-6,
    64 << 10: 11.62e-6,
    256 << 10: 42.61e-6,
    1 << 20: 166.6e-6,
}


def one_message_each(topology, pairs, size, fabric):
    message = Schedule("broadcast", "doubling", Grid.ring(2), size)
    return replay(topology, [(message, np.array(pairs))], fabric, item_bytes=1)


def whole_job(topology, size, fabric, algorithm=None, collective="all_reduce"):
    everyone = np.arange(len(topology.nodes))[None]
    plans = plan_groups(topology, everyone, collective, size, fabric, algorithm)
    return replay(topology, plans, fabric)


@pytest.mark.parametrize(("size", "published"), PUBLISHED_PUT_SECONDS.items())
def test_fitted_on_two_published_puts_it_predicts_the_others(size, published):
    topology = Topology.in_default_order(Torus.tofu((2, 3, 2)), 12, 1, "test")
    modelled = one_message_each(topology, [[0, 1]], size, replace(TOFU, message_seconds=0))
    assert modelled == pytest.approx(published, rel=0.15)


@pytest.mark.parametrize(
    ("pairs", "sharing"),
    [
        ([[0, 1], [1, 0]], 1),
        ([[0, 2], [2, 4]], 1),
        ([[0, 2], [1, 3]], 2),
        ([[7, 2], [0, 3], [1, 4]], 3),
    ],
)
def test_messages_slow_each_other_only_on_a_shared_link(pairs, sharing):
    seconds = one_message_each(Topology.declared((8,), 8), pairs, 10**6, LINKS)
    assert seconds == pytest.approx(1e-6 + sharing * 1e-3)


def test_a_node_with_more_links_than_interfaces_sends_on_six():
    topology = Topology.in_default_order(Torus.plain((3,) * 5), 3**5, 1, "test")
    pairs = [[0, way * 3**axis] for axis in range(5) for way in (1, 2)]
    assert one_message_each(topology, pairs[:6], 10**6, LINKS) == pytest.approx(1.001e-3)
    assert one_message_each(topology, pairs, 6 * 10**5, LINKS) == pytest.approx(1.001e-3)


@pytest.mark.parametrize(
    ("algorithm", "rounds", "links"), [("plain-ring", 30, 1), ("ring", 30, 2), ("torus", 12, 4)]
)
def test_replays_agree_with_the_textbook(algorithm, rounds, links):
    size = 1 << 20
    expected = rounds * 1e-6 + 2 * size / 1e9 * 15 / 16 / links
    modelled = whole_job(Topology.declared((4, 4), 16), size, LINKS, algorithm)
    assert modelled == pytest.approx(expected)


@pytest.mark.parametrize("collective", ALGORITHMS)
@pytest.mark.parametrize(
    ("shape", "per_node"),
    [((3, 3), 1), ((12, 4), 1), pytest.param((2, 3, 4), 2, marks=pytest.mark.full)],
)
def test_the_choice_is_never_far_from_the_best_replay(collective, shape, per_node):
    ranks = np.prod(shape) * per_node
    topology = Topology.declared(shape, ranks)
    believed = replace(TOFU, message_seconds=TOFU.message_seconds_to_choose_by)
    for block in (4, 4 << 10, 64 << 10, 1 << 20):
        seconds = {
            algorithm: whole_job(topology, block * ranks, believed, algorithm, collective)
            for algorithm in (None, *ALGORITHMS[collective])
        }
        assert seconds[None] <= 1.5 * min(seconds.values()), (block, seconds)


@pytest.mark.parametrize(
    ("fabric", "shape", "choices"),
    [
        (cost.TOFU, (48, 6), "doubling halving torus"),
        (cost.TCP_TORUS, (3, 3), "doubling torus torus"),
        (cost.TCP_SWITCH, (2,), "doubling doubling halving"),
        (cost.MPI_SWITCH, (8,), "doubling halving halving"),
    ],
)
def test_released_choices_stay_so_that_resumed_runs_add_in_the_same_order(fabric, shape, choices):
    grid = Grid(np.arange(np.prod(shape)).reshape(*shape, 1))
    chosen = [
        choose("all_reduce", grid, n // 4, 4, fabric).algorithm for n in (8, 1 << 20, 1 << 28)
    ]
    assert chosen == choices.split()


def test_all_13b_gradients_are_reduced_within_100_ms():
    layout, size = Layout(tensor=6, pipeline=8, data=288), 1_080_000_000
    topology = place(Torus.tofu((48, 6, 48)), layout)
    plans = plan_groups(topology, layout.groups("data"), "all_reduce", size, TOFU)
    assert sum(groups.size for _, groups in plans) == 13_824
    seconds = replay(topology, plans, TOFU)
    assert 0.084 < seconds <= 0.100
    closed_form = estimate("all_reduce", "torus", plans[0][0].grid, size, TOFU)
    assert closed_form == pytest.approx(seconds, rel=0.1)
