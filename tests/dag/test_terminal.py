from pathlib import Path
from types import SimpleNamespace

import pytest

from fugaku_llm.dag import terminal


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(terminal, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def shown(caplog, clock, workdir):
    caplog.set_level("INFO")
    shown = terminal.Terminal(lambda stage: "made", poll_seconds=3600)
    yield shown
    shown.close()


def test_a_stages_time_counts_side_by_side_jobs_once_and_no_pause(shown, clock, caplog):
    shown.expect(["corpus"] * 3)
    for clock.now, job, begins in [
        (0, 1, 1),
        (1, 2, 1),
        (5, 1, 0),
        (7, 2, 0),
        (50, 3, 1),
        (52, 3, 0),
    ]:
        shown.begin(job, "corpus", []) if begins else shown.end(job, finished=True)
        shown.announce_finished_stages()
    assert caplog.messages == ["corpus     00:09  made"]


def test_only_this_jobs_warnings_and_notices_are_shown_and_each_whole(shown, caplog):
    def record(level, text):
        return f"2030-01-02 03:04:05,678 {level} {text}\n"

    (log := Path("job.log")).write_text(record("WARNING", "of an earlier attempt"))
    shown.begin(1, "train", [log])
    with log.open("a") as file:
        file.writelines(map(record, ("INFO", "NOTICE", "WARNING"), ("a", "b", "猫\n  が")))
    shown.end(1, finished=False)
    assert [(each.levelname, each.message) for each in caplog.records] == [
        ("INFO", "b"),
        ("WARNING", "猫\n  が"),
    ]


def test_a_pipe_gets_progress_at_growing_intervals(shown, clock, caplog):
    shown.expect(["train"])
    shown.begin(1, "train", [])
    for clock.now in range(0, 600, 5):
        shown._show(shown._jobs[1])
    assert [line.split()[1] for line in caplog.messages] == ["00:30", "01:30", "03:30", "07:30"]
