"""One member's part of a schedule as rows of integers, which a runner in any language can take."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fugaku_llm.collectives.schedules import Lane, Schedule

RECEIVE, RECEIVE_ASIDE, SEND, WAIT, COMBINE_OWN_FIRST, COMBINE_OWN_LAST = range(6)
"""The first three post a message on a stream, and WAIT ends all that the stream has posted."""


class Program(NamedTuple):
    rows: np.ndarray
    """int64 (action, stream, global rank, start, stop, place). A row acts on the buffer's elements
    from start to stop. RECEIVE_ASIDE and COMBINE use as many of the stream's scratch, at place."""
    scratch_length: int
    """Of each stream."""
    lanes: list[Lane]


def compile_program(schedule: Schedule, ranks: Sequence[int], member: int) -> Program:
    rows: list[tuple[int, ...]] = []
    endings: dict[int, list[tuple[int, ...]]] = {}
    room = 0
    for stream, transfers in schedule.steps(np.array([member])):
        rows += endings.pop(stream, [])
        endings[stream], posts, used = [(WAIT, stream, 0, 0, 0, 0)], [], 0
        for send, receive, reduces, own_first in transfers:
            peer, start, stop = (column.item() for column in send)
            if stop > start:
                posts.append((SEND, stream, ranks[peer], start, stop, 0))
            peer, start, stop = (column.item() for column in receive)
            if stop > start:
                span = stream, ranks[peer], start, stop, used
                posts.append((RECEIVE_ASIDE if reduces else RECEIVE, *span))
            if stop > start and reduces:
                order = COMBINE_OWN_FIRST if np.all(own_first) else COMBINE_OWN_LAST
                endings[stream].append((order, *span))
                used += stop - start
        # Receives go first: Gloo's notice that one is ready must not queue behind our data.
        rows += sorted(posts, key=lambda row: row[0])
        room = max(room, used)
    rows += (row for ending in endings.values() for row in ending)
    lanes = [lane for lane in schedule.lanes() if lane.stop > lane.start]
    return Program(np.array(rows, np.int64).reshape(-1, 6), room, lanes)
