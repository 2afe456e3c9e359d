"""Sweeps through the real Snakemake."""

import json
import os
import signal
from types import SimpleNamespace

import pandas as pd
import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.graph import Graph
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.plan import Plan
from fugaku_llm.processes import DRIVER_VARIABLE
from tests.cluster.site import pjm, wait_for  # noqa: F401
from tests.report.browser import open_page
from tests.workflow.project import Project, jobs_in

SMALL = {"recipe": "modern", "parallel": {"data": 1}, "evaluate": {"prompts": []}}


def table_of(project):
    return pd.read_csv(project.results / "sweep.csv")


def assert_reads_well(project, *words):
    with open_page(project.results / "report.html") as (page, requests, messages):
        page.set_viewport_size({"width": 375, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        assert all(word in page.inner_text("body") for word in words)
        assert len(requests) == 1 and not messages


def test_a_run_that_diverges_is_marked_and_stops_no_other(tmp_path):
    project = Project.create(tmp_path)
    train = {"steps": 10, "max_skipped_steps": 2}
    project.configure(**SMALL, train=train, sweep={"train.lr": [1e30, "5e-3"]})
    output = project.snakemake()
    assert project.last_jobs()["prepare_tokenizer"] == 1 and "small_lr-1e30 diverged" in output
    table, own = (
        table_of(project),
        pd.read_csv(tmp_path / "results/small_lr-0.005/evaluation/scores.csv"),
    )
    assert list(table) == ["run", "train.lr", *own]
    assert table.metric[table["train.lr"] == 1e30].tolist() == ["diverged"]
    assert table[table["train.lr"] == 0.005][list(own)].reset_index(drop=True).equals(own)
    assert jobs_in(project.snakemake("-n")) == {"all": 1}
    assert_reads_well(project, "diverged", "also in training")


def test_data_stages_and_layouts_are_planned_as_one_workflow(tmp_path):
    project = Project.create(tmp_path)
    sweep = {
        "stages": [["normalize"], ["normalize", "pii"]],
        "train": [{"seed": 1}, {"seed": 2, "threads": 2}],
    }
    project.configure(**SMALL, sweep=sweep)
    output = project.snakemake("-n", "--workflow-profile", "fugaku")
    jobs = jobs_in(output)
    assert (jobs["hold_out"], jobs["prepare_tokenizer"], jobs["pretrain"]) == (2, 2, 4)


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_each_run_is_placed_as_it_would_be_alone(workdir, monkeypatch, profile):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    sweep = {"train": [{"seed": 1, "threads": 2}, {"seed": 2, "threads": 32}]}
    driver = Driver({"sweep": sweep}, [], main=False, dry_run=True, profile=profile)
    resources, threads = driver.placement.resources("pretrain", 1, lambda job: job.output)
    for plan in driver.plans:
        path, alone = plan.train.artifact.path, Placement(profile, plan)
        job = SimpleNamespace(folder=path.name, output=f"{path}/.ended")
        found = {key: of(job) for key, of in resources.items() if of(job) is not None}
        assert (found, threads(job)) == alone.resources("pretrain", 1, str)
        prelude = driver.placement.prelude("pretrain").format(wildcards=job)
        assert f"{path.name})\n{alone.prelude('pretrain')};;" in prelude


def test_only_the_driver_has_a_run_wait_for_a_shorter_one(workdir):
    keys = [{"steps": 20}, {"steps": 40}, {"steps": 40, "min_lr": 1e-4}, {"steps": 80, "seed": 2}]
    plans = [Plan.of(load_settings(overrides={"recipe": "modern", "train": k})) for k in keys]
    folders = [plan.train.artifact.path for plan in plans]

    def awaited(main):
        needs = Graph(plans, swept=True, main=main).needs("pretrain")
        inputs = [needs(SimpleNamespace(folder=folder.name)) for folder in folders]
        return [[folders.index(f.parent) for f in files if f.name == ".ended"] for files in inputs]

    assert awaited(True) in ([[], [0], [1], []], [[], [2], [0], []])
    assert not any(awaited(False))


@pytest.mark.full
def test_nine_runs_killed_on_the_way_share_their_tokens_and_stable_steps(tmp_path):
    project = Project.create(tmp_path)
    sweep = {"model.hidden": [8, 16, 32], "train.steps": [10, 20, 40]}
    project.configure(**SMALL, train={"decay_share": 0.2}, sweep=sweep)
    process = project.start_snakemake()
    wait_for(lambda: len(list(tmp_path.glob("store/train-*/manifest.json"))) > 2)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert not {"prepare_tokenizer", "shard_part"} & project.jobs_run().keys()
    assert table_of(project).run.nunique() == 9
    for hidden in sweep["model.hidden"]:
        log = (tmp_path / f"results/small_hidden-{hidden}_steps-40/train/train.log").read_text()
        assert "Resuming from step 16" in log
    assert_reads_well(project, "the error is", "90% interval")
    budget = json.loads(project.cli("plan", "my.yaml", "--budget", "0.01", "--json"))["budget"]
    assert budget["law"] == "fitted"
    project.cli("prune", "--delete")
    assert jobs_in(project.snakemake("-n")) == {"all": 1}


@pytest.mark.full
def test_stages_and_seeds_side_by_side_on_the_pjm_stand_in(pjm, tmp_path):  # noqa: F811
    project = Project.create(tmp_path / "run")
    sweep = {"stages": [["normalize"], ["normalize", "pii"]], "train.seed": [1, 2]}
    project.configure(**SMALL, train={"steps": 6}, site=pjm.settings, sweep=sweep)
    output = project.snakemake("--workflow-profile", "fugaku")
    assert table_of(project).run.nunique() == 4 and "may be luck" in output
    assert_reads_well(project, "2 seeds", "±")
