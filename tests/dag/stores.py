"""A store built in this process, with stand-ins for the stages that need torch."""

import json
import os
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from fugaku_llm.config.run import Settings
from fugaku_llm.corpus.serial import build_corpus
from fugaku_llm.dag import token_jobs
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import updated_record, write_run
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.store import sha256_of_file
from fugaku_llm.train.checkpoints.index import METRICS, Index, StoredFile, rank_file
from tests.corpus.harness import source
from tests.shards.tiny import prose


def plan_of(name="test", documents=60, **keys):
    texts = prose("en", documents)
    config = {
        "name": name,
        "sources": [source(f"en{documents}", texts + texts[:5])],
        "stages": ["normalize", "dedup"],
        "corpus": {"heldout_share": 0.1, "part_bytes": 10_000},
        "tokenizer": {"vocab_size": 320},
    }
    return Plan.of(Settings.model_validate(config | keys))


def name_run(plan):
    write_run(updated_record(plan, plan.write()))
    refresh_results(plan)
    return plan


def make_data(plan):
    """Like Snakemake, run only the jobs whose outputs are missing."""
    if not all(output.exists() for output in plan.corpus.outputs):
        build_corpus(plan.corpus)
    if not plan.tokens.tokenizer.finished:
        token_jobs.prepare_tokenizer(plan)
    if not plan.tokens.compression.finished:
        token_jobs.measure_tokenizer(plan)
    for shards in plan.tokens.sources:
        for part in range(shards.parts):
            if not shards.markers[part].exists():
                token_jobs.shard_part(plan, shards.artifact.digest, part)
    if not plan.tokens.mixture.finished:
        token_jobs.mix_sources(plan)
    return plan


def pretend_training(plan, saved=(2, 4)):
    folder = plan.train.folder
    for step in saved:
        checkpoint = folder.checkpoint(step)
        (checkpoint / rank_file(0)).parent.mkdir(parents=True)
        save_file({"weight": np.full(50, step)}, checkpoint / rank_file(0))
        for path in (checkpoint / METRICS, folder.metrics):
            path.write_text("".join(f'{{"step": {n + 1}}}\n' for n in range(step)))
        files = {
            name: StoredFile(sha256=sha256_of_file(checkpoint / name))
            for name in (rank_file(0), METRICS)
        }
        counts = {"skipped": 0, "skipped_in_a_row": 0, "optimizer": {}}
        Index(run="run", step=step, layout="", files=files, **counts).write(checkpoint)
    folder.description.write_text("{}")
    plan.train.artifact.finish(steps=saved[-1])
    plan.export.path.mkdir()
    save_file({"weight": np.ones(50)}, plan.export.path / "model.safetensors")
    for name in ("config", "generation_config", "tokenizer", "tokenizer_config"):
        (plan.export.path / f"{name}.json").write_text("{}")
    plan.export.finish()
    return plan


def as_first_release():
    """Its records listed no files, and its runs named no plan."""
    for path in Path("store").glob("*/*"):
        if path.suffix in (".json", ".done") and b'"format_version"' in path.read_bytes():
            record = json.loads(path.read_bytes())
            record.pop("plan" if path.parent.name == "runs" else "folder_contents", None)
            path.write_text(json.dumps(record))


def truncate(path):
    os.truncate(path, path.stat().st_size // 2)


def flip_a_bit(path):
    content, written = bytearray(path.read_bytes()), path.stat().st_mtime_ns
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(written, written + 10**9))


def files_of(*folders):
    return {p: p.read_bytes() for f in folders for p in Path(f).rglob("*") if p.is_file()}
