"""What `snakemake -n` and the commands say before any work is done."""

import subprocess
import sys

import pytest

from fugaku_llm.cli import main
from tests.workflow.project import Project, jobs_in


@pytest.fixture
def project(tmp_path):
    return Project.create(tmp_path)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"train": {"stesp": 1}}, ": train.stesp: unknown key. Did you mean 'steps'?"),
        ({"sources": [{"name": "a", "path": "texts/absent.txt"}]}, "texts/absent.txt"),
        ({"model": {"heads": 5}}, "5 heads do not divide model.hidden"),
        ({"parallel": {"shape": "3x3"}}, "3x3"),
        ({"parallel": {"launcher": "mpiexce"}}, "parallel.launcher: expected local"),
    ],
)
def test_a_mistake_stops_the_dry_run_with_one_message(project, changes, message):
    project.configure(**changes)
    output = project.snakemake("-n", status=1)
    assert output.count(message) == 1 and len(output.strip().splitlines()) <= 2, output


def test_each_target_needs_only_its_own_rules(project):
    rules = jobs_in(project.snakemake("train", "-n"))
    assert {"clean_part", "shard_part", "pretrain"} <= set(rules) and "export_model" not in rules


def test_a_new_project_runs_with_bare_snakemake(tmp_path):
    Project(tmp_path).cli("init", "new")
    project = Project(tmp_path / "new")
    config = project.folder / "config/config.yaml"
    assert {"download", "pretrain", "all"} <= set(jobs_in(project.python("snakemake", "-n")))
    (project.folder / "mine.yaml").write_text("train: {tokens: 1e6}")
    project.python("snakemake", "-n", "--configfile", "mine.yaml", "--config", "name=other")
    config.write_text(config.read_text().replace("steps: 300", "steps: many"))
    for output in (project.python("snakemake", "-n", status=1), project.cli("run", status=1)):
        assert "config/config.yaml, line" in output and "train.steps" in output
    assert "nothing was written" in project.cli("init", status=1)
    assert "steps: many" in config.read_text()


def test_run_takes_a_config_as_windows_saves_it(project):
    text = (project.folder / "my.yaml").read_text(encoding="utf-8")
    (project.folder / "wide.yaml").write_text(text, encoding="utf-16", newline="\r\n")
    assert jobs_in(project.cli("run", "corpus", "wide.yaml", "-n"))["clean_part"] == 2


def test_planning_imports_nothing_slow():
    ours = "fugaku_llm.dag.snakemake.hosting, fugaku_llm.cli.status"
    code = f"import sys, {ours}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "snakemake" in modules
    assert not {"torch", "deepspeed", "transformers", "datasets", "pandas"} & set(modules)


def test_run_merges_all_its_configs(project):
    (project.folder / "bad.yaml").write_text("train: {steps: many}")
    for words in (["my.yaml", "bad.yaml"], ["--configfile", "my.yaml", "bad.yaml"]):
        assert "bad.yaml, line 1" in project.cli("run", *words, "-n", status=1)


def test_run_names_the_missing_slurm_extra(workdir, monkeypatch):
    monkeypatch.setattr("fugaku_llm.errors.find_spec", lambda name: None)
    with pytest.raises(SystemExit, match=r"\[slurm\]"):
        main(["run", "--workflow-profile", "slurm"])
