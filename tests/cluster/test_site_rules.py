"""Fugaku's rules: that the stand-in enforces them, and that our jobs keep to them."""

import sys
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.machine import load_machine
from fugaku_llm.cluster.task import Task
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.schedulers.base import Full, NoAnswer, Refused
from fugaku_llm.schedulers.pjm import Pjm
from tests.cluster.site import wait_for
from tests.cluster.test_pjm import FUGAKU, finish, plain_site

pytestmark = pytest.mark.usefixtures("workdir")


def problem_of(pjm, command, **site):
    site = plain_site(pjm, **site)
    machine = load_machine(site)
    return finish(Dispatcher(machine, site), Task("a", "rule", command, allocate(machine)))["a"]


def test_each_of_pjsubs_codes_gets_its_own_response(pjm):
    kinds = {Full: (59, 68, 72), NoAnswer: (90, 91), Refused: (73, 74, 76, 77, 79, 89, 93)}
    for kind, codes in kinds.items():
        for code in codes:
            (pjm.state / "errors").write_text(str(code))
            with pytest.raises(kind, match=f"PJM 00{code} pjsub"):
                Pjm().submit(Path("job.sh"))


def test_a_closed_queue_and_an_outage_are_waited_out(pjm):
    (pjm.state / "errors").write_text("59 68 90")
    assert problem_of(pjm, "true", missing_minutes=0.005) is None
    assert len(pjm.calls("pjsub")) == 4 and len(pjm.jobs()) == 1


def test_the_sites_own_refusal_is_final_and_in_its_words(pjm):
    (pjm.state / "errors").write_text("79 79")
    assert "violates this site's own check" in problem_of(pjm, "true")
    assert len(pjm.calls("pjsub")) == 1


def test_a_job_in_its_prologue_is_cancelled_once_it_can_be(pjm, caplog):
    (prologue := pjm.state / "prologue").touch()
    dispatcher = Dispatcher(FUGAKU, plain_site(pjm))
    dispatcher.add([Task("a", "rule", "sleep 600", allocate(FUGAKU))])
    wait_for(lambda: dispatcher.step() or [job for job in pjm.jobs() if job["st"] == "RNP"])
    threading.Timer(1, prologue.unlink).start()
    dispatcher.cancel()
    assert "not cancelled yet" in caplog.text
    wait_for(lambda: pjm.jobs()[0]["st"] == "CCL", 30)


def test_the_trial_group_submits_from_the_home_folder_to_a_spot_queue(pjm, workdir):
    pjm.configure(data_area="/vol0004", home=str(workdir))
    (workdir / "project").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(workdir / "project")
        assert problem_of(pjm, "true", group="trial", volumes=[]) is None
        assert pjm.jobs()[0]["rscg"] == "spot-small"
        assert "not a data area" in problem_of(pjm, "true")
        assert problem_of(pjm, "true", pjsub_options=["--no-check-directory"]) is None


def test_a_jobs_temporary_files_stay_out_of_the_home_folder(pjm):
    assert problem_of(pjm, 'rm "$(mktemp)"') is None
    assert "WROTE IN THE" in problem_of(pjm, 'rm "$(TMPDIR=$HOME mktemp)"')


@pytest.mark.parametrize(
    ("limit", "command", "words"),
    [
        ({"memory_bytes": 1000}, "sleep 5", "out of memory"),
        ({"quota_bytes": 10}, "mkdir store; seq 99 > store/file", "QUOTA"),
    ],
)
def test_the_stand_in_enforces_a_limit(pjm, limit, command, words):
    pjm.configure(**limit, seconds_between_looks=0.1)
    assert words in problem_of(pjm, command)


def test_48_tasks_with_large_files_stay_within_a_nodes_open_files(pjm):
    pjm.configure(stripe_bytes=1, seconds_between_looks=0.1)
    hold = "seq 99 | tee {0}.in > {0}.out; exec 8< {0}.in 9>> {0}.out; sleep 1"
    task = Task("", "rule", "", allocate(FUGAKU), per_job=48)
    tasks = [replace(task, key=str(n), command=hold.format(n)) for n in range(48)]
    assert not any(finish(Dispatcher(FUGAKU, plain_site(pjm)), *tasks).values())
    unstated = FUGAKU.model_copy(
        update={"rules": FUGAKU.rules.model_copy(update={"stripes": None})}
    )
    assert "TOO MANY OPEN" in finish(Dispatcher(unstated, plain_site(pjm)), *tasks)["0"]


def test_idle_cores_stay_awake(pjm):
    problem_of(pjm, "true")
    assert pjm.jobs()[0]["-L"]["retention_state"] == "0"


@pytest.mark.parametrize(
    ("site", "expected"),
    [
        ({"setup": ["export A=compute"]}, ""),
        ({"setup": ["export A=compute"], "prepost_setup": ["export A=own"]}, "own"),
    ],
)
def test_a_prepost_job_gets_its_own_setup_or_a_warning(pjm, site, expected, caplog):
    task = Task("a", "rule", 'printf "${A:-}" > found', allocate(FUGAKU, memory_bytes=1 << 36))
    assert finish(Dispatcher(FUGAKU, plain_site(pjm, **site)), task) == {"a": None}
    assert Path("found").read_text() == expected
    assert ("site.prepost_setup" in caplog.text) == (not expected)


def test_a_lock_holds_across_jobs_and_lapses_with_its_holder(pjm):
    """Each job believes that it has its own host, where there is no pjstat."""
    Path("take.py").write_text("""if True:
        import os, pathlib, socket, time
        from fugaku_llm.store.locks import FileLock
        socket.gethostname = lambda: os.environ["PJM_JOBID"]
        FileLock(pathlib.Path("lock")).acquire(wait=True)
        os.mkdir("inside")
        time.sleep(1)
        os.rmdir("inside")
        os._exit(0)
    """)
    tasks = [Task(key, "rule", f"{sys.executable} take.py", allocate(FUGAKU)) for key in "ab"]
    assert finish(Dispatcher(FUGAKU, plain_site(pjm)), *tasks) == {"a": None, "b": None}


def test_a_projects_older_copy_of_the_table_gains_the_rules():
    text = (Path(__file__).parents[2] / "profiles/fugaku/machine.yaml").read_text()
    (older := Path("profiles/fugaku/machine.yaml")).parent.mkdir(parents=True)
    older.write_text(text.partition("\nrules:")[0].replace(" retention_state: 0,", ""))
    assert load_machine(SiteSettings()).model_dump() == FUGAKU.model_dump()
