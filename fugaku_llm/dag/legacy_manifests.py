"""The files that a stage holds, for records of the first release, which do not list them."""

import json
from pathlib import Path
from typing import Any

from fugaku_llm.shards.shard import Shard
from fugaku_llm.store import Artifact
from fugaku_llm.store.contents import Entry, files_in, looks_whole

_ALWAYS_THERE = {
    "compression": ["compression.csv"],
    "train": ["run.json", "metrics.jsonl"],
    "model": ["config.json", "generation_config.json", "tokenizer.json", "tokenizer_config.json"],
    "evaluation": ["scores.csv", "samples.json"],
    "report": ["report.html"],
}


def stage_files(artifact: Artifact, facts: dict[str, Any]) -> dict[Path, Entry]:
    folder, names = artifact.path, _ALWAYS_THERE.get(artifact.stage, [])
    if artifact.stage == "shards":
        return _shard_files(facts)
    if artifact.stage == "tokenizer" and not (folder / "tokenizer.json").exists():
        return {folder / "tokenizer.model": Entry(checksum=facts["checksum"])}
    if artifact.stage == "model":
        names = [*names, *_weight_files(folder)]
    if artifact.stage.startswith("mixture"):
        names = [f"counts-{number}.npy" for number in range(len(facts["sources"]))]
    return dict.fromkeys([*files_in(folder), *(folder / name for name in names)], Entry())


def _weight_files(folder: Path) -> set[str]:
    index = folder / "model.safetensors.index.json"
    if not looks_whole(index):
        return {index.name if any(folder.glob("model-*")) else "model.safetensors"}
    return {Path(name).name for name in json.loads(index.read_bytes())["weight_map"].values()}


def _shard_files(facts: dict[str, Any]) -> dict[Path, Entry]:
    shards = map(Shard.model_validate, [*facts["train"], *facts["valid"]])
    return {
        shard.file(suffix): Entry(size)
        for shard in shards
        for suffix, size in {**shard.sizes, ".npy": None}.items()
    }
