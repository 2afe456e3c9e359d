"""A driver in the background, with the default workflow's rules and a very small model."""

import subprocess
import sys

import pytest

from fugaku_llm.bundle import SNAKEFILE
from tests.cluster.site import wait_for
from tests.workflow.project import Project

TRAIN = {"steps": 200, "eval_every": 100}


@pytest.fixture(scope="session")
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
