"""Runs the real workflow in the current folder."""

import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq
import yaml

REPOSITORY = Path(__file__).parents[2]


def command(*arguments):
    return [sys.executable, "-m", "snakemake", "-s", str(REPOSITORY / "Snakefile"), *arguments]


def snakemake(*arguments, status=0):
    done = subprocess.run(
        command(*arguments), capture_output=True, text=True, start_new_session=True
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def configured(**config):
    """The arguments that select a config file with these keys."""
    Path("my.yaml").write_text(yaml.safe_dump({"name": "mine", **config}), encoding="utf-8")
    return "--configfile", "my.yaml"


def corpus(source="*", split="*"):
    files = sorted(Path("results/mine/corpus").glob(f"{source}/{split}-*.parquet"))
    return [row for file in files for row in pq.ParquetFile(file).read().to_pylist()]
