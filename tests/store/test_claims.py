"""Locks where flock is missing, or says nothing of other jobs."""

import errno
import fcntl
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from fugaku_llm.schedulers import pjm
from fugaku_llm.schedulers.base import NoAnswer
from fugaku_llm.store import claims
from fugaku_llm.store.holder import Holder
from fugaku_llm.store.locks import FileLock, is_held

LOCK = Path("lock")


@pytest.fixture(autouse=True)
def _no_flock(workdir, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(fcntl, "flock", flock)


def test_of_many_who_wait_one_is_inside_at_a_time():
    def enter(_):
        with FileLock(LOCK) as lock:
            lock.acquire(wait=True)
            Path("inside").mkdir()
            time.sleep(0.002)
            Path("inside").rmdir()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enter, range(24)))
    assert os.listdir() == ["lock"]  # noqa: PTH208


def test_sharers_bar_only_a_sole_holder():
    first, second = FileLock(LOCK), FileLock(LOCK)
    assert first.acquire() and is_held(LOCK) and not second.acquire(shared=True)
    assert f"process {os.getpid()}" in second.obstacle
    assert first.acquire(shared=True) and second.acquire(shared=True)
    assert not is_held(LOCK) and is_held(LOCK, even_shared=True) and not FileLock(LOCK).acquire()


def test_a_claim_lapses_with_its_process():
    code = (
        "from pathlib import Path; from fugaku_llm.store import claims; "
        "claims.stake(Path('lock'), shared=False); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as other:
        other.stdout.readline()
        assert not FileLock(LOCK).acquire()
        other.kill()
    assert FileLock(LOCK).acquire()


@pytest.mark.parametrize(
    ("changes", "answer", "alive"),
    [
        ({}, True, True),
        ({}, False, False),
        ({}, None, False),
        ({"job": ""}, False, True),
        ({"job_end": "1"}, True, False),
        ({"ledger_entry": "ledger/there.json"}, None, True),
        ({"ledger_entry": "ledger/gone.json"}, None, False),
    ],
)
def test_on_another_host_it_lapses_with_its_job(changes, answer, alive, monkeypatch):
    def is_running(job_id):
        if answer is None:
            raise NoAnswer
        return answer

    Path("ledger/there.json").mkdir(parents=True)
    LOCK.touch()
    monkeypatch.setattr(pjm, "is_running", is_running)
    other = Holder.this_process()._replace(
        **{"host": "a,b", "scheduler": "pjm", "job": "7"} | changes
    )
    with monkeypatch.context() as patch:
        patch.setattr(Holder, "this_process", lambda: other)
        claim = claims.stake(LOCK, shared=False)
    assert is_held(LOCK) == claim.exists() == alive


@pytest.mark.parametrize(
    ("squeue", "alive"),
    [
        ("echo RUNNING 90", True),
        ("echo RUNNING 200", False),
        ("echo PENDING", False),
        ("exit 1", True),
    ],
)
def test_a_slurm_jobs_claim_lapses_when_it_is_requeued(squeue, alive, workdir, monkeypatch):
    Path("squeue").write_text(f"#!/bin/sh\n{squeue}\n")
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(workdir), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert Holder.this_process()._replace(host="other", since="100").is_alive() == alive
