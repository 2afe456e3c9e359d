"""The time model against DeepSpeed's schedule and the network model, and the search."""

import json
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fugaku_llm.bench.compute import SHAPES
from fugaku_llm.collectives.cost import TOFU, Fabric
from fugaku_llm.collectives.network import plan_groups, replay
from fugaku_llm.collectives.rank_map import Layout, place
from fugaku_llm.collectives.torus import Torus
from fugaku_llm.config.load import load_settings
from fugaku_llm.errors import UserError
from fugaku_llm.planner.calibration import calibrate
from fugaku_llm.planner.core import Core
from fugaku_llm.planner.estimate import choose_machine
from fugaku_llm.planner.hardware import Hardware
from fugaku_llm.planner.memory import rank_memory
from fugaku_llm.planner.search import HEADROOM, rank_layouts
from fugaku_llm.planner.step import step_time
from fugaku_llm.planner.workload import Workload
from fugaku_llm.train.engine.workarounds import deepspeed
from tests.planner.measure import workload
from tests.planner.test_memory import PRESET

# One core a node, on which only products take time.
BARE = Hardware("bare", 1, 2**40, Core(1e11, 1e30, 0.0), "", Fabric(1e30, 0.0), "")
NODES = replace(BARE, memory_bytes=2**31, core=Core(1e11, 2e10, 5e-5), fabric=TOFU)


def replay_schedule(turns, micro_batches):
    """When DeepSpeed's own schedule ends, with each exchange waiting for both of its stages."""
    schedule, count = deepspeed.runtime.pipe.schedule, len(turns)
    clocks = [0.0] * count
    plans = [schedule.TrainSchedule(micro_batches, count, stage) for stage in range(count)]
    for tick in zip(*(plan.steps() for plan in plans), strict=True):
        kinds = [{type(order).__name__ for order in orders} for orders in tick]
        for stage in range(count - 1):
            if kinds[stage] & {"SendActivation", "RecvGrad"}:
                clocks[stage] = clocks[stage + 1] = max(clocks[stage : stage + 2])
        for stage, kind in enumerate(kinds):
            clocks[stage] += (
                turns[stage] * (("ForwardPass" in kind) + 2 * ("BackwardPass" in kind)) / 3
            )
    return max(clocks)


@given(st.integers(1, 8), st.integers(1, 24), st.integers(32, 48))
def test_the_pipeline_takes_as_long_as_deepspeeds_schedule(pipeline, micro_batches, layers):
    shape = {"pipeline": pipeline, "global_batch": micro_batches, "micro_batch": 1}
    work = workload(layers, 2048, 16, 8192, **shape)
    model = work.architecture
    turns = [
        16
        * (stage.blocks * model.block_flop_per_token + stage.last * model.head_flop_per_token)
        / 1e11
        for stage in work.stages
    ]
    step = step_time(work, BARE)
    assert step.total == pytest.approx(replay_schedule(turns, micro_batches), rel=0.03)
    assert step.compute == pytest.approx(micro_batches * sum(turns) / pipeline, rel=0.01)


def test_collectives_take_as_long_as_in_the_network_model():
    layout = Layout(tensor=6, pipeline=1, data=24)
    work = workload(2, 1536, 2048, 768, tensor=6, data=24, global_batch=24)
    topology = place(Torus.tofu((4, 6, 6)), layout)

    def replayed(kind, size):
        plans = plan_groups(topology, layout.groups(kind), "all_reduce", size, TOFU)
        return replay(topology, plans, TOFU)

    # Two sums a block each way, and one at each end of the model.
    expected = 10 * replayed("tensor", work.stream_bytes)
    expected += replayed("data", 4 * work.stages[0].parameters)
    planned = step_time(work, replace(BARE, fabric=TOFU)).communication
    assert planned == pytest.approx(expected, rel=0.25)


def test_ranks_beyond_the_cores_take_turns():
    two_cores = replace(BARE, cores=2, alone=True)
    one, two, eight = (
        step_time(workload(4, 256, 64, 512, global_batch=8, data=data), two_cores).total
        for data in (1, 2, 8)
    )
    assert one == pytest.approx(2 * two) == pytest.approx(2 * eight)


@settings(max_examples=20)
@given(st.integers(1, 40), st.sampled_from([12, 16, 30]))
def test_ranked_layouts_are_valid_fit_and_come_fastest_first(nodes, batch):
    work = workload(6, 768, 512, 8192, global_batch=batch)
    filling, smaller = rank_layouts(work, NODES, nodes)
    for each in filling + smaller:
        parallel = type(each.parallel).model_validate(each.parallel.model_dump())
        assert 12 % parallel.tensor == batch % (parallel.data * each.micro_batch) == 0
        assert parallel.ranks <= nodes
        assert HEADROOM * rank_memory(each).total <= NODES.memory_bytes
    times = [step_time(each, NODES).total for each in smaller + filling]
    assert times == sorted(times)
    assert {each.parallel.ranks for each in smaller}.isdisjoint(e.parallel.ranks for e in filling)


def test_the_search_recomputes_only_where_memory_is_short():
    work = workload(8, 64, 8192, 512, global_batch=1)
    plain = rank_memory(work).total
    for memory, recompute in ((2 * plain, False), (int(HEADROOM * plain) - 1, True)):
        (best,), _ = rank_layouts(work, replace(NODES, memory_bytes=memory), 1)
        assert best.parallel.recompute is recompute


def calibrated(tmp_path, work, content):
    path = tmp_path / "bench.json"
    path.write_text(json.dumps(content))
    return calibrate(NODES, work, [path], SHAPES)


def test_a_measured_step_is_given_back_for_the_nearest_shape(tmp_path):
    rows = [
        {"shape": "tiny", "contestant": "ours", "seconds": 9.0},
        {"shape": "small", "contestant": "ours", "seconds": 3.0},
        {"shape": "small", "contestant": "lean", "seconds": 5.0},
    ]
    work = workload(6, 512, 512, 16384, global_batch=4, micro_batch=2)
    hardware = calibrated(tmp_path, work, {"threads": 1, "micro_batches": 2, "rows": rows})
    assert step_time(work, hardware).total == pytest.approx(3.0)


def test_a_shape_of_the_models_own_family_is_preferred(tmp_path):
    rates = {"tiny": 60, "llama-tiny": 30}
    content = {"threads": 1, "rows": [{"shape": name, "ours": rates[name]} for name in rates]}
    for name, rate in rates.items():
        work = replace(workload(4, 256, 256, 8192), architecture=SHAPES[name].model)
        assert calibrated(tmp_path, work, content).core.flops == pytest.approx(1e9 * rate)


def test_measured_products_and_links_replace_the_assumed_ones(tmp_path):
    work = workload(4, 256, 256, 8192)
    rows = [{"shape": "tiny", "ours": rate} for rate in (60, 120)]
    assert calibrated(tmp_path, work, {"threads": 2, "rows": rows}).core.flops == pytest.approx(
        4e10
    )
    # Four ranks take six rounds of a quarter of the buffer.
    rows = [
        {"bytes": size, "schedule": "plain-ring", "ms": 6e3 * (2e-5 + size / 4 / 3e9)}
        for size in (4096, 1 << 26)
    ]
    content = {"basis": "measured", "ranks": 4, "rows": rows}
    fabric = calibrated(tmp_path, work, content).fabric
    assert (fabric.bytes_per_second, fabric.message_seconds) == pytest.approx((3e9, 2e-5))
    for wrong, message in (({"rows": rows[:1]}, "--sizes"), ({"basis": "emulated"}, "--emulate")):
        with pytest.raises(UserError, match=message):
            calibrated(tmp_path, work, content | wrong)


def on_fugaku(**settings):
    work = workload(4, 2048, 2048, 8192, global_batch=4, micro_batch=1, threads=48, **settings)
    hardware = Hardware.of(choose_machine(load_settings(), "fugaku"), work)
    return hardware.running(work), hardware


def test_auto_is_priced_in_the_format_that_the_node_would_take():
    (wide, slow), (narrow, fast) = on_fugaku(), on_fugaku(precision="auto")
    assert (wide.products, narrow.products) == ("fp32", "fp16")
    assert 1.3 < step_time(wide, slow).total / step_time(narrow, fast).total < 2
    small, large = rank_memory(narrow), rank_memory(wide)
    assert small.activations < large.activations and small.weights < large.weights
    assert (small.gradients, small.optimizer) == (large.gradients, large.optimizer)
    assert on_fugaku(precision="auto", kernels="torch")[0].products == "fp32"


def test_a_measurement_counts_only_for_its_own_format(tmp_path):
    work = workload(6, 512, 512, 16384, global_batch=2)
    times = {"ours": 1.0, "ours-fp32": 3.0}
    rows = [{"shape": "small", "contestant": who, "seconds": times[who]} for who in times]
    content = {"products": "bf16", "threads": 1, "micro_batches": 1, "rows": rows}
    assert step_time(work, calibrated(tmp_path, work, content)).total == pytest.approx(3.0)
    with pytest.raises(UserError, match="--precision fp32"):
        calibrated(tmp_path, work, content | {"rows": rows[:1]})


@pytest.mark.parametrize("schedule", ["interleaved", "zero_bubble"])
@pytest.mark.parametrize(("pipeline", "layers"), [(4, 24), (8, 40)])
def test_a_few_micro_batches_stand_for_many(schedule, pipeline, layers, monkeypatch):
    work = workload(
        layers,
        2048,
        2048,
        50_000,
        pipeline=pipeline,
        schedule=schedule,
        global_batch=64,
        micro_batch=1,
    )
    short = rank_memory(work).activations, step_time(work, BARE).total
    monkeypatch.setattr(type(work), "played_micro_batches", 64)
    whole = replace(work)
    assert short == pytest.approx(
        (rank_memory(whole).activations, step_time(whole, BARE).total), rel=0.05
    )


def test_the_13b_model_has_a_step_of_ten_seconds_that_fits():
    changes = {"parallel": {"schedule": "zero_bubble", "chunks": 5, "recompute": False}}
    settings = load_settings([PRESET], changes)
    work = Workload.of(settings)
    hardware = Hardware.of(choose_machine(settings, "fugaku"), work)
    assert hardware.nodes(work) == 13_824 and step_time(work, hardware).total <= 10
    assert HEADROOM * rank_memory(work).total <= hardware.memory_bytes
