"""Runs in the working directory whose data is real, and whose training is made up."""

import json
import math
from pathlib import Path

import pandas as pd

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.dag import token_jobs
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import updated_record, write_run
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.store import write_json
from fugaku_llm.tokenizer import load_tokenizer
from fugaku_llm.train.run import prepare_run
from tests.shards.tiny import prose, tiny_tokenizer

SMALL = {
    "corpus": {"heldout_share": 0.2},
    "model": {"layers": 1, "hidden": 16, "heads": 2, "context": 64},
    "train": {"steps": 40},
    "parallel": {"data": 1},
}


def tokenizer_file(vocab_size=360):
    folder = Path(f"tokenizer-{vocab_size}")
    if not folder.exists():
        folder.mkdir()
        tiny_tokenizer(prose("en") + prose("ja"), vocab_size).save(folder)
    return str(folder / "tokenizer.model")


def metrics_row(step, names):
    loss = 3 + 3 / step**0.3
    heldout = {f"heldout/{name}": loss + n / 20 for n, name in enumerate(names) if step % 20 == 0}
    return {
        "step": step,
        "loss": loss + math.sin(step) / 10,
        "grad_norm": 1.0,
        "lr": 1e-3,
        "tokens": 512 * step,
        "seconds": 2.0,
        "compute_seconds": 1.5,
        "communication_seconds": 0.4,
        "idle_seconds": 0.1,
        "tokens_per_second": 256.0,
        "share_of_peak": 0.5,
        "peak_memory_bytes": 10**9,
        "time": 2.25 * step,
    } | heldout


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))


def stored_run(name, sources, **config):
    """Everything up to the report. The exported folder has no weights until `add_weights`."""
    config = merge(SMALL, {"name": name, "sources": sources, **config})
    config.setdefault("tokenizer", {"path": tokenizer_file()})
    plan = Plan.of(load_settings(overrides=config))
    write_run(updated_record(plan, plan.write()))
    build_corpus(plan.corpus)
    token_jobs.prepare_tokenizer(plan)
    token_jobs.measure_tokenizer(plan)
    for source in plan.tokens.sources:
        for part in range(source.parts):
            token_jobs.shard_part(plan, source.artifact.digest, part)
    token_jobs.mix_sources(plan)
    steps = prepare_run(plan.pretraining).steps
    names = [source["name"] for source in sources]
    write_rows(plan.train.folder.metrics, (metrics_row(n + 1, names) for n in range(steps)))
    plan.export.path.mkdir(exist_ok=True)
    load_tokenizer(plan.tokens.tokenizer.path).save(plan.export.path)
    plan.export.finish()
    samples = [{"prompt": p, "continuation": f"{p}です。"} for p in plan.settings.evaluate.prompts]
    write_json(plan.evaluation.path / "samples.json", {"samples": samples})
    scores = [
        [f"heldout/{name}", metric, value, 0.031, 1.5 * value]
        for name in names
        for metric, value in (("loss", 4.321), ("bits_per_byte", 1.234))
    ]
    columns = ["task", "metric", "value", "stderr", "baseline"]
    pd.DataFrame(scores, columns=columns).to_csv(plan.evaluation.path / "scores.csv", index=False)
    plan.evaluation.finish()
    refresh_results(plan)
    return plan


def add_weights(plan, seed):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    size = plan.train.folder.facts().architecture
    config = GPT2Config(
        n_layer=size.layers,
        n_embd=size.hidden,
        n_head=size.heads,
        n_positions=size.context,
        vocab_size=size.vocab_size,
        initializer_range=0.3,
    )
    torch.manual_seed(seed)
    GPT2LMHeadModel(config).save_pretrained(plan.export.path)
    plan.export.finish()
    return plan
