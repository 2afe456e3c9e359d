"""A tiny exported model, and the scoring jobs run on it in this process."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from fugaku_llm.config.load import load_settings
from fugaku_llm.dag.plan import Plan
from fugaku_llm.evaluate.benchmarks.fetch import fetch_task
from fugaku_llm.evaluate.benchmarks.job import score_benchmark
from fugaku_llm.evaluate.references import fetch_reference
from fugaku_llm.evaluate.table import gather_scores
from fugaku_llm.tokenizer.huggingface import write_huggingface
from tests.shards.tiny import prose, tiny_tokenizer


@cache
def tokenizer():
    return tiny_tokenizer(prose("en") + prose("ja"))


def tiny_model(context=64):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    end = tokenizer().eos_id
    shape = {"n_layer": 1, "n_embd": 32, "n_head": 2, "n_positions": context}
    config = GPT2Config(
        **shape, vocab_size=tokenizer().vocab_size, bos_token_id=end, eos_token_id=end
    )
    config.initializer_range = 0.5
    return GPT2LMHeadModel(config).eval()


def save_model(folder, context=64):
    tiny_model(context).save_pretrained(folder)
    write_huggingface(tokenizer(), Path(folder), [])
    return folder


def save_lines(path, rows):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def plan_with(**evaluate):
    Path("a.txt").write_text("a cat")
    sources = [{"name": "a", "path": "a.txt"}]
    plan = Plan.of(load_settings(overrides={"sources": sources, "evaluate": evaluate}))
    return Plan.read(plan.write())


def gathered(plan):
    plan.evaluation.path.mkdir(parents=True, exist_ok=True)
    heldout = "task,metric,value,stderr,baseline\nheldout/a,loss,5.5,0.1,6.5\n"
    (plan.evaluation.path / "scores.csv").write_text(heldout)
    scores = plan.scores
    gather_scores(plan.evaluation, scores.scorings, scores.mt_bench, scores.table)
    files = ("all_scores.csv", "subtask_scores.csv")
    tables = [pd.read_csv(scores.table.path / name) for name in files]
    return pd.concat(tables).set_index(["model", "task", "metric"]).sort_index()


def scores_with(context=64, **evaluate):
    """All rows, of tasks and subtasks, by model, task and metric."""
    plan = plan_with(**evaluate)
    save_model(plan.export.path, context)
    for benchmark in plan.scores.benchmarks.values():
        if not benchmark.data.finished:
            fetch_task(benchmark)
    for reference in plan.scores.references.values():
        fetch_reference(reference)
    for scoring in plan.scores.scorings:
        score_benchmark(scoring, threads=1)
    return gathered(plan)
