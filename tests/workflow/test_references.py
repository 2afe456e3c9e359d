"""Benchmarks beside, or in place of, a model of the run's own."""

import json

import pandas as pd
import pytest

from fugaku_llm.config.load import load_settings
from fugaku_llm.corpus.clean_text import read_texts
from fugaku_llm.corpus.jobs import JobGraph
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.corpus.stages.task_data import EXAMPLES
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.plan import Plan
from fugaku_llm.store import write_json
from tests.corpus.harness import english, source
from tests.evaluate.jobs import save_lines, save_model
from tests.shards.tiny import WORDS
from tests.workflow.project import Project

pytest.importorskip("lm_eval")


@pytest.fixture
def evaluate(workdir):
    rows = [{"good_sentence": "猫が歩く", "bad_sentence": word * 3} for word in WORDS["ja"]]
    tasks = [{"name": "jblimp", "path": save_lines("pairs.jsonl", rows)}]
    return {"tasks": tasks, "references": [str(save_model("other"))]}


def test_references_are_scored_alone(workdir, evaluate):
    (workdir / "my.yaml").write_text(
        json.dumps({"name": "small", "sources": [], "evaluate": evaluate})
    )
    project = Project(workdir)
    output = project.snakemake()
    fetching = {"fetch_tasks", "fetch_reference"}
    assert project.last_jobs().keys() - fetching == {
        "run_benchmarks",
        "gather_scores",
        "write_report",
        "all",
    }
    scores = pd.read_csv(project.results / "evaluation/all_scores.csv")
    assert f"jblimp: accuracy {scores['value'][0]:.3f}" in output and {*scores.model} == {"other"}
    assert pd.read_csv(project.results / "evaluation/scores.csv")["value"].equals(scores["value"])
    assert "jblimp" in (project.results / "report.html").read_text()
    assert project.cli("status") == "small: finished\n  done: evaluate, report\n"
    project.cli("prune", "--delete")
    assert project.jobs_run() == {"all": 1}


def test_a_large_reference_gets_the_memory_and_the_queue_that_it_needs(workdir, evaluate):
    plan = Plan.of(load_settings([], {"evaluate": evaluate}))
    resources, _ = Placement("fugaku", plan).resources("run_benchmarks", 48, str)
    assert (resources["pjm_queue"](None), resources["mem_mb"](None) < 4000) == ("small", True)
    with (workdir / "other/model.safetensors").open("r+b") as weights:
        weights.truncate(40 * 10**9)
    assert resources["pjm_queue"](None) == "mem2" and resources["mem_mb"](None) > 44_000


def test_decontaminate_waits_for_a_task_from_the_hub_and_uses_it(workdir):
    texts = [english(number) for number in range(3)]
    config = {"sources": [source("a", texts)], "stages": ["decontaminate"]}
    plan = Plan.of(load_settings([], config | {"evaluate": {"tasks": ["gsm8k"]}}))
    (task,), (clean,) = plan.scores.benchmarks.values(), plan.corpus.sources
    assert JobGraph(plan.corpus).inputs(str(clean.passes[0].marker(0))) == [task.data.manifest]
    asked, solved = ({"question": text[:300]} for text in texts[1:])
    write_json(task.data.path / EXAMPLES, {"test": [asked], "train": [solved]})
    task.data.finish()
    build_corpus(plan.corpus)
    assert list(read_texts(clean, "train")) == [texts[0], texts[2]]
