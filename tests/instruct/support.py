"""Small exported models and tuning runs in the working directory, without Snakemake."""

import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.stages.instruct import plan_instruct
from fugaku_llm.dag.stages.pretraining import plan_training
from fugaku_llm.model.gpt2 import GPT2
from fugaku_llm.model.huggingface import their_config, write_weights
from fugaku_llm.model.weights import RandomWeights
from fugaku_llm.shards.examples import write_examples
from fugaku_llm.store import Artifact
from fugaku_llm.tokenizer.huggingface import write_huggingface
from tests.shards.tiny import WORDS, prose, tiny_tokenizer
from tests.train.runs import Run

FORMAT = (
    "以下は、タスクを説明する指示です。要求を適切に満たす応答を書きなさい。"
    "\n\n### 指示:\n{}\n\n### 応答:\n"
)
CONTEXT = 128
SMALL = {
    "model": {"layers": 2, "hidden": 24, "heads": 2, "context": CONTEXT},
    "parallel": {"data": 1},
    "instruct": {"sources": [{"name": "qa", "path": "qa.jsonl"}], "heldout_share": 0.25},
}


@cache
def tokenizer():
    return tiny_tokenizer([*prose("en"), *prose("ja"), FORMAT * 20], 420)


def dolly(count=40):
    """Records whose responses differ widely in length."""
    rng = random.Random(0)
    return [
        {
            "instruction": f"{number} {rng.choice(WORDS['en'])}?",
            "output": "".join(rng.choices(WORDS["ja"], k=rng.choice([1, 2, 25]))),
        }
        for number in range(count)
    ]


def write_rows(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def turns(*texts):
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


@dataclass
class _Noisy:
    """Initial weights whose biases and norms differ too, so that a mix-up shows."""

    weights: RandomWeights

    def read(self, region):
        values = self.weights.read(region)
        return values + 0.05 * torch.randn_like(values)


def export_random(folder, tokenizer, hidden=24, std=0.02, padding=0):
    torch.manual_seed(0)
    size = tokenizer.vocab_size + padding
    model = GPT2(layers=2, hidden=hidden, heads=2, context=CONTEXT, vocab_size=size)
    folder.mkdir(parents=True)
    write_weights(_Noisy(RandomWeights(model, 1, std)), model, folder, shard_bytes=50_000)
    (folder / "config.json").write_text(json.dumps(their_config(model, 0.0, tokenizer.eos_id)))
    write_huggingface(tokenizer, folder, [])


def planned(**overrides):
    """Settings, and the plan of tuning a model that need not exist."""
    settings, base = load_settings(overrides=merge(SMALL, overrides)), Artifact.of("model", 1)
    return settings, plan_instruct(settings, plan_training(settings, base, base, None), base)


def prepared(**overrides):
    settings, plan = planned(**overrides)
    write_examples(plan.examples, plan.sources, plan.section, tokenizer(), settings.model.context)
    return settings, plan


def tuning(**overrides):
    """A run that tunes random weights on qa.jsonl."""
    settings, plan = prepared(**overrides)
    if not plan.base.path.exists():
        export_random(plan.base.path, tokenizer())
    return Run(plan.task(settings))
