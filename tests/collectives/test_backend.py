import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

from fugaku_llm.bench.collectives.forks import fork_ranks
from fugaku_llm.collectives import backend
from fugaku_llm.collectives.transports.base import PeerError
from fugaku_llm.errors import UserError
from tests.collectives.conformance import check_everything
from tests.collectives.launch import REPOSITORY, mpiexec


def start(rank, size, store, **changes):
    options = {"collectives": "tofu", "transport": "gloo", "timeout_seconds": 120} | changes
    return backend.start(rank=rank, world_size=size, store=store, **options)


@pytest.mark.parametrize(("transport", "name"), [("gloo", "Gloo"), ("auto", "shared memory")])
@pytest.mark.parametrize(
    ("size", "shape", "where"), [(3, None, "ranks in a ring"), (6, "3x2", "3x2 torus")]
)
def test_everything_deepspeed_asks_works_on_one_host(size, shape, where, transport, name):
    def work(rank, store):
        description = start(rank, size, store, shape=shape, transport=transport)
        check_everything()
        backend.stop()
        return description

    assert all(f"over {name}, {where}" in line for line in fork_ranks(size, work))


def test_and_on_one_rank():
    def work(rank, store):
        start(rank, 1, store, transport="auto")
        check_everything()
        return dist.get_backend()

    assert fork_ranks(1, work) == ["tofu"]


@pytest.mark.parametrize(
    ("arguments", "description"),
    [
        (["tofu", "mpi", "3"], "over MPI, 3 torus from the declared shape"),
        pytest.param(["native", "mpi"], "MPI's own", marks=pytest.mark.full),
    ],
)
def test_everything_deepspeed_asks_works_over_mpi(arguments, description):
    done = mpiexec(3, "-m", "tests.collectives.conformance", *arguments)
    assert done.returncode == 0, done.stderr
    assert description in done.stdout


def test_a_process_can_start_again_and_keeps_no_thread_or_socket():
    def held():
        return [len(list(Path("/proc/self", kind).iterdir())) for kind in ("task", "fd")]

    def work(rank, store):
        before, names = held(), []
        for run, changes in enumerate([{}, {"collectives": "native"}, {"transport": "shm"}]):
            start(rank, 2, dist.PrefixStore(str(run), store), **changes)
            dist.all_reduce(torch.ones(1 << 20), async_op=True).wait()
            dist.barrier()
            names.append(dist.get_backend())
            backend.stop()
        return names, held() == before

    assert fork_ranks(2, work) == [(["tofu", "gloo", "tofu"], True)] * 2


def test_making_a_group_waits_for_nobody():
    def work(rank, store):
        start(rank, 2, store)
        if rank == 0:
            sizes = [dist.get_world_size(dist.new_group(ranks)) for ranks in ([0, 1], [1], [0])]
            store.set("made", "")
            return sizes
        return store.wait(["made"])

    assert fork_ranks(2, work)[0] == [2, -1, 1]


def test_a_shape_that_does_not_fit_is_refused_on_every_rank():
    def work(rank, store):
        with pytest.raises(UserError) as refusal:
            start(rank, 2, store, shape="3x3")
        return str(refusal.value)

    assert all("9 nodes" in message for message in fork_ranks(2, work))


@pytest.mark.parametrize(
    ("closes", "seconds", "message"),
    [(True, 120, "Rank 2 closed its connection"), (False, 3, "Rank 2 did not answer within 3 s")],
)
@pytest.mark.parametrize("transport", ["gloo", "shm"])
def test_a_lost_peer_is_named_by_its_global_rank(closes, seconds, message, transport):
    def work(rank, store):
        start(rank, 3, store, timeout_seconds=seconds, transport=transport)
        pair = dist.new_group([1, 2])
        dist.barrier()
        if rank == 1:
            with pytest.raises(PeerError) as failure:
                dist.all_reduce(torch.ones(4), group=pair)
            store.set("noticed", "")
            return str(failure.value)
        if closes and rank == 2:
            backend.stop()
        return store.wait(["noticed"])

    assert fork_ranks(3, work)[1].startswith(message)


@pytest.mark.full
@pytest.mark.parametrize(
    ("collectives", "message"),
    [("tofu", "Rank 1 did not answer within 2 s"), ("native", "Rank 0 has waited 2 s in one of")],
)
def test_under_mpi_a_silent_peer_ends_the_job(collectives, message):
    script = """if True:
        import sys, time, torch
        from fugaku_llm.collectives import backend, mpi
        rank = mpi.load_mpi().COMM_WORLD.rank
        backend.start(rank=rank, world_size=2, collectives=sys.argv[1], transport="mpi",
                      store=None, timeout_seconds=2)
        time.sleep(700 * rank)  # Longer than the test waits for mpiexec.
        torch.distributed.barrier()
    """
    done = mpiexec(2, "-c", script, collectives)
    assert done.returncode != 0
    assert message in done.stderr


def test_planning_needs_no_torch_and_importing_the_backend_starts_nothing():
    script = """if True:
        import os, sys
        import fugaku_llm.cli.rankmap, fugaku_llm.collectives.network
        assert "torch" not in sys.modules
        import torch.distributed
        threads = len(os.listdir("/proc/self/task"))
        import fugaku_llm.collectives.backend
        assert len(os.listdir("/proc/self/task")) == threads
        assert "mpi4py.MPI" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], cwd=REPOSITORY, check=True)
