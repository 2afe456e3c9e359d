"""One member's part of a schedule as rows of integers, which a runner in any language can take."""

from bisect import bisect
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fugaku_llm.collectives.schedules import Lane, Schedule

RECEIVE, COMBINE, SWAP_OWN_FIRST, SWAP_OWN_LAST, SEND, WAIT = range(6)
"""All but WAIT post a message on a stream, and WAIT ends all that the stream has posted.

COMBINE receives elements and combines the member's own with them, on arrival or at WAIT. A SWAP
must leave that until WAIT, since the same elements are being sent.
"""


class Program(NamedTuple):
    rows: np.ndarray
    """int64 (action, stream, global rank, start, stop, place). A row acts on the buffer's elements
    from start to stop. What is to be combined may wait in the stream's scratch, at place. A SEND's
    place is its lane."""
    scratch_length: int = 0
    """Of each stream."""
    lanes: Sequence[Lane] = ()


def compile_program(
    schedule: Schedule, ranks: Sequence[int], member: int, in_blocks: bool = False
) -> Program:
    """For a buffer in the order of the schedule's lanes, or else `in_blocks` by member."""
    lanes = [lane for lane in schedule.lanes() if lane.stop > lane.start]
    runs = _runs_in_blocks(lanes, schedule.length) if in_blocks else _single_run
    rows: list[tuple[int, ...]] = []
    endings: dict[int, tuple[int, ...]] = {}
    room = 0
    for stream, transfers in schedule.steps(np.array([member])):
        rows += [endings.pop(stream)] if stream in endings else []
        endings[stream], sends, used = (WAIT, stream, 0, 0, 0, 0), [], 0
        for send, receive, reduces, own_first, lane in transfers:
            peer, *sent = (column.item() for column in send)
            sends += [(SEND, stream, ranks[peer], *run, lane) for run in runs(*sent)]
            peer, *received = (column.item() for column in receive)
            action = COMBINE if reduces else RECEIVE
            if reduces and received == sent:
                action = SWAP_OWN_FIRST if np.all(own_first) else SWAP_OWN_LAST
            for start, stop in runs(*received):
                rows.append((action, stream, ranks[peer], start, stop, used))
                used += (stop - start) * reduces
        # Receives go first: the notice that one is ready must not queue behind our data.
        rows += sends
        room = max(room, used)
    rows += endings.values()
    return Program(np.array(rows, np.int64).reshape(-1, 6), room, lanes)


def _single_run(start: int, stop: int) -> list[tuple[int, int]]:
    return [(start, stop)] if stop > start else []


def _runs_in_blocks(lanes: list[Lane], length: int) -> Callable[[int, int], list[tuple[int, int]]]:
    """Where a range of a lane lies when each piece is in its owner's block."""
    starts, owners = [lane.start for lane in lanes], [lane.owners.ravel() for lane in lanes]

    def runs(start: int, stop: int) -> list[tuple[int, int]]:
        found, number = list[tuple[int, int]](), bisect(starts, start) - 1
        lane, size = lanes[number], len(owners[number])
        width = (lane.stop - lane.start) // size
        while start < stop:
            piece, offset = divmod(start - lane.start, width)
            first = (int(owners[number][piece]) * length + lane.start) // size + offset
            count = min(width - offset, stop - start)
            found.append((first, first + count))
            start += count
        return found

    return runs


def message_program(action: int, peer: int, length: int, longest: int) -> Program:
    """One SEND or RECEIVE, in parts of at most `longest` elements."""
    starts = range(0, length, longest)
    rows = [(action, 0, peer, start, min(start + longest, length), 0) for start in starts]
    return Program(np.array([*rows, (WAIT, 0, 0, 0, 0, 0)], np.int64))
