"""Tasks fetched from a stand-in for the Hub, and scored once it is gone."""

import json
import os
import re
import socket
import subprocess
import sys
from collections import Counter

import pytest

from fugaku_llm.corpus.stages.task_data import name_task_data, scored_examples
from tests.corpus.readers.test_tables import as_parquet
from tests.corpus.sources.server import serving
from tests.corpus.sources.test_huggingface import Hub
from tests.evaluate.jobs import plan_with, scores_with

pytest.importorskip("lm_eval")
pytestmark = pytest.mark.full

# `datasets` reads the Hub's address when imported. This process can reach nothing but loopback.
FETCHER = """
import json, sys
def only_loopback(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        raise OSError(f"tests stay on loopback, not {arguments[0]}")
sys.addaudithook(only_loopback)
from fugaku_llm.errors import UserError
from fugaku_llm.evaluate.benchmarks import fetch
from fugaku_llm.dag.plan import Plan
for benchmark in Plan.read(__import__("pathlib").Path(sys.argv[1])).scores.benchmarks.values():
    try:
        fetch.fetch_task(benchmark)
    except UserError as error:
        print(json.dumps([benchmark.name, str(error)]))
"""


def data_set(subsets):
    """A stand-in that serves these rows, by subset and split."""
    files, configs = {}, []
    for subset, splits in subsets.items():
        paths = {split: f"en/{subset}-{split}.parquet" for split in splits}
        files |= {paths[split]: as_parquet(rows) for split, rows in splits.items()}
        listed = [{"split": split, "path": path} for split, path in paths.items()]
        configs.append({"config_name": subset, "data_files": listed})
    hub = Hub()
    hub.commits["2" * 40] = files | {
        "README.md": f"---\nconfigs: {json.dumps(configs)}\n---\n".encode()
    }
    return hub


def science(*choice_counts):
    rows = [
        {"question": f"cat {n}", "answerKey": "A"}
        | {"choices": {"label": list("ABCD"[:n]), "text": ["dog", "old", "a", "the"][:n]}}
        for n in choice_counts
    ]
    return dict.fromkeys(("train", "validation", "test"), rows)


def the_hub():
    pair = {"sentence_good": "a cat", "sentence_bad": "cat a"}
    passage = {"context": "題 [SEP] 猫", "question": "何", "answers": {"text": ["猫"]}}
    myth = {"question": "q", "mc1_targets": {"choices": ["a", "b"], "labels": [1, 0]}}
    data_sets = {
        "allenai/ai2_arc": data_set({"ARC-Easy": science(2, 4), "ARC-Challenge": science(4, 4, 4)}),
        "truthfulqa/truthful_qa": data_set({"multiple_choice": {"validation": [myth] * 9}}),
        "nyu-mll/blimp": data_set({uid: {"train": [pair | {"UID": uid}] * 2} for uid in "ab"}),
        "sbintuitions/JSQuAD": data_set(
            {"default": {"train": [passage] * 3, "validation": [passage] * 2}}
        ),
    }

    def answer(request):
        name = next((name for name in data_sets if f"/{name}" in request.path), None)
        request.path = request.path.replace(name, "team/books") if name else request.path
        return data_sets.get(name, Hub())(request)

    return answer


def test_tasks_are_fetched_once_and_scored_offline(workdir, monkeypatch):
    served, refused = ["ai2_arc", "blimp", "jsquad"], ["gsm8k", "helaswag", "humaneval"]
    with serving(the_hub()) as address:
        environment = {
            "PYTHONPATH": os.pathsep.join(sys.path),
            "HOME": str(workdir / "home"),
            "HF_ENDPOINT": address,
            "HF_UPDATE_DOWNLOAD_COUNTS": "0",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_DISABLE_XET": "1",
        }
        plan = plan_with(tasks=[*served, *refused, {"name": "truthfulqa_mc1", "shots": 5}])
        command = [sys.executable, "-c", FETCHER, plan.write()]
        output = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout
    errors = dict(map(json.loads, re.findall(rb'^\[".*', output, re.MULTILINE)))
    assert "with no shots, whatever is asked" in errors.pop("truthfulqa_mc1")
    assert list(errors) == refused, errors
    assert "give the task a `path`" in errors["gsm8k"]
    assert "Did you mean 'hellaswag'" in errors["helaswag"]
    assert "trust_code: true" in errors["humaneval"]

    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: pytest.fail("used the network"))
    fetched = sorted(workdir.glob("store/task-*/**/*"))
    scores = scores_with(tasks=[{"name": "ai2_arc", "shots": 1}, *served[1:]]).loc["base"]
    assert sorted(workdir.glob("store/task-*/**/*")) == fetched
    asked = [row["question"] for row in scored_examples(name_task_data("ai2_arc").path)]
    assert Counter(asked) == {"cat 2": 2, "cat 4": 8}  # Of both subsets, without their `train`.
    found = scores.xs("accuracy", level="metric")[["baseline", "examples"]]
    assert {task: tuple(row) for task, row in found.iterrows()} == {
        "ai2_arc/arc_easy": (0.375, 2),
        "ai2_arc/arc_challenge": (0.25, 3),
        "blimp": (0.5, 4),
        "blimp/a": (0.5, 2),
        "blimp/b": (0.5, 2),
        "jsquad": (0, 2),
    }
