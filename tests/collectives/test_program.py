"""A program's rows say everything: a runner that shares no code with ours gives the sums."""

from collections import defaultdict, deque

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fugaku_llm.collectives import program as actions
from fugaku_llm.collectives.program import compile_program
from fugaku_llm.collectives.schedules import ALGORITHMS, STREAMS, Schedule
from fugaku_llm.collectives.topology import Grid


def member(program, rank, buffer, mail):
    """Yields while it waits. A message is read when it is sent, and lands only at WAIT."""
    scratch, expected = np.full((STREAMS, program.scratch_length), -1), defaultdict(list)
    asked = defaultdict(int)
    for action, stream, peer, start, stop, place in program.rows:
        own, aside = buffer[start:stop], scratch[stream, place : place + stop - start]
        if action == actions.SEND:
            mail[rank, peer].append(own.copy())
        elif action == actions.WAIT:
            landing = expected.pop(stream, [])
            for target, _, sender, number in landing:
                while len(mail[sender, rank]) <= number:
                    yield
                target[:] = mail[sender, rank][number]
            for arrived, total, *_ in landing:
                total += arrived * (arrived is not total)
        else:
            expected[stream].append(
                (own if action == actions.RECEIVE else aside, own, peer, asked[peer])
            )
            asked[peer] += 1
    assert not expected


@given(
    st.sampled_from(ALGORITHMS["all_reduce"]),
    st.sampled_from([(2, 1), (5, 1), (3, 2, 1), (2, 2, 2)]),
    st.integers(1, 200),
    st.integers(1, 4),
)
def test_another_runner_can_take_the_rows(algorithm, sides, length, segments):
    grid = Grid(np.arange(np.prod(sides)).reshape(sides))
    ranks = [7 + 2 * number for number in range(grid.size)]
    schedule = Schedule("all_reduce", algorithm, grid, length, segments)
    buffers = np.random.default_rng(length).integers(1000, size=(grid.size, length))
    total, mail = buffers.sum(0), defaultdict(list)
    programs = [compile_program(schedule, ranks, number) for number in range(grid.size)]
    assert {program.rows.dtype for program in programs} == {np.dtype("int64")}
    waiting = deque(map(member, programs, ranks, buffers, [mail] * grid.size))
    for _ in range(100_000):
        if not waiting:
            break
        if next(waiting[0], "done") == "done":
            waiting.popleft()
        waiting.rotate()
    assert not waiting and (buffers == total).all()
