"""The modern recipe with every option, through to a tuned model, and then for longer."""

import json

import pandas as pd
import pytest

from tests.shards.tiny import prose
from tests.workflow.project import Project

pytestmark = pytest.mark.full


def test_every_option_at_once_and_then_more_steps(tmp_path):
    project = Project.create(tmp_path)
    (tmp_path / "book.txt").write_text("".join(prose("en", 600, seed=3)))
    (tmp_path / "dev.txt").write_text("".join(prose("ja", 5, seed=4)), encoding="utf-8")
    rows = ({"instruction": f"猫は{n}", "output": "犬"} for n in range(40))
    (tmp_path / "talk.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    keys = {
        "recipe": "modern",
        "sources": [
            {"name": "book", "path": "book.txt"},
            {"name": "ja", "path": "texts/ja", "valid": "dev.txt", "weight": 0},
        ],
        "model": {"context": 256},
        "parallel": {"zero": 2},
        "export": {"gguf": True},
        "evaluate": {"checkpoints": [5]},
        "instruct": {"sources": [{"name": "talk", "path": "talk.jsonl"}], "train": {"steps": 4}},
    }
    train = {"z_loss": 1e-4, "document_mask": True, "decay_weights": {"book": 1, "ja": 1}}
    project.configure(**keys, train=train | {"steps": 20})
    assert "also in training" in project.snakemake()
    before = pd.read_csv(project.results / "evaluation/heldout.csv").set_index(["task", "metric"])
    assert before.documents["heldout/ja", "loss"] == 1 < before.documents["heldout/book", "loss"]
    assert "Muon" in (project.results / "model/README.md").read_text()

    project.configure(**keys, train=train | {"steps": 40})
    output = project.snakemake()
    assert "Resuming from step 12" in output and "starts anew" not in output
    assert "prepare_tokenizer" not in project.last_jobs()
    after = pd.read_csv(project.results / "evaluation/heldout.csv")
    assert (after["value"].to_numpy() < before["value"].to_numpy()).all()
