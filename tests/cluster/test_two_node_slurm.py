"""On a real Slurm of two nodes, whose names lead to the loopback address and who have no flock."""

import json
import subprocess
import sys

import pytest

from tests.cluster.driving import (
    TRAIN,
    ask_training_to_stop,
    newest_checkpoint,
    said,
    start_driver,
    while_driving,
)
from tests.workflow.project import Project

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("slurm")]

OPTIONS = ["--slurm-status-command=squeue", "--slurm-init-seconds-before-status-checks=2"]
# A rank to a node.
SITE = {"cores": 1, "memory_gib": 8, "poll_seconds": 1}


def training_jobs():
    listed = subprocess.check_output(["scontrol", "-o", "show", "jobs"], text=True).splitlines()
    return [job for job in listed if "rule_pretrain" in job]


def test_through_a_dead_node_a_dead_driver_and_a_time_limit(local_losses, slurm, tmp_path):
    project = Project.create(tmp_path / "my run")
    setup = ['echo "${SLURM_JOB_ID}" >> set-up']
    settings = {"train": TRAIN, "site": SITE | {"setup": setup}}
    project.configure(**settings)
    driver = start_driver(project, "slurm", *OPTIONS)

    def after_a_new_checkpoint():
        before = newest_checkpoint(project)
        while_driving(project, driver, lambda: newest_checkpoint(project) > before)

    try:
        while_driving(project, driver, lambda: "SLURM run ID" in said(project))
        (project.folder / "my.yaml").write_text("not: [a config")
        after_a_new_checkpoint()
        # Rank 0's, with the job's script and the claims on the run.
        subprocess.run(["kill-node", "node1"], check=True)
        after_a_new_checkpoint()
        ask_training_to_stop(project)
        driver.kill()
        driver.wait()
        project.configure(**settings)
        driver = start_driver(project, "slurm", *OPTIONS)
        while_driving(project, driver, lambda: "Waiting for an earlier driver" in said(project))
        (training,) = training_jobs()
        assert driver.wait() == 0, said(project)
    finally:
        driver.kill()

    assert project.losses() == local_losses
    assert (project.results / "report.html").exists()
    assert said(project).count("has been submitted") == len(
        set((project.folder / "set-up").read_text().split())
    )
    assert " NumNodes=2 " in training and len(training_jobs()) <= 1
    log = (project.results / "train/train.log").read_text()
    assert log.count("Resuming from step") == 2
    assert log.count("over Gloo") == log.count("ranks met at 198.18.") == 3


def test_a_wrong_partition_gets_sbatchs_own_words(slurm, tmp_path):
    project = Project.create(tmp_path)
    project.configure(site=SITE | {"queue": "nowhere"})
    assert "Invalid partition name specified" in project.cli("doctor", "my.yaml", status=1)
    project.snakemake("shards")
    assert start_driver(project, "slurm", *OPTIONS).wait() == 1
    assert said(project).count("Invalid partition name specified") == 1, said(project)


def test_a_sweep_has_a_job_for_each_run(slurm, tmp_path):
    project = Project.create(tmp_path)
    keys = {"recipe": "modern", "site": {"poll_seconds": 1}, "parallel": {"data": 1}}
    sweep = {"train": [{"steps": 5}, {"steps": 10}, {"steps": 4, "lr": 1e30}]}
    project.configure(**keys, train={"max_skipped_steps": 1}, sweep=sweep)
    assert start_driver(project, "slurm", "train", *OPTIONS).wait() == 0, said(project)
    assert len(training_jobs()) == 3
    short, long, wild = (tmp_path / f"results/small_train-{n}/train" for n in (1, 2, 3))
    assert (short / "manifest.json").exists() and (wild / "diverged.json").exists()
    assert "Resuming from step 3" in (long / "train.log").read_text()


def test_the_smoke_job_spans_both_nodes(slurm, tmp_path):
    project = Project.create(tmp_path)
    project.configure(site=SITE)
    assert "ranks met at 198.18." in project.cli("doctor", "my.yaml", "--smoke")
    text = (tmp_path / "results/smoke.json").read_text()
    assert "198.18." not in text and json.loads(text)["nodes"] == 2


@pytest.mark.parametrize(
    ("interface", "words"),
    [("lo", "offers only the loopback"), ("ib0", "no network interface ib0")],
)
def test_an_interface_that_cannot_work_is_named(slurm, tmp_path, interface, words):
    project = Project.create(tmp_path)
    project.configure(parallel={"launcher": "srun -N2 -n{ranks} --mem=2000"})
    code = (
        "from fugaku_llm.config.load import load_settings as load; from pathlib import Path\n"
        "from fugaku_llm.train.launch.supervisor import launch; s = load([Path('my.yaml')])\n"
        f"launch(repr, s.train, s.parallel, interface={interface!r})"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert words in done.stderr and "site.interface" in done.stderr, done.stderr
