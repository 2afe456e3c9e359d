"""Muon, z-loss and document masks, against Transformers' models and the published algorithm."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForCausalLM

from fugaku_llm.config.load import load_settings
from fugaku_llm.kernels.library import Library
from fugaku_llm.kernels.native import supported_instruction_sets
from fugaku_llm.kernels.plain import Kernels
from fugaku_llm.kernels.tuned import TunedKernels
from fugaku_llm.model.families import architecture_for
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.train.engine.whole_matrices import Holding, choose_owners
from fugaku_llm.train.launch.supervisor import launch
from fugaku_llm.train.optimizers.muon import orthogonalise
from tests.train.runs import Run

pytestmark = pytest.mark.usefixtures("workdir")

STEPS, BATCH, CONTEXT, WORDS, END = 10, 4, 16, 50, 3
FACTORS = {"embedding": 3.0, "head": 0.5, "vectors": 2.0}
TRAIN = {
    **{"steps": STEPS, "global_batch": BATCH, "optimizer": "muon", "lr": 0.01, "clip": 0.3},
    **{"schedule": "wsd", "warmup_steps": 2, "decay_steps": 3, "lr_factors": FACTORS},
    **{"z_loss": 0.01, "momentum": 0.9},
}
RATES = [0.005, *[0.01] * 6, 0.0075, 0.005, 0.0025]
MODELS = {
    "gpt2": {},
    "qwen3": {"family": "qwen3", "kv_heads": 2, "mlp": 75, "tie_embeddings": False},
    "qwen2": {"family": "qwen2", "kv_heads": 1, "mlp": 40},
}


def newton_schulz(x):
    x = x / x.norm().clamp(min=1e-7)
    for _ in range(5):
        a = x @ x.T
        x = 3.4445 * x - 4.7750 * a @ x + 2.0315 * a @ a @ x
    return x


@settings(max_examples=40)
@given(st.integers(1, 150), st.integers(1, 150), st.floats(0, 2), st.sampled_from([0, 1e-3, 50]))
def test_the_iteration_on_any_shape_and_spectrum(rows, columns, fall, size):
    torch.manual_seed(rows)
    u, _, v = torch.linalg.svd(torch.randn(rows, columns), full_matrices=False)
    x = size * u * torch.arange(1.0, len(v) + 1) ** -fall @ v
    expected = 3 * newton_schulz(x.double())
    for kernels in (Kernels(), TunedKernels(Library(1)), TunedKernels(Library(3))):
        orthogonalise(found := x.clone(), kernels, 3)
        assert (found - expected).norm() <= 2e-4 * expected.norm()


@pytest.mark.parametrize("name", supported_instruction_sets(narrow=True))
def test_in_16_bits_it_is_as_close_as_pytorchs_own(name):
    torch.manual_seed(0)
    x, weight = torch.randn(200, 96), torch.nn.Parameter(torch.zeros(200, 96))
    weight.grad, expected = x.clone(), newton_schulz(x.double()) * 0.2 * 200**0.5
    torch.optim.Muon([weight], lr=1, adjust_lr_fn="match_rms_adamw").step()
    orthogonalise(x, TunedKernels(Library(1, name)), 0.2 * 200**0.5)
    assert (x - expected).norm() < (-weight - expected).norm() < 0.03 * expected.norm()


@given(st.lists(st.integers(1, 100), min_size=1, max_size=30), st.integers(1, 8), st.randoms())
def test_every_matrix_has_one_owner_and_none_is_overloaded(sizes, ranks, random):
    costs = {str(number): size for number, size in enumerate(sizes)}
    holdings = {name: [Holding(name, random.randrange(ranks), 0, 0, 1)] for name in costs}
    owners = choose_owners(holdings, costs, list(range(ranks)))
    loads = [sum(costs[name] for name in costs if owners[name] == r) for r in range(ranks)]
    assert sum(loads) == sum(sizes) and max(loads) <= 1.05 * sum(sizes) / ranks + max(sizes)


def sample(number):
    random = np.random.default_rng(number)
    tokens = (random.integers(WORDS) + random.integers(1, 3, CONTEXT + 1).cumsum()) % WORDS
    return np.where(random.random(CONTEXT + 1) < 0.15, END, tokens)


@dataclass(frozen=True)
class Trial:
    settings: object

    @property
    def model(self):
        return architecture_for(self.settings.model, WORDS)

    def __call__(self, rank):
        from fugaku_llm.train.optimizers import muon
        from fugaku_llm.train.rank_sync import from_every_rank
        from fugaku_llm.train.trainer import Trainer

        calls, iterate = [], muon.orthogonalise
        muon.orthogonalise = lambda *arguments: calls.append(iterate(*arguments))
        train, parallel = self.settings.train, self.settings.parallel
        trainer = Trainer(self.model, train, parallel, boundaries=(END,))
        trainer.load(RandomWeights(self.model, 1, 0.1))
        steps = [trainer.step(sample) for _ in range(STEPS)]
        return [(s.loss, s.grad_norm) for s in steps], from_every_rank(len(calls) / STEPS)


def by_transformers(trial):
    folder, masked = Path("start"), trial.settings.train.document_mask
    folder.mkdir()
    write_weights(RandomWeights(trial.model, 1, 0.1), trial.model, folder)
    (folder / "config.json").write_text(json.dumps(their_config(trial.model, 0.0, END)))
    model = AutoModelForCausalLM.from_pretrained(folder)
    matrices, groups = {}, []
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and (".h." in name or ".layers." in name):
            matrices[name] = weight, torch.zeros_like(weight)
            continue
        group = "head" if weight is model.lm_head.weight else "embedding"
        factor = FACTORS["vectors" if weight.dim() == 1 else group]
        decay = 0.1 / factor * (weight.dim() == 2)
        groups.append({"params": [weight], "factor": factor, "weight_decay": decay})
    adamw, history = torch.optim.AdamW(groups, betas=(0.9, 0.95)), []
    for step, rate in enumerate(RATES):
        tokens = torch.tensor(np.stack([sample(step * BATCH + n) for n in range(BATCH)]))
        document = (tokens[:, :-1] == END).cumsum(1) * masked
        seen = (document[:, :, None] == document[:, None]).tril()[:, None]
        logits = model(tokens[:, :-1], attention_mask=seen, use_cache=False).logits
        loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        model.zero_grad()
        (loss + 0.01 * logits.logsumexp(-1).square().mean()).backward()
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 0.3)
        history.append((loss.item(), norm.item()))
        for group in adamw.param_groups:
            group["lr"] = rate * group["factor"]
        adamw.step()
        for name, (weight, momentum) in matrices.items():
            direction = weight.grad.lerp(momentum.lerp_(weight.grad, 0.1), 0.9)
            parts = direction.chunk(3 if "c_attn" in name else 1, 1)
            turned = [newton_schulz(part) * 0.2 * max(part.shape) ** 0.5 for part in parts]
            weight.data.mul_(1 - rate * 0.1).sub_(rate * torch.cat(turned, 1))
    return history


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("family", "layout", "options"),
    [
        ("qwen3", {"data": 4}, {"document_mask": True}),
        ("gpt2", {"tensor": 2, "pipeline": 2}, {"document_mask": True}),
        ("qwen2", {"data": 2, "zero": 3}, {}),
        slow("qwen3", {}, {}),
        slow("qwen3", {"tensor": 2, "pipeline": 2}, {}),
        slow("gpt2", {"data": 4}, {}),
        slow("qwen2", {"tensor": 4, "recompute": True}, {"document_mask": True}),
        slow("qwen3", {"tensor": 2, "pipeline": 2, "data": 2}, {}),
        slow("qwen3", {"pipeline": 3}, {}),
        slow("qwen3", {"tensor": 2, "data": 2, "zero": 2}, {}),
        slow("gpt2", {"tensor": 2, "data": 2, "zero": 3}, {}),
        slow(
            "qwen3",
            {"data": 4, "collectives": "native"},
            {"kernels": "torch", "document_mask": True},
        ),
        slow("qwen3", {"tensor": 2, "data": 2, "launcher": "mpiexec"}, {}),
        slow("gpt2", {"tensor": 2, "launcher": "mpiexec", "collectives": "native"}, {}),
    ],
    ids=str,
)
def test_ten_steps_follow_an_independent_implementation(family, layout, options):
    shape = {"layers": 3, "hidden": 24, "heads": 4, "context": CONTEXT} | MODELS[family]
    config = {"model": shape, "train": TRAIN | options, "parallel": {"data": 1} | layout}
    trial = Trial(load_settings(overrides=config))
    found, calls = launch(trial, trial.settings.train, trial.settings.parallel)
    np.testing.assert_allclose(found, by_transformers(trial), rtol=2e-4)
    assert sum(calls) == 3 * (6 if family == "gpt2" else 7)
    assert all(calls) or "pipeline" in layout


@pytest.mark.parametrize(
    "later", [{"tensor": 2}, slow({"data": 2}), slow({"data": 4, "zero": 3})], ids=str
)
def test_a_run_resumes_on_any_layout(later):
    keys = {"model": {"family": "qwen3"}, "train": {"optimizer": "muon", "lr": 0.01}}
    whole = Run.of(parallel={"data": 2}, **keys).train()
    expected, losses = whole.weights(), whole.column("loss")
    for step in (8, 12):
        whole.folder.checkpoint(step).rename(whole.folder.path / f"old-{step}")
    resumed = Run.of(parallel=later, **keys).train()
    assert "Resuming from step 4" in resumed.log()
    assert resumed.column("loss") == pytest.approx(losses, rel=1e-4)
    assert later != {"data": 2} or torch.equal(resumed.weights(), expected)


@pytest.mark.full
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_it_trains_16_bit_weights(precision):
    train = {"optimizer": "muon", "lr": 0.01}
    runs = (
        Run.of(train=train | {"precision": p}, parallel={"data": 2}) for p in ("fp32", precision)
    )
    wide, narrow = (run.train().column("loss") for run in runs)
    assert narrow == pytest.approx(wide, rel=0.05) and narrow[-1] < 0.95 * narrow[0]
