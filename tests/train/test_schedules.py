"""The list of passes against the schedule that DeepSpeed really runs."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.train.engine.schedules import (
    Pass,
    most_in_flight,
    one_forward_one_backward,
    timeline,
)
from fugaku_llm.train.engine.workarounds import deepspeed

KINDS = {"ForwardPass": "forward", "BackwardPass": "backward"}


@given(st.integers(1, 9), st.integers(1, 20))
def test_the_passes_are_deepspeeds(stages, count):
    for stage in range(stages):
        theirs = deepspeed.runtime.pipe.schedule.TrainSchedule(count, stages, stage)
        expected = [
            Pass(KINDS[order.name], theirs._step_to_micro_batch(tick)[0])
            for tick, orders in enumerate(theirs.steps())
            for order in orders
            if order.name in KINDS
        ]
        assert one_forward_one_backward(stage, stages, count) == expected
        in_flight = most_in_flight(one_forward_one_backward, stage, stages, count)
        assert max(2, in_flight) == theirs.num_pipe_buffers()


def all_forward_first(stage, stages, count):
    return [Pass(kind, n) for kind in ("forward", "backward") for n in range(count)]


@given(
    st.sampled_from([one_forward_one_backward, all_forward_first]),
    st.integers(1, 6),
    st.integers(1, 9),
)
def test_a_timeline_keeps_each_stages_order_and_follows_the_data(schedule, stages, count):
    events = timeline(schedule, stages, count)
    for stage in range(stages):
        assert [each for s, each in events if s == stage and each] == schedule(stage, stages, count)
        assert events.count((stage, None)) == (2 * count if stage else 0)
    for number in range(count):
        way = [stage for stage, each in events if each and each.micro_batch == number]
        assert way == [*range(stages), *reversed(range(stages))]


def test_a_schedule_that_deadlocks_is_refused():
    def opposed(stage, stages, count):
        return (one_forward_one_backward if stage == 0 else all_forward_first)(stage, stages, count)

    with pytest.raises(ValueError, match="opposed deadlocks"):
        timeline(opposed, 2, 3)
