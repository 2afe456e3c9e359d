"""What Slurm is asked for, and what is made of its answers, with scripts for its commands."""

import asyncio
import logging
import os
import re

import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.snakemake.internals import _beside
from fugaku_llm.dag.snakemake.slurm import spare_failed_jobs_nodes
from fugaku_llm.planner.estimate import choose_machine, why_that_machine
from tests.cluster.driving import said, start_driver
from tests.cluster.test_profiles import placement
from tests.workflow.project import Project

plugin = pytest.importorskip("snakemake_executor_plugin_slurm")


@pytest.fixture
def commands(workdir, monkeypatch):
    def write(**scripts):
        for name, text in scripts.items():
            (workdir / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
            (workdir / "bin" / name).chmod(0o755)

    (workdir / "bin").mkdir()
    monkeypatch.setenv("PATH", str(workdir / "bin"), prepend=os.pathsep)
    write(sinfo="exit 1")
    return write


@pytest.mark.parametrize(
    ("site", "train", "expected"),
    [
        ({"cores": 8}, {"threads": 2}, {"nodes": 2, "tasks_per_node": 4}),
        ({"cores": 8}, {"threads": 8}, {"nodes": 8, "tasks": 8}),
        ({"queue": "other"}, {"threads": 8}, {"nodes": 1, "tasks_per_node": 8}),
        ({}, {"threads": 2}, {"nodes": 4, "tasks_per_node": 2}),
        (
            {"cores": 8, "gpus": 2},
            {"device": "cuda"},
            {"nodes": 4, "tasks_per_node": 2, "gres": "gpu:2"},
        ),
    ],
)
def test_training_asks_for_the_planned_nodes(commands, site, train, expected):
    commands(sinfo="echo 'all*|4|9000'; echo 'other|64|9000'")
    placed = placement(profile="slurm", site=site, train=train, parallel={"data": 8})
    resources = placed.resources("pretrain", 1, str)[0]
    geometry = resources.keys() & {"nodes", "tasks", "tasks_per_node", "gres"}
    assert {key: resources[key] for key in geometry} == expected


def test_a_users_node_count_keeps_all_the_tasks():
    ours = {"mpi": "srun", "nodes": 2, "tasks_per_node": 2}
    assert _beside({"nodes"}, dict(ours)) == {"mpi": "srun", "tasks": 4}
    assert _beside({"constraint"}, dict(ours)) == ours


def test_every_queued_rule_is_set_up(commands):
    placed = placement(profile="slurm", site={"setup": ["module load x"]})
    for rule, place in placed.places.items():
        assert ("module load x\n" in placed.prelude(rule)) == (place.place != "login")


@pytest.mark.parametrize(
    ("squeue", "state"),
    [
        ("echo PENDING", "PENDING"),
        ("echo NODE_FAIL", "FAILED"),
        ("echo 'Invalid job id specified' >&2; exit 1", "FAILED"),
        ("exit 1", "PENDING"),
    ],
)
def test_the_plugin_never_hears_of_a_failed_node(commands, monkeypatch, squeue, state):
    commands(sacct="echo '7|NODE_FAIL'; echo '8|RUNNING'", squeue=squeue)
    monkeypatch.setattr(plugin, "query_job_status", plugin.query_job_status)
    spare_failed_jobs_nodes()
    states, _ = asyncio.run(plugin.query_job_status("sacct", logging.getLogger()))
    assert states == {"7": state, "8": "RUNNING"}
    assert "query_job_status" in plugin.Executor.check_active_jobs.__code__.co_names


def test_the_scheduler_on_the_path_tells_the_machine(commands, workdir, monkeypatch):
    monkeypatch.setenv("PATH", str(workdir / "bin"))
    settings = load_settings(overrides={"site": {"group": "a", "queue": "compute", "hours": 12}})
    for command, scheduler in (("sbatch", "slurm"), ("pjsub", "pjm")):
        commands(**{command: "true"})
        assert choose_machine(settings, None).scheduler == scheduler
        assert why_that_machine(settings, None) == f"{command} is on the PATH"


@pytest.mark.full
def test_a_dry_run_shows_what_sbatch_gets_and_a_refusal_is_shown(commands, workdir):
    refusing = 'echo "$@" >> calls; cat > /dev/null; echo "sbatch: error: no room" >&2; exit 1'
    commands(sbatch=refusing, squeue="true", sacct="true", sacctmgr="true", scontrol="true")
    project = Project.create(workdir)
    project.configure(site={"cores": 2, "queue": "long"}, train={"threads": 2})
    project.snakemake("shards")
    shown = project.snakemake("-n", "--workflow-profile", "slurm")
    request, launcher = re.search(r"1 × pretrain <==\nsbatch (.*)\n(.*)", shown).groups()
    assert "--nodes=2" in request and "srun --ntasks=2" in launcher
    assert not (workdir / "calls").exists()
    assert start_driver(project, "slurm", "train").wait() == 1
    assert "sbatch: error: no room" in said(project)
    received = " ".join((workdir / "calls").read_text().replace(" --requeue", "").split())
    assert request in received
