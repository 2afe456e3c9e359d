"""The lists of passes: on the least forgiving network, and against DeepSpeed's and PyTorch's."""

from collections import Counter, deque
from dataclasses import replace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.train.engine.passes import Pass, Schedule, tag_of
from fugaku_llm.train.engine.schedules import schedule_for
from fugaku_llm.train.engine.workarounds import deepspeed

KINDS = {"ForwardPass": "forward", "BackwardPass": "backward"}


def built(name, stages, count, chunks=1, spare_layers=0, vocab_size=1, recompute=False):
    layers = max(stages, stages * chunks + spare_layers)
    model = GPT2(layers=layers, hidden=64, heads=1, context=1, vocab_size=vocab_size)
    parallel = ParallelSettings(pipeline=stages, schedule=name, chunks=chunks, recompute=recompute)
    return schedule_for(model, parallel, count)


@st.composite
def schedules(draw):
    name = draw(st.sampled_from(["1f1b", "interleaved", "zero_bubble"]))
    stages, count = draw(st.integers(1, 16)), draw(st.integers(1, 40))
    chunks = 1 if name == "1f1b" else draw(st.integers(1, 6))
    uneven = draw(st.integers(-1, 9)), draw(st.sampled_from([1, 500, 5000]))
    recompute = tuple(draw(st.sets(st.integers(0, stages - 1), max_size=3)))
    return built(name, stages, count, chunks, *uneven, recompute), count


def passes_of(schedule, stage):
    return [each for order, each in schedule.orders[stage] if order == "run"]


def engine(schedule, stage, orders):
    """What the engine does with its orders, except that every send and receive blocks."""
    last, held = len(schedule.owners) - 1, set()
    for order, each in orders:
        kind, number, chunk = each
        if order == "receive":
            held.add((yield "receive", schedule.sender(each), each))
            continue
        if each[::2] != ("forward", 0):
            assert each in held, "it ran before its input came, or got another's"
        if kind == "backward":
            assert ("graph", number, chunk) in held
            held.add(Pass("weights", number, chunk))
        elif kind == "forward":
            held.add(("graph", number, chunk))
            held.update([Pass("backward", number, chunk)] if chunk == last else [])
        if (taker := schedule.successor(each)) and schedule.owners[taker.chunk] != stage:
            yield "send", schedule.owners[taker.chunk], taker
        else:
            held.add(taker)


def run_unbuffered(schedule, orders):
    """Like NCCL, it ignores tags. So it also shows that two tags which collide swap nothing."""
    stages = [engine(schedule, stage, each) for stage, each in enumerate(orders)]
    waiting = [next(each, None) for each in stages]
    ready = deque(range(len(stages)))

    def resume(stage, message):
        try:
            waiting[stage] = stages[stage].send(message)
        except StopIteration:
            waiting[stage] = None
        ready.append(stage)

    while ready:
        if not waiting[stage := ready.popleft()]:
            continue
        action, peer, message = waiting[stage]
        if waiting[peer] and waiting[peer][1] == stage and waiting[peer][0] != action:
            assert waiting[peer][2] == message, "swapped"
            resume(stage, message)
            resume(peer, message)
    assert not any(waiting), "deadlock"


@pytest.mark.parametrize("examples", [60, pytest.param(1500, marks=pytest.mark.full)])
def test_no_schedule_deadlocks_or_swaps_a_message(examples):
    @settings(max_examples=examples)
    @given(schedules())
    @example((built("zero_bubble", 8, 7, 5), 7))
    @example((built("interleaved", 16, 1, 3, spare_layers=-1), 1))
    def check(drawn):
        schedule, count = drawn
        run_unbuffered(schedule, schedule.orders)
        forwards = [[o for o in each if o[1].kind == "forward"] for each in schedule.orders]
        run_unbuffered(schedule, forwards)
        # Each weight adds its micro-batches once each, in order.
        numbers = {}
        for kind, number, chunk in schedule.passes:
            numbers.setdefault((kind, chunk), []).append(number)
        assert list(numbers.values()) == [list(range(count))] * len(numbers)
        assert len(numbers) == (2 + schedule.splits) * len(schedule.owners)
        assert len({tag_of(Pass(k, 0, c)) for k, c in numbers if k != "weights"}) == 2 * len(
            schedule.owners
        )
        assert len(set(Counter(schedule.owners).values())) == 1

    check()


def test_the_network_notices_a_deadlock_and_a_swap():
    schedule = built("1f1b", 2, 3)
    first, second = schedule.orders
    with pytest.raises(AssertionError, match="deadlock"):  # Both send first.
        late = sorted(first, key=lambda order: order[1].kind == "backward")
        run_unbuffered(schedule, [late, second])
    with pytest.raises(AssertionError, match="swapped"):
        run_unbuffered(schedule, [[first[1], first[0], *first[2:]], second])


@given(st.integers(1, 9), st.integers(1, 20), st.sampled_from([1, 5000]))
def test_1f1b_is_deepspeeds_order(stages, count, vocab_size):
    schedule = built("1f1b", stages, count, spare_layers=3, vocab_size=vocab_size)
    for stage in range(stages):
        theirs = deepspeed.runtime.pipe.schedule.TrainSchedule(count, stages, stage)
        assert passes_of(schedule, stage) == [
            Pass(KINDS[order.name], theirs._step_to_micro_batch(tick)[0], stage)
            for tick, orders in enumerate(theirs.steps())
            for order in orders
            if order.name in KINDS
        ]


def pytorchs(name, stages, count, chunks):
    from torch.distributed.pipelining._schedule_visualizer import get_schedule_ops

    kinds = {"F": "forward", "B": "backward", "I": "backward", "W": "weights"}
    queues, owners = [], {}
    for stage, actions in enumerate(get_schedule_ops(name, stages, count, chunks)):
        actions = [each for each in actions if each and each.computation_type.value in kinds]
        owners |= {each.stage_index: stage for each in actions}
        queues.append(
            deque(
                Pass(kinds[each.computation_type.value], each.microbatch_index, each.stage_index)
                for each in actions
            )
        )
    schedule = Schedule(tuple(owners[chunk] for chunk in sorted(owners)), (), ())
    passes, arrived = [], set()
    while any(queues):
        for queue in queues:
            while queue and (schedule.sender(queue[0]) is None or queue[0] in arrived):
                passes.append(queue.popleft())
                arrived.add(schedule.successor(passes[-1]))
    return replace(schedule, passes=tuple(passes))


@pytest.mark.parametrize(
    ("stages", "count", "chunks"), [(2, 4, 2), (4, 8, 2), (8, 7, 5), (4, 12, 3)]
)
@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("interleaved", "Interleaved1F1B"),
        ("zero_bubble", "InterleavedZeroBubble"),
        ("zero_bubble", "ZBVZeroBubble"),
    ],
)
def test_ours_end_no_later_than_pytorchs(ours, theirs, stages, count, chunks):
    chunks = 2 if theirs == "ZBVZeroBubble" else chunks
    seconds = {"forward": 1, "backward": 2 if ours == "interleaved" else 1, "weights": 1}
    costs = {kind: [each] * stages * chunks for kind, each in seconds.items()}
    found, published = (
        max(schedule.end_times(costs, message=0.1))
        for schedule in (
            built(ours, stages, count, chunks),
            pytorchs(theirs, stages, count, chunks),
        )
    )
    assert found <= 1.03 * published


def test_the_v_is_taken_where_it_is_better():
    assert built("zero_bubble", 4, 12, chunks=2).owners == (0, 1, 2, 3, 3, 2, 1, 0)
    assert built("zero_bubble", 8, 7, chunks=5).owners == (*range(8),) * 5
