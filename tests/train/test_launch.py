"""What only a cluster, or a rank with several threads, would otherwise meet."""

import os

import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.train.launch.command import launcher_words
from fugaku_llm.train.launch.rank import rank_from_environment
from fugaku_llm.train.launch.supervisor import launch
from tests.cluster.site import build_shim
from tests.collectives.launch import use_mpiexec


def test_sruns_options_are_slurms():
    words = launcher_words(ParallelSettings(data=4, launcher="srun"), threads=12)
    assert words == ["srun", "--ntasks=4", "--cpus-per-task=12", "--kill-on-bad-exit"]


def cores_of_each_thread(rank):
    import psutil

    return [sorted(os.sched_getaffinity(thread.id)) for thread in psutil.Process().threads()]


def test_a_rank_with_a_thread_for_each_core_pins_its_workers():
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 2:
        pytest.skip("needs two cores")
    found = launch(
        cores_of_each_thread, TrainSettings(threads=len(cores)), ParallelSettings(data=1)
    )
    assert found[0] == cores and all([core] in found for core in cores[1:])


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({"PMI_RANK": "7", "PMI_SIZE": "8", "SLURM_PROCID": "7"}, (7, 3)),
        ({"PMIX_RANK": "7", "SLURM_PROCID": "7"}, (7, 3)),
        ({"PMI_RANK": "7", "PMI_SIZE": "8", "SLURM_PROCID": "1"}, (7, 0)),
        ({"PMI_RANK": "7", "MPI_LOCALRANKID": "2", "SLURM_PROCID": "7"}, (7, 2)),
    ],
)
def test_sruns_local_rank_counts_if_srun_started_this_rank(variables, expected, monkeypatch):
    monkeypatch.setattr(os, "environ", variables | {"SLURM_LOCALID": "3"})
    assert rank_from_environment(ParallelSettings(data=8)) == expected


def everyones_number(rank):
    from fugaku_llm.train.rank_sync import to_rank_zero

    return to_rank_zero(rank.number)


@pytest.mark.full
def test_ranks_meet_where_there_is_no_flock(workdir, monkeypatch):
    monkeypatch.setenv("LD_PRELOAD", build_shim(workdir))
    monkeypatch.setenv("SHIM_FLOCK", "none")
    parallel = ParallelSettings(data=3, launcher=use_mpiexec(monkeypatch), transport="gloo")
    assert launch(everyones_number, TrainSettings(), parallel) == [0, 1, 2]


def test_rank_zero_gathers_in_order_for_any_number_of_ranks():
    assert launch(everyones_number, TrainSettings(), ParallelSettings(data=7)) == [*range(7)]
