"""Runs schedules under the least forgiving network that MPI allows.

Nothing is buffered, so a send finishes only once its receive is posted. Ranks advance and messages
move in a random order. Each rank sees only the part of the schedule that it built for itself.
"""

from collections import defaultdict, deque
from dataclasses import dataclass

import numpy as np


class Deadlock(AssertionError):
    pass


@dataclass
class Request:
    memory: np.ndarray
    done: bool = False


def simulate(schedule, buffers, random):
    sends, receives = defaultdict(deque), defaultdict(deque)
    ranks = [_rank(schedule, rank, buffer, sends, receives) for rank, buffer in enumerate(buffers)]
    waiting = {rank: [] for rank in ranks}
    while waiting:
        ready = [rank for rank, requests in waiting.items() if all(r.done for r in requests)]
        matched = [pair for pair, queue in sends.items() if queue and receives[pair]]
        if not ready and not matched:
            raise Deadlock
        for move in random.sample(ready + matched, 1 + (len(ready) + len(matched)) // 3):
            if isinstance(move, tuple):
                send, receive = sends[move].popleft(), receives[move].popleft()
                assert send.memory.shape == receive.memory.shape
                receive.memory[:] = send.memory
                send.done = receive.done = True
            elif (requests := next(move, None)) is None:
                del waiting[move]
            else:
                waiting[move] = requests


def _rank(schedule, rank, buffer, sends, receives):
    """Yields the requests that it waits for."""
    posted = {}

    def finish(stream):
        requests, addends = posted.pop(stream, ([], []))
        yield requests
        for own, other in addends:
            own += other

    for stream, transfers in schedule.steps(np.array([rank])):
        yield from finish(stream)
        requests, addends = posted[stream] = [], []
        for transfer in transfers:
            for span in (transfer.send, transfer.receive):
                assert 0 <= span.start.item() <= span.stop.item() <= len(buffer)
            peer, start, stop = (column.item() for column in transfer.send)
            if stop > start:
                requests.append(Request(buffer[start:stop]))
                sends[rank, peer].append(requests[-1])
            peer, start, stop = (column.item() for column in transfer.receive)
            if stop > start:
                memory = buffer[start:stop]
                if transfer.reduces:
                    addends.append((memory, memory := np.empty_like(memory)))
                requests.append(Request(memory))
                receives[peer, rank].append(requests[-1])
    for stream in list(posted):
        yield from finish(stream)
