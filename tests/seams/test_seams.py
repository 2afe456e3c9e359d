"""A copy of the product gains a family or a rule, and runs against Transformers and PyTorch."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, GPT2Config, Starcoder2Config

from fugaku_llm.bundle import ROOT
from fugaku_llm.report.stored import plan_named
from fugaku_llm.shards.mixture import Mixture
from fugaku_llm.tokenizer.huggingface import write_huggingface
from fugaku_llm.train.metrics import read_metrics
from tests.instruct.llama import both_greedily, llama_server
from tests.instruct.support import tokenizer
from tests.shards.tiny import prose
from tests.workflow.project import Project

HERE = Path(__file__).parent
CONTEXT, BATCH, STEPS, CLIP = 32, 4, 6, 0.5
SHAPE = {"num_hidden_layers": 3, "hidden_size": 32, "num_attention_heads": 2}


@pytest.fixture
def product(tmp_path, monkeypatch):
    """The package's folder, in a copy that the commands then run."""
    for name in ("fugaku_llm", "workflow", "config", "profiles"):
        shutil.copytree(ROOT / name, tmp_path / "product" / name)
    shutil.copy(ROOT / "Snakefile", tmp_path / "product")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "product"))
    return tmp_path / "product/fugaku_llm"


def edit(file, imported, old, new):
    text = file.read_text()
    assert text.count(old) == 1
    file.write_text(text.replace("\nfrom ", f"\n{imported}\nfrom ", 1).replace(old, new))


def start_from(kind, lr, **options):
    """A project, and the model that it continues. No two of its weights are equal."""
    torch.manual_seed(0)
    ends = dict.fromkeys(("bos_token_id", "eos_token_id"), tokenizer().eos_id)
    sizes = SHAPE | {"vocab_size": tokenizer().vocab_size, "max_position_embeddings": CONTEXT}
    model = AutoModelForCausalLM.from_config(kind(**sizes, **ends, **options)).eval()
    for parameter in model.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained("start")
    write_huggingface(tokenizer(), Path("start"), [])
    Path("a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in prose()))
    rates = {"lr": lr, "min_lr": lr, "warmup_steps": 0, "weight_decay": 0, "eps": 1e-5}
    config = {
        "name": "small",
        "sources": [{"name": "a", "path": "a.jsonl"}],
        "stages": [],
        "model": {"init_from": "start"},
        "train": rates | {"steps": STEPS, "global_batch": BATCH, "clip": CLIP},
        "evaluate": {"heldout_tokens": 64, "prompts": []},
    }
    Path("base.json").write_text(json.dumps(config))
    return Project(Path.cwd()), model


def run(project, *words, status=0, **changes):
    Path("changes.json").write_text(json.dumps(changes))
    return project.cli("run", "base.json", "changes.json", *words, status=status)


def adamw(parameters, lr):
    return torch.optim.AdamW(parameters, lr, (0.9, 0.95), eps=1e-5, weight_decay=0)


def assert_trained_as_by_pytorch(project, model, *optimizers):
    mixture, expected = Mixture(plan_named("small").train.mixture, CONTEXT, seed=1), []
    for step in range(STEPS):
        rows = torch.from_numpy(np.stack([mixture.sample(step * BATCH + n) for n in range(BATCH)]))
        loss = torch.nn.functional.cross_entropy(model(rows[:, :-1]).logits.mT, rows[:, 1:])
        model.zero_grad()
        loss.backward()
        expected.append([loss.item(), torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP)])
        for optimizer in optimizers:
            optimizer.step()
    found = read_metrics(project.results / "train/metrics.jsonl")
    np.testing.assert_allclose([[r["loss"], r["grad_norm"]] for r in found], expected, rtol=1e-4)
    exported, loading = AutoModelForCausalLM.from_pretrained(
        project.results / "model", output_loading_info=True
    )
    assert type(exported) is type(model) and not any(loading.values())
    torch.testing.assert_close(exported.state_dict(), model.state_dict(), rtol=0, atol=1e-4)
    return exported


def test_a_family_with_an_untied_head_trains_in_parallel_and_exports(product, workdir):
    options = {"intermediate_size": 40, "num_key_value_heads": 2, "tie_word_embeddings": False}
    project, model = start_from(Starcoder2Config, 3e-3, **options)
    assert "describes a starcoder2 model" in run(project, "-n", status=1)

    shutil.copytree(HERE / "starcoder2", product / "model/starcoder2")
    imported = "from fugaku_llm.model.starcoder2 import Starcoder2"
    edit(product / "model/families.py", imported, "(GPT2, ", "(Starcoder2, GPT2, ")
    run(project, parallel={"tensor": 2, "pipeline": 2, "data": 1}, export={"gguf": True})
    exported = assert_trained_as_by_pytorch(project, model, adamw(model.parameters(), 3e-3))
    assert "StarCoder2 architecture" in (project.results / "report.html").read_text()
    planned = json.loads(project.cli("plan", "base.json", "--machine", "fugaku", "--json"))
    padding = planned["model"]["padded_vocab_size"] - tokenizer().vocab_size
    assert planned["parameters"] == model.num_parameters() + 2 * padding * SHAPE["hidden_size"]
    if shutil.which("llama-server"):
        stray = tokenizer().is_fallback().nonzero()[0].tolist()
        with llama_server(project.results / "model.gguf") as ask:
            theirs, wanted = both_greedily(ask, exported, tokenizer().encode("the cat"), 16, stray)
        assert theirs == wanted


@pytest.mark.parametrize(
    "later", [{"data": 1, "tensor": 2}, pytest.param({"zero": 3}, marks=pytest.mark.full)], ids=str
)
def test_a_rule_for_matrices_alone_resumes_on_another_layout(product, workdir, later):
    project, model = start_from(GPT2Config, 0.05)
    shutil.copy(HERE / "momentum.py", product / "train/optimizers")
    imported = "from fugaku_llm.train.optimizers.momentum import Momentum"
    chosen = "return Momentum(0.8) if matrix.decays else AdamW"
    edit(product / "train/optimizers/__init__.py", imported, "return AdamW", chosen)

    pausing = {"time_limit_minutes": 0.001}
    run(project, "train", status=1, parallel={"pipeline": 2, "data": 2}, train=pausing)
    assert "Resuming from step 1, saved at" in run(project, "export", parallel=later)
    matrices, vectors = ([p for p in model.parameters() if p.dim() == n] for n in (2, 1))
    optimizers = torch.optim.SGD(matrices, 0.05, momentum=0.8), adamw(vectors, 0.05)
    assert_trained_as_by_pytorch(project, model, *optimizers)
