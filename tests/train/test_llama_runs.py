"""A Llama-family run is resumed, continued, tuned and exported like any other."""

import json

import pytest
import torch

from fugaku_llm.errors import Paused
from tests.instruct.support import dolly, write_rows
from tests.train.runs import Run
from tests.workflow.project import Project

MODEL = {"family": "qwen3", "kv_heads": 1, "head_size": 10, "mlp": 35, "tie_embeddings": False}


def test_a_paused_run_ends_on_another_layout_and_can_be_continued(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    whole = Run.of(model=MODEL).train()
    losses, weights = whole.column("loss"), whole.weights()
    (tmp_path / "moved").mkdir()
    monkeypatch.chdir(tmp_path / "moved")
    with pytest.raises(Paused):
        pausing = {"time_limit_minutes": 0.001}
        Run.of(model=MODEL, train=pausing, parallel={"tensor": 2, "pipeline": 2}).train()
    moved = Run.of(model=MODEL, parallel={"data": 2}).train()
    assert "Resuming from step 1, saved at tensor 2" in moved.log()
    assert moved.column("loss") == pytest.approx(losses, rel=1e-4)
    torch.testing.assert_close(moved.weights(), weights, rtol=0, atol=1e-3)

    later = Run.of(model={"init_from": str(moved.folder.path)}, train={"lr": 1e-12, "steps": 1})
    torch.testing.assert_close(later.train().weights(), moved.weights())
    assert later.folder.facts().architecture == moved.folder.facts().architecture


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precisions_track_fp32(workdir, precision):
    full, half = (Run.of(model=MODEL, train={"precision": p}).train() for p in ("fp32", precision))
    assert half.column("loss") == pytest.approx(full.column("loss"), rel=0.01)


@pytest.mark.full
def test_from_text_to_a_tuned_llama(workdir):
    project = Project.create(workdir)
    write_rows("qa.jsonl", dolly())
    project.configure(
        model={"family": "llama", "kv_heads": 1, "context": 192},
        train={"steps": 30},
        instruct={"sources": [{"name": "qa", "path": "qa.jsonl"}], "train": {"lr": 5e-3}},
        export={"gguf": True},
    )
    project.snakemake()
    for folder in ("model", "instruct/model"):
        config = json.loads((project.results / folder / "config.json").read_text())
        assert (config["model_type"], config["num_key_value_heads"]) == ("llama", 1)
        assert "Llama architecture" in (project.results / folder / "README.md").read_text()
    assert (project.results / "instruct/model.gguf").exists()

    from transformers import pipeline

    theirs = pipeline("text-generation", str(project.results / "instruct/model"))
    asked = [{"role": "user", "content": "cat?"}]
    reply = theirs(asked, max_new_tokens=8, do_sample=False)[0]["generated_text"][-1]
    ours = project.cli("generate", "--chat", "cat?", "--temperature", "0", "--max-tokens", "8")
    assert ours == reply["content"] + "\n"
    assert "Family: llama" in project.cli("verify", "my.yaml")
