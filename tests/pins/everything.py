"""Configs that switch everything on, and can be planned with no network."""

import json
import re
from pathlib import Path

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.plan import Plan
from tests.workflow.project import Project

NOWHERE = "http://127.0.0.1:1"
PLAIN = {
    "name": "all",
    "sources": [
        {"name": "a", "path": "a.txt", "language": "ja"},
        {"name": "b", "url": f"{NOWHERE}/b.txt", "sha256": "0" * 64, "expected_bytes": 100},
    ],
    "stages": ["normalize", "dedup", "near_dedup"],
}
EVERYTHING = PLAIN | {
    "instruct": {
        "sources": [
            {"name": "qa", "path": "qa.jsonl"},
            {"name": "far", "url": f"{NOWHERE}/qa.jsonl", "sha256": "1" * 64},
        ],
        "parallel": {"data": 4},
    },
    "export": {"gguf": True},
    "evaluate": {
        "tasks": [{"name": "blimp", "path": "pairs.jsonl"}, "gsm8k"],
        "checkpoints": [100],
        "references": ["someone/reference", "theirs"],
        "mt_bench": {"judge": {"url": NOWHERE, "model": "judge"}},
    },
}
CONFIGS = {
    "plain": PLAIN,
    "everything": EVERYTHING,
    **{
        f"from-{kind}": EVERYTHING | {"model": {"init_from": start}}
        for kind, start in {"hub": "someone/model", "folder": "theirs", "run": "earlier"}.items()
    },
}
SHAPE = {"layers": 2, "hidden": 64, "heads": 2, "context": 256, "vocab_size": 500}
FILES = {
    "a.txt": "吾輩は猫である。",
    "qa.jsonl": {"instruction": "猫とは？", "output": "動物です。"},
    "pairs.jsonl": {"sentence_good": "a cat", "sentence_bad": "cat a"},
    "theirs/model.safetensors": "weights",
    "theirs/config.json": {
        **{"model_type": "gpt2", "n_layer": 2, "n_embd": 64, "n_head": 2},
        **{"n_positions": 256, "vocab_size": 500},
    },
    "earlier/checkpoints/step-00000007/index.json": "",
    "earlier/run.json": {
        **{"format_version": 1, "digest": "0123456789abcdef", "architecture": SHAPE, "steps": 7},
        **dict.fromkeys(("tokenizer_checksum", "token_counts_digest", "sample_order"), ""),
        **{"first_sample": 0, "settings": {}},
    },
}


def write_inputs():
    for name, content in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str) else json.dumps(content)
        Path(name).write_text(text, encoding="utf-8")


def plan_of(name, **changes):
    return Plan.of(load_settings(overrides=merge(CONFIGS[name], changes)))


def jobs_of(name):
    """From a dry run: the log, threads and inputs of each job, by its rule and outputs."""
    Path("my.yaml").write_text(json.dumps(CONFIGS[name]))
    output = Project(Path.cwd()).snakemake("all", "gguf", "-n", "--quiet", "host", "--cores", "64")
    jobs = {}
    for rule, lines in re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", output, re.MULTILINE):
        fields = dict(line.strip().split(": ", 1) for line in lines.splitlines())
        inputs = set(filter(None, fields.get("input", "").split(", ")))
        job = f"{rule} {fields.get('output', '')}".strip()
        jobs[job] = [fields.get("log"), fields.get("threads"), *sorted(inputs)]
    return dict(sorted(jobs.items()))
