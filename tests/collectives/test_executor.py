"""Every algorithm on real tensors, with threads for ranks and a transport in memory."""

import queue
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from fugaku_llm.collectives.cost import TOFU
from fugaku_llm.collectives.executor import Executor
from fugaku_llm.collectives.schedules import ALGORITHMS
from fugaku_llm.collectives.topology import Grid
from fugaku_llm.collectives.transports.posting import PostingRunner

GRID = Grid(np.array([4, 0, 7, 2, 9, 11, 1, 3, 10, 5, 8, 6]).reshape(3, 2, 2))
RANKS = [100 + 3 * member for member in range(GRID.size)]
SHORT_MESSAGES = replace(TOFU, message_bytes=600)


class Mailboxes:
    def __init__(self):
        self._queues, self._lock = defaultdict(queue.SimpleQueue), threading.Lock()

    def __getitem__(self, pair):
        with self._lock:
            return self._queues[pair]


class MemoryTransport:
    def __init__(self, rank, mailboxes):
        self.rank, self._mailboxes = rank, mailboxes
        self.events = []

    def send(self, flat, peer, tag):
        self.events.append(("send", flat.nbytes))
        self._mailboxes[self.rank, peer].put(flat.clone())
        return SimpleNamespace(wait=lambda: None)

    def receive(self, flat, peer, tag):
        def wait():
            self.events.append(("wait", 0))
            flat.copy_(self._mailboxes[peer, self.rank].get(timeout=60))

        return SimpleNamespace(wait=wait)


def on_every_member(algorithm, work, grid=GRID):
    mailboxes = Mailboxes()
    transports = [MemoryTransport(rank, mailboxes) for rank in RANKS[: grid.size]]
    executors = [
        Executor(PostingRunner(t, 0), RANKS[: grid.size], t.rank, grid, SHORT_MESSAGES, algorithm)
        for t in transports
    ]
    with ThreadPoolExecutor(grid.size) as pool:
        list(pool.map(work, executors, range(grid.size)))
    return transports


def numbers(*shape):
    return torch.randint(1000, shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("algorithm", ALGORITHMS["all_reduce"])
def test_all_reduce(algorithm):
    buffers = numbers(GRID.size, 1001)
    expected = buffers.sum(0).expand_as(buffers)
    on_every_member(algorithm, lambda executor, i: executor.all_reduce(buffers[i], "SUM"))
    assert torch.equal(buffers, expected)


@pytest.mark.parametrize("algorithm", ALGORITHMS["all_reduce"])
def test_members_agree_even_on_the_sign_of_a_zero_maximum(algorithm):
    zeros = torch.zeros(GRID.size, 64) * (numbers(GRID.size, 64) - 500)
    on_every_member(algorithm, lambda executor, i: executor.all_reduce(zeros[i], "MAX"))
    assert (zeros.signbit() == zeros[0].signbit()).all()


@pytest.mark.parametrize("algorithm", ALGORITHMS["broadcast"])
def test_broadcast(algorithm):
    buffers = numbers(GRID.size, 1001)
    expected = buffers[5].clone().expand_as(buffers)
    on_every_member(algorithm, lambda executor, i: executor.broadcast(buffers[i], 5))
    assert torch.equal(buffers, expected)


@pytest.mark.parametrize(("block", "slab"), [(1, 1000), (101, 1000), (101, 40)])
@pytest.mark.parametrize("algorithm", ALGORITHMS["reduce_scatter"])
def test_reduce_scatter_then_all_gather(algorithm, block, slab, monkeypatch):
    monkeypatch.setattr("fugaku_llm.collectives.executor._SLAB_BYTES_PER_MEMBER", 8 * slab)
    wholes, parts = numbers(GRID.size, GRID.size * block), numbers(GRID.size, block)
    total = wholes.sum(0)
    on_every_member(algorithm, lambda it, i: it.reduce_scatter(parts[i], wholes[i], "SUM"))
    assert torch.equal(parts.flatten(), total)
    on_every_member(algorithm, lambda it, i: it.all_gather(wholes[i], parts[i]))
    assert torch.equal(wholes, total.expand_as(wholes))


@pytest.mark.parametrize("algorithm", ALGORITHMS["reduce_scatter"])
def test_long_blocks_are_summed_and_gathered_where_they_lie(algorithm, monkeypatch):
    monkeypatch.setattr("fugaku_llm.collectives.executor._SHORTEST_PIECE_BYTES", 8)
    monkeypatch.delattr(Executor, "_slabs")
    wholes = numbers(GRID.size, GRID.size * 101)
    total, parts = wholes.sum(0), [whole.view(GRID.size, -1)[i] for i, whole in enumerate(wholes)]
    on_every_member(algorithm, lambda it, i: it.reduce_scatter(parts[i], wholes[i], "SUM"))
    assert torch.equal(torch.cat(parts), total)
    on_every_member(algorithm, lambda it, i: it.all_gather(wholes[i], parts[i]))
    assert torch.equal(wholes, total.expand_as(wholes))


def test_a_large_buffer_has_a_second_segment_under_way_before_the_first_is_added():
    buffers = numbers(3, 5000)
    transports = on_every_member(
        "plain-ring", lambda executor, i: executor.all_reduce(buffers[i], "SUM"), Grid.ring(3)
    )
    kinds, sizes = zip(*transports[0].events, strict=True)
    assert kinds[:6] == ("send", "send", "wait", "send", "wait", "send")
    assert max(sizes) <= SHORT_MESSAGES.message_bytes + 8
