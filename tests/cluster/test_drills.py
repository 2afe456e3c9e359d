"""The default workflow's rules, with a very small model and corpus, through whole clusters."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from fugaku_llm.bundle import SNAKEFILE
from fugaku_llm.cluster.dispatcher import run_once
from fugaku_llm.cluster.machine import load_machine
from fugaku_llm.config.site import SiteSettings
from fugaku_llm.errors import UserError
from tests.cluster.site import wait_for
from tests.workflow.project import Project

pytestmark = pytest.mark.full

TRAIN = {"steps": 200, "eval_every": 100}


@pytest.fixture(scope="module")
def local_losses(tmp_path_factory):
    project = Project.create(tmp_path_factory.mktemp("local"))
    project.configure(train=TRAIN)
    project.snakemake("train")
    assert len(project.losses()) == TRAIN["steps"]
    return project.losses()


def start_driver(project, profile, *options):
    words = ["-s", SNAKEFILE, "--workflow-profile", profile, *options, "--configfile", "my.yaml"]
    with (project.folder / "driver.log").open("a") as log:
        command = [sys.executable, "-m", "snakemake", *words]
        return subprocess.Popen(command, cwd=project.folder, stdout=log, stderr=log)


def said(project):
    return (project.folder / "driver.log").read_text()


def while_driving(project, driver, condition):
    def met():
        assert driver.poll() is None, said(project)
        return condition()

    return wait_for(met)


def newest_checkpoint(project):
    return max((path.name for path in project.results.glob("train/checkpoints/step-*")), default="")


def ask_training_to_stop(project):
    """As its own clock does ahead of a time limit."""
    for launch in project.folder.glob("store/launches/*"):
        (launch / "stop").touch()


def test_fugaku_through_time_limits_a_node_fault_and_a_restart(pjm, tmp_path, local_losses):
    project = Project.create(tmp_path / 'it\'s $my "run"')
    # With so little memory on a compute node, two rules go to the pre/post nodes.
    project.configure(train=TRAIN, site=pjm.settings | {"memory_gib": 1.5})
    driver = start_driver(project, "fugaku")

    def training(launch):
        jobs = while_driving(
            project, driver, lambda: [j for j in pjm.jobs("pre") if is_training(j)][launch:]
        )
        return jobs[0]

    def is_training(job):
        return "pretrain.py" in (pjm.state / f"{job['jid']}.sh").read_text()

    try:
        for launch, event in enumerate(("limit", "fault", "limit", "stop")):
            job, before = training(launch), newest_checkpoint(project)
            while_driving(
                project, driver, lambda before=before: newest_checkpoint(project) > before
            )
            ask_training_to_stop(project) if event == "stop" else pjm.send(job, event)
        last = training(4)
        driver.kill()
        driver.wait()
        (pjm.state / "outage").touch()
        driver = start_driver(project, "fugaku")
        while_driving(project, driver, lambda: "gives no answer" in said(project))
        (pjm.state / "outage").unlink()
        assert driver.wait() == 0, said(project)
    finally:
        driver.kill()

    assert project.losses() == local_losses
    assert (project.results / "report.html").exists()
    launches = list(filter(is_training, pjm.jobs()))
    assert [(job["pc"], job["ec"]) for job in launches] == [
        (11, 0),
        (20, 0),
        (11, 0),
        (0, 75),
        (0, 0),
    ]
    assert launches[-1]["jid"] == last["jid"]
    assert [job["jnam"][:3] for job in pjm.jobs() if job["kind"] == "slurm"] == ["hol", "wri"]
    assert len(pjm.jobs("cle")) == 1, "both parts share a node"
    ranks = [call for call in pjm.calls("mpiexec") if "fugaku_llm.train.launch.rank" in call]
    assert len(ranks) == 5
    assert all("numactl" in call and ".local/environment/bin/python" in call[-4] for call in ranks)
    assert not list(project.folder.glob(".snakemake/pjm/ledger/*"))


@pytest.fixture
def slurm(monkeypatch):
    pytest.importorskip("snakemake_executor_plugin_slurm")
    if not shutil.which("slurmctld", path=os.environ["PATH"] + ":/usr/sbin"):
        pytest.skip("needs slurmctld (Debian: slurm-wlm)")
    command = [Path(__file__).with_name("one-node-slurm.sh"), "sh", "-c", 'echo "$PATH"; cat']
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        path = run.stdout.readline().strip()
        assert path, "Slurm did not start"
        monkeypatch.setenv("PATH", path)
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        yield


def test_slurm_through_a_requeue_a_restart_and_an_edited_config(slurm, tmp_path, local_losses):
    project = Project.create(tmp_path / "my run")
    settings = {"train": TRAIN, "site": {"cores": 8, "poll_seconds": 1}}
    project.configure(**settings)
    options = ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=3"]
    driver = start_driver(project, "slurm", *options)

    def jobs():
        listed = subprocess.check_output(["scontrol", "-o", "show", "jobs"], text=True).splitlines()
        return [job for job in listed if "rule_pretrain" in job]

    try:
        while_driving(project, driver, lambda: "SLURM run ID" in said(project))
        (project.folder / "my.yaml").write_text("not: [a config")
        while_driving(project, driver, lambda: newest_checkpoint(project))
        ask_training_to_stop(project)
        driver.kill()
        driver.wait()
        project.configure(**settings)
        driver = start_driver(project, "slurm", *options)
        while_driving(project, driver, lambda: "Waiting for an earlier driver" in said(project))
        assert driver.wait() == 0, said(project)
    finally:
        driver.kill()

    assert project.losses() == local_losses
    assert (project.results / "report.html").exists()
    (training,) = jobs()
    assert " Restarts=1 " in training and " NumTasks=2 " in training


def test_slurm_runs_a_sweep_with_a_job_for_each_run(slurm, tmp_path):
    project = Project.create(tmp_path)
    keys = {"recipe": "modern", "site": {"cores": 8, "poll_seconds": 1}, "parallel": {"data": 1}}
    sweep = {"train": [{"steps": 5}, {"steps": 10}, {"steps": 4, "lr": 1e30}]}
    project.configure(**keys, train={"max_skipped_steps": 1}, sweep=sweep)
    options = ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=3"]
    assert start_driver(project, "slurm", "train", *options).wait() == 0, said(project)
    listed = subprocess.check_output(["scontrol", "-o", "show", "jobs"], text=True)
    assert sum("rule_pretrain" in job for job in listed.splitlines()) == 3
    short, long, wild = (tmp_path / f"results/small_train-{n}/train" for n in (1, 2, 3))
    assert (short / "manifest.json").exists() and (wild / "diverged.json").exists()
    assert "Resuming from step 3" in (long / "train.log").read_text()


def test_a_slurm_job_knows_its_deadline_and_our_client_its_ending(slurm, workdir):
    code = "import time, fugaku_llm.train.save_timer as t; print(t.deadline_of(None) - time.time())"
    site = SiteSettings(poll_seconds=0.5)
    machine = load_machine(site, "slurm")
    assert 3000 < float(run_once(machine, site, name="a", arguments=["-c", code], hours=1)) <= 3600
    with pytest.raises(UserError, match=r"(?s)failed\. Its log is .*ZeroDivisionError"):
        run_once(machine, site, name="b", arguments=["-c", "1 / 0"], hours=1)
