"""The clients and job scripts, against the stand-in and the manuals' examples."""

import time
from dataclasses import replace
from pathlib import Path

import pytest

from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.machine import GIB, load_machine
from fugaku_llm.cluster.script import check_site
from fugaku_llm.cluster.single_job import run_job
from fugaku_llm.cluster.task import Task
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from fugaku_llm.schedulers.base import NoAnswer
from fugaku_llm.schedulers.pjm import read_statuses
from fugaku_llm.train.save_timer import deadline_of
from tests.cluster.site import wait_for

FUGAKU = load_machine(SiteSettings())
HEADER = "JOB_ID     JOB_NAME   ST  EC  PC  SN REASON\n"


@pytest.mark.parametrize("header", ["", HEADER])
@pytest.mark.parametrize(
    ("row", "kind", "words"),
    [
        ("EXT 0 0 0 -", "success", "finished"),
        ("EXT 3 0 0 -", "failure", "exit status 3"),
        ("EXT 0 0 9 -", "failure", "signal 9"),
        ("EXT 0 11 24 ELAPSE LIMIT EXC", "time", "time limit"),
        ("CCL - 11 - ELAPSE LIMIT EXC", "time", "time limit"),
        ("EXT 0 12 0 -", "memory", "out of memory"),
        ("EXT 0 23 0 -", "memory", "out of memory"),
        ("EXT 0 20 0 -", "fault", "node fault"),
        ("EXT 0 999 0 -", "fault", "PC 999"),
        ("CCL - 1 - ANOTHER JOB STAR", "fault", "pre-empted"),
        ("CCL - - - -", "cancelled", "cancelled"),
        ("RJT - - - GATE CHECK", "refused", "GATE CHECK"),
        ("ERR - - - -", "fault", "ERR"),
    ],
)
def test_only_ext_with_clean_codes_is_success(header, row, kind, words):
    (status,) = read_statuses(f"{header}238 pre-0 {row}\n")
    assert status.id == "238" and status.ending.kind == kind and words in status.ending.reason


@pytest.mark.parametrize("row", ["EXT - - - -", "EXT 0 0", "XYZ 0 0 0 -", ""])
def test_an_unclear_line_is_no_answer(row):
    with pytest.raises(NoAnswer):
        read_statuses(f"238 pre-0 {row}")


def finish(dispatcher, *tasks):
    outcomes = []
    dispatcher.add(tasks)
    wait_for(lambda: outcomes.extend(dispatcher.step()) or len(outcomes) == len(tasks), 120)
    return {outcome.task.key: outcome.problem for outcome in outcomes}


def plain_site(pjm, **changes):
    return SiteSettings(**pjm.settings | {"environment": None, "python": "/bin/sh"} | changes)


@pytest.mark.parametrize(
    ("site", "job", "message"),
    [
        ({"group": "fugaku"}, {}, "PJM 0071"),
        ({}, {"queue": "nowhere"}, "rscgrp=nowhere does not exist"),
        ({}, {"hours": 0.01}, "elapse=36 is less than the lower limit"),
    ],
)
def test_a_refusal_reaches_the_user_at_once(pjm, workdir, site, job, message):
    task = Task("a", "rule", "true", allocate(FUGAKU, **job))
    assert message in finish(Dispatcher(FUGAKU, plain_site(pjm, **site)), task)["a"]
    assert len(pjm.calls("pjsub")) == 1


def test_a_folder_outside_the_data_area_is_refused(pjm, workdir):
    pjm.configure(data_area="/vol0004")
    task = Task("a", "rule", "true", allocate(FUGAKU))
    assert "not a data area" in finish(Dispatcher(FUGAKU, plain_site(pjm)), task)["a"]


def test_packs_wait_for_a_full_queue_and_survive_a_lost_answer(pjm, workdir):
    pjm.configure(most_jobs=1)
    (pjm.state / "mute").touch()
    shared = Task("", "rule", "", allocate(FUGAKU), per_job=2)
    commands = {"a": "echo a >> ran", "b": "echo why; false; true", "c": "echo c >> ran"}
    tasks = [replace(shared, key=key, command=command) for key, command in commands.items()]
    large = Task("d", "big", "echo d >> ran", allocate(FUGAKU, memory_bytes=60 * GIB))
    problems = finish(Dispatcher(FUGAKU, plain_site(pjm)), *tasks, large)
    assert Path(problems.pop("b").split()[-1]).read_text() == "why\n"
    assert problems == dict.fromkeys("acd")
    assert sorted(Path("ran").read_text().split()) == ["a", "c", "d"]
    assert sorted(job["rscg"] for job in pjm.jobs()) == ["mem1", "small", "small"]


def test_a_job_runs_in_the_staged_environment_and_knows_its_deadline(pjm, workdir, monkeypatch):
    monkeypatch.setenv("LOGIN_ONLY", "1")
    code = "import os, sys; print(sys.prefix, 'LOGIN_ONLY' in os.environ, *sys.argv[1:], sep='|')"
    code += "; print(os.environ['FUGAKU_LLM_JOB_END'])"
    word, site, started = 'it\'s "$HOME" `id`', SiteSettings(**pjm.settings), int(time.time())
    run_job(FUGAKU, site, name="probe", arguments=["-c", code, word], hours=1)
    line, end = Path(pjm.jobs()[0]["-o"]).read_text().splitlines()
    assert line.endswith(f".local/environment|False|{word}")
    monkeypatch.setenv("FUGAKU_LLM_JOB_END", end)
    assert started <= deadline_of(None) - 3600 <= time.time()


def test_missing_site_settings_are_named_together():
    with pytest.raises(
        UserError, match=r"(?s)site\.group.*site\.volumes.*site\.python: there is no"
    ):
        check_site(FUGAKU, SiteSettings(python="/absent/python"))
