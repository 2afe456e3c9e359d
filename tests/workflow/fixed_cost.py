"""What a tiny run costs beyond its steps: `python -m tests.workflow.fixed_cost OLD [ROUNDS]`.

OLD is a checkout of another release, with its kernels built. The two take turns, each time in a
new folder, through bare `snakemake` and through `fugaku-llm run`.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from fugaku_llm.bundle import ROOT
from fugaku_llm.train.metrics import read_metrics
from tests.workflow.project import Project


def fixed_seconds(checkout, command):
    words = ["fugaku_llm", "run", "my.yaml"]
    if command == "snakemake":
        words = ["snakemake", "-s", checkout / "Snakefile", "--configfile", "my.yaml"]
    with TemporaryDirectory() as folder:
        project = Project.create(Path(folder))
        variables = os.environ | {"PYTHONPATH": str(checkout)}
        started = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", *words],
            cwd=folder,
            env=variables,
            check=True,
            capture_output=True,
        )
        seconds = time.perf_counter() - started
        steps = read_metrics(project.results / "train/metrics.jsonl")
    return seconds - sum(step["seconds"] for step in steps)


if __name__ == "__main__":
    rows = [
        (command, name, fixed_seconds(checkout, command))
        for _ in range(int(sys.argv[2]) if sys.argv[2:] else 3)
        for command in ("snakemake", "fugaku-llm run")
        for name, checkout in (("old", Path(sys.argv[1]).resolve()), ("new", ROOT))
    ]
    table = pd.DataFrame(rows, columns=["command", "release", "seconds"])
    table = table.pivot_table("seconds", "command", "release", aggfunc="median")
    print(table.assign(ratio=table.new / table.old).round(2).to_string())
