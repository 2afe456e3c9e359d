"""uTofu beside a real MPI, through the stand-in."""

import json

import pytest

from tests.collectives.launch import mpiexec

FULL = pytest.mark.full
ONE_BAD_RANK = """if True:
    import os, sys, torch
    from fugaku_llm.collectives import backend, mpi
    from fugaku_llm.collectives.transports import utofu
    utofu.CHECK_SECONDS, rank = 3, mpi.load_mpi().COMM_WORLD.rank
    if rank == 2:
        os.environ[sys.argv[1]] = sys.argv[2]
    backend.start(rank=rank, world_size=3, collectives="tofu", transport="utofu", store=None,
                  timeout_seconds=60)
    torch.distributed.all_reduce(total := torch.full((100_000,), rank + 1))
    os.write(1, f"{backend.transport_in_use().name} {total.unique().tolist()}\\n".encode())
    backend.stop()
"""


@FULL
def test_everything_deepspeed_asks_works_over_utofu(utofu):
    done = mpiexec(3, "-m", "tests.collectives.conformance", "tofu", "auto")
    assert done.returncode == 0, done.stderr
    assert "over uTofu (6 interfaces)" in done.stdout
    reports = [json.loads(path.read_text()) for path in utofu.glob("report-*")]
    assert [(min(r["puts_per_tni"]) > 0, r["registrations_held"]) for r in reports] == [(1, 0)] * 3


@pytest.mark.parametrize(
    ("variable", "value", "reason"),
    [
        ("UTOFU_STANDIN_FAULT", "corrupt", "failed its check"),
        pytest.param("UTOFU_STANDIN_FAULT", "drop", "did not answer within 3 s", marks=FULL),
        pytest.param("UTOFU_STANDIN_FAULT", "version", "rank 2: its version", marks=FULL),
        pytest.param("UTOFU_STANDIN_FAULT", "caps", "rank 2: its capabilities", marks=FULL),
        pytest.param("UTOFU_STANDIN_VCQS", "0", "rank 2: it has no interface", marks=FULL),
        pytest.param("UTOFU_STANDIN_STADDS", "0", "cannot register memory", marks=FULL),
        pytest.param("FUGAKU_LLM_UTOFU_LIBRARY", "absent.so", "rank 2: there is no", marks=FULL),
    ],
)
def test_if_one_rank_fails_the_check_all_fall_back_aloud(utofu, variable, value, reason):
    done = mpiexec(3, "-c", ONE_BAD_RANK, variable, value)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines() == ["MPI [6]"] * 3
    assert reason in done.stderr and done.stderr.count("All ranks use MPI instead") == 1
