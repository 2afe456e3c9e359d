"""What only a cluster, or a rank with several threads, would otherwise meet."""

import os

import pytest

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.train.launch.command import launcher_words
from fugaku_llm.train.launch.supervisor import launch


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
