"""Runs that start from another model: scored at step 0, or taken as it is with no steps."""

import json
import math
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.plan import Plan
from fugaku_llm.errors import UserError
from fugaku_llm.tokenizer import load_tokenizer
from tests.evaluate.jobs import save_lines
from tests.instruct.support import dolly, write_rows
from tests.tokenizer.foreign import add_model, like_llama3
from tests.workflow.project import CONFIG, Project, jobs_in

START = {"name": "small", "model": {"init_from": "base"}, "parallel": {"data": 1}}
AS_IT_IS = START | {"train": {"steps": 0}}
TEXT = {key: CONFIG[key] for key in ("sources", "corpus", "evaluate")}
INSTRUCT = {"sources": [{"name": "qa", "path": "qa.jsonl"}], "train": {"steps": 2}}
PAIR = {"sentence_good": "the cat sees a dog.", "sentence_bad": "cat the dog a sees."}


@pytest.fixture
def project(workdir):
    add_model(like_llama3("base"), 324)
    write_rows("qa.jsonl", dolly())
    return Project.create(workdir)


def configure(*layers):
    config = {}
    for layer in layers:
        config = merge(config, layer)
    Path("my.yaml").write_text(json.dumps(config))
    return Plan.of(load_settings([Path("my.yaml")]))


def bits_by_transformers(folder, stream):
    """Bits per byte of held-out tokens, but for each document's start token."""
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), load_tokenizer(Path(folder))
    ids, nats = torch.from_numpy(stream.read(0, len(stream))), 0.0
    for first in range(0, len(ids) - 1, 160):
        window = ids[first : first + 161]
        costs = -model(window[None, :-1]).logits[0].log_softmax(-1).gather(1, window[1:, None])
        nats += costs[window[1:] != 320].sum().item()
    return nats / math.log(2) / len(tokenizer.decode(ids[ids < 320].tolist()).encode())


def test_a_continued_run_reports_what_each_source_gained(project):
    plan = configure(START, TEXT, {"train": {"steps": 10}, "evaluate": {"heldout_tokens": 10**6}})
    output = project.snakemake()
    table = pd.read_csv(project.results / "evaluation/all_scores.csv")
    bits = table[table.metric == "bits_per_byte"].set_index(["model", "task"]).value
    page, mixture = (project.results / "report.html").read_text(), plan.pretraining.open()[1]
    for source in ("en", "ja"):
        before, after = (bits[model, f"heldout/{source}"] for model in ("step-0", "base"))
        theirs = bits_by_transformers("base", mixture.heldout(source))
        assert after < before == pytest.approx(theirs, rel=1e-4)
        assert f"{source}: {before:.3f} at step 0, {after:.3f} now" in output
        assert f"<td>{before:.3f}</td><td>{after:.3f}</td><td>−{before - after:.3f}</td>" in page
    assert page.count(">gained<") == 2 and "Worse than at step 0" not in page
    assert jobs_in(project.snakemake("-n")) == {"all": 1}


@pytest.mark.full
def test_forgetting_is_a_caution_and_a_second_rate_reuses_step_zero(project):
    configure(START, TEXT, {"train": {"steps": 3, "lr": 2.0}})
    project.snakemake()
    page = (project.results / "report.html").read_text()
    assert "Worse than at step 0: en, ja." in page and page.count(">forgot<") == 2
    configure(START, TEXT, {"train": {"steps": 3, "lr": 1e-3}})
    assert not jobs_in(project.snakemake("-n")).keys() & {"export_checkpoint", "run_benchmarks"}


def test_with_no_steps_a_model_is_exported_and_tuned_as_it_is_with_no_corpus(project):
    configure(AS_IT_IS, {"instruct": INSTRUCT, "export": {"gguf": True}})
    jobs = project.jobs_run()
    assert "tune_model" in jobs and not jobs.keys() & {"pretrain", "download", "clean_part"}
    given, kept, tuned = (
        load_file(folder / "model.safetensors")
        for folder in (Path("base"), project.results / "model", project.results / "instruct/model")
    )
    torch.testing.assert_close(kept, given, rtol=0, atol=0)
    assert not any(torch.equal(tuned[name], given[name]) for name in given)
    assert (project.results / "model.gguf").exists()
    page = (project.results / "report.html").read_text()
    assert "with no pretraining, then tuned" in page and 'id="speed"' not in page
    assert "None beyond the weights of base" in (project.results / "model/README.md").read_text()
    (run,) = json.loads(project.cli("status", "--json"))["runs"]
    assert (run["state"], run["train"], run["tune"]["step"]) == ("finished", None, 2)
    project.cli("prune", "--delete")
    assert jobs_in(project.snakemake("-n")) == {"all": 1}
    assert "no pretraining to plan" in project.cli("plan", "my.yaml", status=1)


@pytest.mark.full
def test_with_no_steps_a_model_is_scored_compared_and_extended(project):
    tasks = [{"name": "blimp", "path": save_lines(Path("pairs.jsonl"), [PAIR] * 2)}]
    configure(AS_IT_IS, TEXT, {"evaluate": {"tasks": tasks}})
    project.snakemake()
    scores = pd.read_csv(project.results / "evaluation/all_scores.csv")
    assert set(scores.task) == {"heldout/en", "heldout/ja", "blimp"}
    assert set(scores.model) == {"base"}

    further = {"name": "further", "train": {"steps": 10}, "evaluate": {"tasks": tasks}}
    configure(START, TEXT, further)
    project.snakemake()
    later = pd.read_csv("results/further/evaluation/all_scores.csv")
    at_zero = later[later.model == "step-0"]
    assert list(at_zero.value) == pytest.approx(list(scores.value), rel=1e-5)
    assert "<th>step-0<" in Path("results/further/report.html").read_text()
    compared = json.loads(project.cli("compare", "small", "further", "--json", "--html", "c.html"))
    assert [run["tokens"] for run in compared["runs"]] == [0, 10 * 8 * 160]

    wider = {"name": "wider", "model": {"init_from": "results/further"}, "tokenizer": {"extend": 9}}
    configure(AS_IT_IS, TEXT, wider)
    project.snakemake()
    old, new = (
        load_file(f"results/{name}/model/model.safetensors")["model.embed_tokens.weight"]
        for name in ("further", "wider")
    )
    assert len(new) == len(old) + 9 and torch.equal(new[: len(old)], old)
    with pytest.raises(UserError, match="trained for 0 steps"):
        configure(START, TEXT, {"model": {"init_from": "results/wider"}})


def test_text_to_score_on_names_the_scores_but_not_an_untrained_model(project):
    bare, scored = (configure(AS_IT_IS, {"instruct": INSTRUCT}, text) for text in ({}, TEXT))
    assert (bare.settings.sources, len(scored.settings.sources)) == ([], 2)
    assert (bare.export, bare.instruct.model) == (scored.export, scored.instruct.model)
    assert bare.evaluation != scored.evaluation
    assert len(configure(AS_IT_IS, {"tokenizer": {"extend": 9}}).settings.sources) == 3


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_no_steps_wait_for_no_training_nodes(project, profile):
    plan = configure(AS_IT_IS, {"parallel": {"data": 8}})
    places = Placement(profile, plan).places
    assert "training" not in {places[node.rule].place for node in plan.nodes()}
    assert "skip_pretraining" in jobs_in(project.snakemake("-n", "--workflow-profile", profile))


def test_a_run_finished_without_step_zero_gets_it_only_when_asked(project):
    plan = configure(START, TEXT)
    assert [model.step for model in plan.scores.checkpoints.values()] == [0]
    plan.report.finish()
    assert configure(START, TEXT).scores is None
    asked = configure(START, TEXT, {"evaluate": {"checkpoints": [0]}})
    assert asked.scores.scorings == plan.scores.scorings and asked.train == plan.train


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"train": {"steps": 0}}, "train.steps.*random weights"),
        ({"evaluate": {"checkpoints": [0]}}, "evaluate.checkpoints.*random weights"),
        (START | {"sources": []}, "sources.*at least one"),
        (AS_IT_IS | {"sources": [], "tokenizer": {"extend": 9}}, "sources.*at least one"),
        (AS_IT_IS | {"evaluate": {"checkpoints": [5]}}, "ends at step 0, before 5"),
        (AS_IT_IS | {"instruct": INSTRUCT | {"train": {"steps": 0}}}, "tuning needs a step"),
    ],
)
def test_what_cannot_work_is_refused(project, config, message):
    with pytest.raises(UserError, match=message):
        configure(config)
