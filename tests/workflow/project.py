"""A user's folder with a small config, driven through the real commands."""

import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import yaml

from fugaku_llm.bundle import SNAKEFILE
from fugaku_llm.config.load import merge
from fugaku_llm.train.metrics import read_metrics
from tests.shards.tiny import prose

CONFIG = {
    "name": "small",
    "sources": [
        {"name": "en", "path": "texts/en.jsonl", "weight": 0.7},
        {"name": "ja", "path": "texts/ja", "weight": 0.3},
    ],
    "corpus": {"heldout_share": 0.1},
    "tokenizer": {"vocab_size": 360},
    "model": {"layers": 2, "hidden": 32, "heads": 2, "context": 32, "dropout": 0.1},
    "train": {"steps": 120, "lr": 5e-3, "save_every": 10, "eval_every": 60},
    "evaluate": {"heldout_tokens": 600, "prompts": ["猫は", "<script>alert(1)</script>"]},
}


@dataclass(frozen=True)
class Project:
    folder: Path

    @classmethod
    def create(cls, folder):
        (folder / "texts/ja").mkdir(parents=True)
        rows = (json.dumps({"text": text}) + "\n" for text in prose("en", 120))
        (folder / "texts/en.jsonl").write_text("".join(rows))
        for number, text in enumerate(prose("ja", 60)):
            (folder / f"texts/ja/{number}.txt").write_text(text, encoding="cp932")
        project = cls(folder)
        project.configure()
        return project

    def configure(self, **changes):
        text = yaml.safe_dump(merge(CONFIG, changes), allow_unicode=True)
        (self.folder / "my.yaml").write_text(text, encoding="utf-8")

    @property
    def results(self):
        return self.folder / "results/small"

    def _snakemake(self, words):
        return ["snakemake", *words, "-s", str(SNAKEFILE), "--configfile", "my.yaml"]

    def _start(self, words):
        return subprocess.Popen(
            [sys.executable, "-m", *words],
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def python(self, *words, status=0):
        process = self._start(words)
        output = process.communicate()[0]
        assert process.returncode == status and ", in <module>" not in output, output
        return output

    def snakemake(self, *words, status=0):
        return self.python(*self._snakemake(words), status=status)

    def start_snakemake(self):
        return self._start(self._snakemake(()))

    def cli(self, *words, status=0):
        return self.python("fugaku_llm", *words, status=status)

    def last_jobs(self):
        """Those of the latest run, from Snakemake's log."""
        return jobs_in(max(self.folder.glob(".snakemake/log/*.log")).read_text())

    def jobs_run(self, *words):
        self.snakemake(*words)
        return self.last_jobs()

    def jobs_of_run(self, *words):
        """The same through `fugaku-llm run`."""
        self.cli("run", *words)
        return self.last_jobs()

    def losses(self):
        return [
            (row["step"], row["loss"]) for row in read_metrics(self.results / "train/metrics.jsonl")
        ]


def jobs_in(output):
    """Rule names and job counts, from Snakemake's table."""
    table = output.split("Job stats:")[1].split("total")[0]
    return {rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", table, re.MULTILINE)}
