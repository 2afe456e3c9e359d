"""What only the C executor and shared memory promise."""

import os
import signal
import socket
import time
from itertools import product
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.collectives import backend, native
from fugaku_llm.collectives.transports import shm
from fugaku_llm.collectives.transports.base import Cores, PeerError
from fugaku_llm.collectives.transports.posting import COMBINE
from fugaku_llm.errors import UserError
from tests.collectives.test_backend import start


def any_bits(seed, dtype):
    """With 16 bits, that meets every NaN, infinity and subnormal."""
    generator = torch.Generator().manual_seed(seed)
    size = (1 << 18) * dtype.itemsize
    return torch.randint(256, (size,), generator=generator, dtype=torch.uint8).view(dtype)


def test_the_arithmetic_is_pytorchs():
    def work(rank, store):
        start(rank, 2, store, transport="shm")
        collectives, wrong = dist.group.WORLD.collectives, []
        for name, operation in product(native.TYPES, native.OPERATIONS):
            dtype = getattr(torch, name)
            if dtype.is_floating_point and operation.startswith("B"):
                with pytest.raises(TypeError, match=operation):
                    collectives.all_reduce(any_bits(0, dtype), operation)
                continue
            expected = COMBINE[operation](any_bits(0, dtype), any_bits(1, dtype))
            collectives.all_reduce(found := any_bits(rank, dtype), operation)
            if not ((found == expected) | (found.isnan() & expected.isnan())).all():
                wrong.append((name, operation))
        return wrong

    assert fork_ranks(2, work) == [[], []]


def test_a_collective_goes_on_while_python_sleeps():
    def work(rank, store):
        start(rank, 2, store, transport="shm")
        values = torch.ones(1 << 22)
        if rank:
            store.wait(["started"])
        dist.all_reduce(values, async_op=True)
        store.set("started", "")
        for _ in range(6000):
            if (values == 2).all():
                return store.set(f"done {rank}", "") or store.wait([f"done {1 - rank}"]) or True
            time.sleep(0.01)
        return False

    assert fork_ranks(2, work) == [True, True]


@pytest.mark.parametrize("crowded", [False, True])
def test_a_waiting_rank_sleeps(crowded):
    def work(rank, store):
        start(rank, 2, store, transport="shm")
        backend.transport_in_use().use(Cores(crowded=crowded))
        dist.barrier()
        time.sleep(rank / 2)
        before = time.process_time()
        dist.barrier()
        return time.process_time() - before

    assert fork_ranks(2, work)[0] < 0.1


def test_a_killed_rank_is_named_and_leaves_nothing_behind():
    def work(rank, store):
        if rank == 1 and (child := os.fork()):
            return os.waitpid(child, 0)[1]
        start(rank, 2, store, transport="shm")
        dist.barrier()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(PeerError) as failure:
            dist.barrier()
        return str(failure.value), Path("/proc/self/maps").read_text()

    (message, mapped), status = fork_ranks(2, work)
    assert status == signal.SIGKILL and message.startswith("Rank 1 closed its connection")
    (ours,) = (line for line in mapped.splitlines() if " rw-s " in line and "fugaku-llm-" in line)
    assert "/memfd:" in ours and ours.endswith("(deleted)")


def test_ranks_that_disagree_on_a_size_are_told():
    def work(rank, store):
        start(rank, 2, store, transport="shm")
        with pytest.raises(RuntimeError) as failure:
            dist.all_reduce(torch.ones(4 + 2 * rank))
        return str(failure.value)

    assert fork_ranks(2, work)[0] == "Ranks 0 and 1 disagree on a message's size"


def test_on_several_hosts_auto_keeps_to_gloo_and_shm_is_refused():
    def work(rank, store):
        socket.gethostname = lambda: f"host-{rank // 2}"
        with pytest.raises(UserError, match="shm cannot work, since the ranks are on several"):
            start(rank, 3, dist.PrefixStore("first", store), transport="shm")
        return start(rank, 3, store, transport="auto")

    assert all("over Gloo" in line and "cannot" not in line for line in fork_ranks(3, work))


def test_on_one_host_auto_says_why_it_keeps_to_gloo():
    def refuse(name):
        raise OSError("no anonymous files")

    def work(rank, store):
        shm._nameless_file = refuse
        return start(rank, 2, store, transport="auto")

    assert all("since no anonymous files. The ranks use Gloo" in x for x in fork_ranks(2, work))


def test_a_send_wakes_a_thread_that_sleeps_on_an_older_receive():
    def work(rank, store):
        start(rank, 2, store, transport="shm")
        backend.transport_in_use().use(Cores(spare=True))
        values, later = torch.ones(1 << 16), torch.ones(1)
        dist.barrier()
        if rank:
            for _ in range(30):
                dist.recv(values, 0)
                store.add("received", 1)
            return dist.send(later, 0, tag=1)
        older, looks = dist.irecv(later, 1, tag=1), []
        for number in range(30):
            time.sleep(0.005)
            sent, naps = dist.isend(values, 1), 0
            while store.add("received", 0) == number:
                naps += time.sleep(0.005) or 1
            looks.append(sent.wait() and naps)
        return older.wait() and sorted(looks)[7]

    # Unwoken, it would sleep for twenty such naps.
    assert fork_ranks(2, work)[0] < 10
