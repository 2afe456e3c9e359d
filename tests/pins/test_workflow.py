"""Every name, job, link and place of a config that switches everything on."""

import json
import re
from pathlib import Path

import pytest

from fugaku_llm.config.load import load_settings, merge
from fugaku_llm.dag.driver import Driver
from fugaku_llm.dag.job import DRIVER_VARIABLE
from fugaku_llm.dag.placement import Placement
from fugaku_llm.dag.plan import Plan
from fugaku_llm.dag.records import updated_record
from fugaku_llm.dag.results import refresh_results
from fugaku_llm.store.artifact import artifacts_in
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
RESULTS = ("tokenizer", "train", "model", "evaluation", "report")
TUNED = ("instruct/train", "instruct/model")


@pytest.fixture(autouse=True)
def _inputs(workdir, monkeypatch):
    monkeypatch.setenv(DRIVER_VARIABLE, "")
    for name, content in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(
            (content if isinstance(content, str) else json.dumps(content)).encode()
        )


def plan_of(name, **changes):
    return Plan.of(load_settings(overrides=merge(CONFIGS[name], changes)))


@pytest.mark.parametrize("name", CONFIGS)
def test_the_stored_plan_and_its_targets(name, pinned, workdir):
    plan = plan_of(name)
    file = plan.write()
    stored = json.loads(file.read_text().replace(str(workdir), "."))
    driver = Driver(CONFIGS[name], [], main=False, dry_run=True)
    results = RESULTS + TUNED * (name != "plain")
    pinned(
        f"plan-{name}",
        {
            "artifacts": [artifact.path.name for artifact in artifacts_in(stored)],
            **{f"plan.{part}": content for part, content in stored.items()},
            **{f"target.{t}": files for t, files in updated_record(plan, file).stages.items()},
            "manifest_of": {result: driver.manifest_of(result) for result in results},
        },
    )


@pytest.mark.parametrize("name", ["plain", "everything"])
def test_the_links_to_finished_results(name, pinned):
    plan = plan_of(name)
    for artifact in artifacts_in(plan.model_dump(mode="json")):
        artifact.path.mkdir(parents=True, exist_ok=True)
        for file in ("tokenizer.model", "table.csv", "train.bin", "train.idx", ".journal"):
            (artifact.path / file).touch()
        artifact.finish()
    for source in plan.corpus.sources:
        (source.artifact.path / "train-00000.parquet").touch()
    for output in plan.corpus.outputs:
        Path(output).touch()
    refresh_results(plan)
    links = sorted(path for path in Path("results").rglob("*") if path.is_symlink())
    pinned(f"links-{name}", {str(link): str(link.readlink()).lstrip("./") for link in links})


@pytest.mark.parametrize("name", ["plain", "from-folder"])
def test_each_jobs_inputs(name, pinned, workdir):
    Path("my.yaml").write_text(json.dumps(CONFIGS[name]))
    output = Project(workdir).snakemake("all", "gguf", "-n", "--quiet", "host", "--cores", "64")
    jobs = {}
    for rule, lines in re.findall(r"^(?:local)?rule (\w+):\n((?:    .*\n)+)", output, re.MULTILINE):
        fields = dict(line.strip().split(": ", 1) for line in lines.splitlines())
        inputs = set(filter(None, fields.get("input", "").split(", ")))
        job = f"{rule} {fields.get('output', '')}".strip()
        jobs[job] = [fields.get("log"), fields.get("threads"), *sorted(inputs)]
    pinned(f"jobs-{name}", dict(sorted(jobs.items())))


@pytest.mark.parametrize("profile", ["fugaku", "slurm"])
def test_each_rules_resources_and_launcher(profile, pinned):
    placement = Placement(profile, plan_of("from-folder", parallel={"pipeline": 2}))
    queued = [rule for rule, place in placement.places.items() if place.place != "login"]
    found = {}
    for rule in queued:
        resources, threads = placement.resources(rule, 48, "out/file")
        fixed = {key: value({}) if callable(value) else value for key, value in resources.items()}
        found[rule] = [dict(sorted(fixed.items())), threads, placement.prelude(rule)]
    pinned(f"places-{profile}", found)
