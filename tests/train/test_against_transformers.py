"""The trainer against Transformers' GPT-2 in a plain PyTorch loop, which shares no code with it."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from fugaku_llm.config.load import load_settings
from fugaku_llm.errors import UserError
from fugaku_llm.store import Artifact
from fugaku_llm.train.export import export_model
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.starting_point import fetch_starting_point, resolve_starting_point
from tests.train.runs import Run


def gpt2(folder, **changes):
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    sizes = {"n_layer": 2, "n_embd": 48, "n_head": 4, "n_positions": 32, "vocab_size": 401}
    rates = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)
    model = GPT2LMHeadModel(GPT2Config(**sizes | rates | changes, bos_token_id=2, eos_token_id=2))
    for parameter in model.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return model


def loss_of(model, windows):
    tokens = torch.from_numpy(np.stack(windows))
    return F.cross_entropy(model(tokens[:, :-1]).logits.flatten(0, 1), tokens[:, 1:].flatten())


def test_twenty_steps_and_the_export_match(workdir):
    from transformers import AutoModelForCausalLM

    model = gpt2("base")
    run = Run.of(
        model={"init_from": "base", "dropout": 0.0},
        train={"steps": 20, "warmup_steps": 5, "lr": 2e-3, "min_lr": 1e-4, "clip": 1.0},
        parallel={"data": 2},
    ).train()
    mixture = run.task.open()[1]

    matrices = [p for p in model.parameters() if p.dim() == 2]
    vectors = [p for p in model.parameters() if p.dim() == 1]
    optimizer = torch.optim.AdamW(
        [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}],
        betas=(0.9, 0.95),
    )
    losses, norms, rates = [], [], []
    for step in range(1, 21):
        cosine = 1e-4 + (2e-3 - 1e-4) * (1 + math.cos(math.pi * (step - 5) / 15)) / 2
        rates.append(2e-3 * step / 5 if step <= 5 else cosine)
        for group in optimizer.param_groups:
            group["lr"] = rates[-1]
        loss = loss_of(model, [mixture.sample(n) for n in range(8 * step - 8, 8 * step)])
        optimizer.zero_grad()
        loss.backward()
        norms.append(float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)))
        losses.append(loss.item())
        optimizer.step()

    assert max(norms) > 1.0
    assert run.column("loss") == pytest.approx(losses, rel=1e-4)
    assert run.column("grad_norm") == pytest.approx(norms, rel=1e-4)
    assert run.column("lr") == pytest.approx(rates)

    target = Artifact.of("model", 1)
    export_model(run.task, target)
    tokens = torch.from_numpy(mixture.sample(999)[None, :-1])
    ours = AutoModelForCausalLM.from_pretrained(target.path)(tokens).logits
    torch.testing.assert_close(ours, model(tokens).logits, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "config", "message"),
    [
        ({"activation_function": "relu"}, {}, "uses the activation relu"),
        ({"n_inner": 50}, {}, "sets n_inner to 50"),
        ({}, {"model": {"layers": 3}}, "model.layers: base has 2, not 3"),
        ({}, {"model": {"context": 64}}, "only 32 positions"),
        ({}, {"parallel": {"tensor": 3}}, "nearest valid layouts"),
        ({}, {"model": {"init_from": "nowhere"}}, "nowhere is not a run's folder"),
        ({}, {"model": {"init_from": "results/default"}}, "where this run's own results go"),
    ],
)
def test_an_unfit_starting_point_is_refused_while_planning(workdir, changes, config, message):
    gpt2("base", **changes)
    config = config | {"model": {"init_from": "base"} | config.get("model", {})}
    with pytest.raises(UserError, match=message):
        resolve_starting_point(load_settings(overrides=config))


@dataclass(frozen=True)
class LossOfStartingPoint:
    settings: object
    start: object
    windows: list

    def __call__(self, rank):
        from fugaku_llm.model.huggingface import HuggingFaceWeights
        from fugaku_llm.train.trainer import Trainer

        architecture = self.start.architecture().model_copy(update={"context": 256})
        trainer = Trainer(architecture, self.settings.train, self.settings.parallel)
        trainer.load(HuggingFaceWeights(self.start.artifact.path, architecture))
        return trainer.evaluate(self.windows.__getitem__, 1)


@pytest.mark.full
def test_the_published_gpt2_on_four_ranks(real_data, workdir):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    from fugaku_llm.tokenizer import load_tokenizer

    name = "openai-community/gpt2"
    settings = load_settings(
        overrides={
            "model": {"init_from": name},
            "train": {"global_batch": 4},
            "parallel": {"tensor": 2, "pipeline": 2, "data": 1},
        }
    )
    start = resolve_starting_point(settings)
    fetch_starting_point(start, settings)
    text = Path(real_data, "en/wikitext-2/test.txt").read_text()[:6000]
    ids = load_tokenizer(start.artifact.path).encode(text)
    assert ids == AutoTokenizer.from_pretrained(start.artifact.path)(text)["input_ids"]
    windows = [np.array(ids[256 * n :][:257]) for n in range(4)]

    ours = launch(LossOfStartingPoint(settings, start, windows), settings.train, settings.parallel)
    with torch.no_grad():
        theirs = float(loss_of(AutoModelForCausalLM.from_pretrained(start.artifact.path), windows))
    print(f"loss: ours {ours}, Transformers' {theirs}")
    assert ours == pytest.approx(theirs, rel=1e-4) and theirs < 5
