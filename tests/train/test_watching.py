"""The schedule, the clock, core binding and the metrics."""

import os
import shutil
from importlib.metadata import version

import pytest
import torch

from fugaku_llm.config.parallel import ParallelSettings
from fugaku_llm.config.train import TrainSettings
from fugaku_llm.report.training import Training
from fugaku_llm.train import machine
from fugaku_llm.train.launch.cores import cores_for
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.learning_rate import LearningRateSchedule
from fugaku_llm.train.rank_sync import from_every_rank
from fugaku_llm.train.save_timer import SaveTimer
from tests.train.runs import Run


def test_a_schedule_in_tokens():
    train = TrainSettings(tokens=4e11, warmup_tokens=4e9, global_batch=2016, lr=1e-4, min_lr=1e-6)
    schedule = LearningRateSchedule.of(train, 2048)
    assert (schedule.steps, schedule.warmup_steps) == (96_882, 969)
    assert [schedule.rate(step) for step in (1, 969, 96_882)] == pytest.approx(
        [1e-4 / 969, 1e-4, 1e-6]
    )


@pytest.mark.parametrize(("step", "save"), [(1, 5), (60, 300), (400, 20)])
def test_the_last_save_ends_before_the_deadline_and_not_long_before(step, save):
    now = [0.0]
    clock = SaveTimer(save_every_minutes=20, deadline=7200, now=lambda: now[0])
    clock.start()
    stop = False
    while not stop:
        now[0] += step
        stop = clock.must_stop()
        if stop or clock.save_overdue():
            with clock.saving():
                now[0] += save
    assert 7200 - 2 * (step + save) - 3 <= now[0] < 7200


def test_ranks_get_separate_cores_unless_there_are_too_few():
    assert [cores_for(range(8), n, 2, threads=3) for n in (0, 1)] == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert cores_for(range(2), 3, 8, threads=1) == [0, 1]


def affinities(rank):
    return from_every_rank(sorted(os.sched_getaffinity(0)))


def test_launched_ranks_are_bound():
    if not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2:
        pytest.skip("needs Linux and two cores")
    first, second = launch(affinities, TrainSettings(), ParallelSettings(data=2))
    assert first and second and not set(first) & set(second)


@pytest.mark.parametrize(("half_seconds", "warned"), [(0.5, False), (12.0, True)])
def test_a_slow_precision_is_warned_about(monkeypatch, half_seconds, warned):
    seconds = {torch.float32: 1.0, torch.bfloat16: half_seconds}
    monkeypatch.setattr(machine, "_product_seconds", seconds.get)
    assert ("12 times" in (machine.precision_warning("bf16", torch.bfloat16) or "")) == warned


def test_tensorboard_reads_what_the_metrics_file_holds(workdir):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run = Run.of(parallel={"pipeline": 2, "data": 2}).train()
    shutil.rmtree(run.folder.checkpoint(12))
    run.train()
    board = EventAccumulator(str(run.folder.path / "tensorboard")).Reload()
    for name in (
        "loss",
        "tokens_per_second",
        "share_of_peak",
        "compute_seconds",
        "communication_seconds",
        "idle_seconds",
        "peak_memory_bytes",
        "heldout/ja",
    ):
        rows = {step: value for step, value in enumerate(run.column(name), 1) if value is not None}
        events = board.Scalars(name)
        assert [event.step for event in events] == list(rows) and min(rows.values()) > 0
        assert [event.value for event in events] == pytest.approx(list(rows.values()))
    assert "Kernels: tuned" in run.log() and "Collectives: tofu" in run.log()
    (software,) = Training.read(run.folder).logged("Software")
    assert f"torch {version('torch')}" in software
