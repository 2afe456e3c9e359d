"""Every way in which a job can go, with a scripted scheduler and clock."""

from pathlib import Path

import pytest

from fugaku_llm.cluster.allocation import allocate
from fugaku_llm.cluster.dispatcher import Dispatcher
from fugaku_llm.cluster.ledger import JOBS, read_ledger
from fugaku_llm.cluster.machine import load_machine
from fugaku_llm.cluster.task import Task
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from fugaku_llm.schedulers.base import Ending, Full, NoAnswer, Outage, Status

SITE = SiteSettings(group="hp250000")
MACHINE = load_machine(SITE)


class Cluster:
    def __init__(self):
        self.names, self.endings, self.cancelled, self.questions = [], {}, [], 0
        self.hidden = self.down = self.full = self.mute = False
        self.seconds = 0.0
        self.restart()

    def restart(self):
        self.driver = Dispatcher(MACHINE, SITE, {"pjm": self}, lambda: self.seconds, self.sleep)

    def sleep(self, seconds):
        self.seconds += seconds

    def submit(self, script):
        if self.full:
            raise Full("too many")
        self.names.append(script.parent.name)
        if self.mute:
            raise NoAnswer("timed out")
        return str(len(self.names))

    def statuses(self, ids):
        self.questions += 1
        if self.down:
            raise NoAnswer("down")
        return [Status(number, "", self.endings.get(number)) for number in ids if not self.hidden]

    def ids_by_name(self):
        self.statuses([])
        return {name: str(number) for number, name in enumerate(self.names, 1)}

    def cancel(self, ids):
        if self.down:
            raise NoAnswer("down")
        self.cancelled += ids

    def wait(self, minutes=2):
        outcomes = []
        for _ in range(6 * minutes):
            self.seconds += 10
            outcomes += self.driver.step()
        return outcomes

    def end(self, kind):
        self.endings[str(len(self.names))] = Ending(kind, f"ended by {kind}")
        return self.wait()


def task(key="out", **fields):
    return Task(key, "rule", "true", allocate(MACHINE), **fields)


@pytest.fixture
def cluster(workdir):
    return Cluster()


def started(cluster, *tasks):
    cluster.driver.add(tasks or [task()])
    assert cluster.wait() == []


def test_a_hundred_tasks_take_three_nodes_and_one_question_a_minute(cluster):
    for number in range(100):
        cluster.driver.add([task(str(number), per_job=48)])
        cluster.driver.step()
    cluster.wait(10)
    assert len(cluster.names) == 3 and cluster.questions <= 10


@pytest.mark.parametrize("kind", ["failure", "time", "memory", "cancelled", "refused"])
def test_an_ending_that_would_repeat_is_final_and_names_the_log(cluster, kind):
    started(cluster, task(progress=Path("saves")))
    (outcome,) = cluster.end(kind)
    assert f"ended by {kind}" in outcome.problem and outcome.problem.endswith("job.log")
    assert len(cluster.names) == 1 and read_ledger() == []


def test_progress_earns_any_number_of_tries_and_faults_alone_only_three(cluster):
    started(cluster, task(progress=Path("saves")))
    for step, kind in enumerate(["time", "fault", "failure"] * 4):
        assert cluster.end("fault") == cluster.end("fault") == []
        Path(f"saves/step-{step}").mkdir(parents=True)
        assert cluster.end(kind) == []
    Path("saves/.draft").mkdir()
    assert cluster.end("fault") == cluster.end("fault") == cluster.end("fault") == []
    assert "4 in a row without progress" in cluster.end("fault")[0].problem


def test_a_growing_journal_is_progress_and_an_empty_one_is_not(cluster):
    started(cluster, task(progress=Path("journal")))
    Path("journal").write_text("one")
    assert cluster.end("time") == []
    Path("journal").write_text("")
    assert cluster.end("time")[0].problem


def test_a_cancelled_job_stays_cancelled_despite_progress(cluster):
    started(cluster, task(progress=Path("saves")))
    Path("saves/step-1").mkdir(parents=True)
    assert cluster.end("cancelled")[0].problem


@pytest.mark.parametrize(("kind", "fates"), [("failure", {"a": False, "b": True}), ("fault", {})])
def test_a_task_survives_its_neighbours_failure_but_not_its_nodes(cluster, kind, fates):
    started(cluster, task("a", per_job=2), task("b", per_job=2))
    for number in (0, 1):
        (JOBS / cluster.names[0] / f"{number}.status").write_text(f"{number}\n")
    assert {one.task.key: bool(one.problem) for one in cluster.end(kind)} == fates


@pytest.mark.parametrize(("trouble", "minutes"), [("hidden", 14), ("down", 600)])
def test_passing_trouble_fails_nothing(cluster, trouble, minutes):
    started(cluster)
    for _ in range(2):
        setattr(cluster, trouble, True)
        assert cluster.wait(minutes) == []
        setattr(cluster, trouble, False)
        assert cluster.wait() == []
    assert cluster.end("success")[0].problem is None and len(cluster.names) == 1


def test_a_job_that_stays_missing_is_cancelled_before_it_is_sent_again(cluster):
    started(cluster)
    cluster.hidden = True
    assert "none of the scheduler's lists" in cluster.wait(90)[0].problem
    assert cluster.cancelled == ["1", "2", "3", "4"]


@pytest.mark.parametrize("trouble", ["down", "full"])
def test_endless_trouble_stops_the_driver_and_cancels_nothing(cluster, trouble):
    setattr(cluster, trouble, True)
    started(cluster)
    cluster.seconds += 73 * 3600
    with pytest.raises(UserError, match=r"site\.outage_hours"):
        cluster.wait()
    assert cluster.cancelled == [] and len(read_ledger()) == len(cluster.names)


@pytest.mark.parametrize("mute", [False, True])
def test_a_restarted_driver_finds_its_job_even_if_it_never_heard_the_id(cluster, mute):
    cluster.mute = cluster.down = mute
    started(cluster)
    cluster.down = False
    cluster.restart()
    started(cluster)
    assert cluster.end("success")[0].job_id == "1" and len(cluster.names) == 1


@pytest.mark.parametrize(
    ("kind", "output_exists", "jobs"),
    [("success", True, 1), ("success", False, 2), ("failure", True, 2), ("cancelled", False, 2)],
)
def test_a_job_that_ended_between_drivers(cluster, kind, output_exists, jobs):
    started(cluster)
    cluster.endings["1"] = Ending(kind, "")
    cluster.restart()
    cluster.driver.add([task(outputs=(Path("." if output_exists else "absent"),))])
    assert [outcome.problem for outcome in cluster.wait()] == [None] * (jobs == 1)
    assert len(cluster.names) == jobs


def test_a_job_that_is_slow_to_go_after_ctrl_c_is_awaited_and_replaced(cluster):
    started(cluster)
    cluster.driver.cancel()
    cluster.restart()
    started(cluster)
    assert cluster.cancelled == ["1"] and len(cluster.names) == 1
    assert cluster.end("cancelled") == [] and len(cluster.names) == 2


def test_a_living_job_that_the_new_config_does_not_need_is_pointed_out(cluster, caplog):
    started(cluster)
    cluster.restart()
    cluster.driver.review_ledger({"out"})
    assert caplog.messages == []
    cluster.driver.review_ledger({"other"})
    assert "Job 1 (rule)" in caplog.text and cluster.cancelled == []


def test_a_damaged_ledger_is_named(cluster):
    started(cluster)
    (JOBS / "ledger" / f"{cluster.names[0]}.json").write_text("{")
    with pytest.raises(UserError, match=f"job named {cluster.names[0]} cannot be followed"):
        cluster.restart()


def test_fewer_than_a_thousand_tasks_write_at_a_time(cluster):
    started(cluster, *(task(str(number), per_job=48) for number in range(2157)))
    assert sum(len(entry.keys) for entry in read_ledger()) == 960
    assert len(cluster.end("success")) == 48 and len(cluster.names) == 21


def test_a_job_that_cannot_be_cancelled_is_named(cluster, caplog):
    started(cluster)
    cluster.down = True
    cluster.driver.cancel()
    assert "Cancel it yourself: pjdel 1" in caplog.text


def test_a_job_whose_id_was_never_heard_is_cancelled_too(cluster):
    cluster.mute = cluster.down = True
    started(cluster)
    cluster.down = False
    cluster.driver.cancel()
    assert cluster.cancelled == ["1"]


def test_an_outage_of_pjsub_alone_is_waited_out_and_then_named(cluster):
    def submit(script):
        raise Outage("PJM 0091")

    cluster.submit = submit
    started(cluster)
    assert cluster.wait(300) == []
    cluster.seconds += 73 * 3600
    with pytest.raises(UserError, match=r"site\.outage_hours.*PJM 0091"):
        cluster.wait(40)
