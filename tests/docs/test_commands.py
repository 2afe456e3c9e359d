"""Runs each quick command of the docs as it is written, in a small project.

The eight jobs have tests of their own.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from fugaku_llm.config.load import merge
from tests.docs.pages import JOBS, PAGES, commands
from tests.workflow.project import CONFIG, Project

pytestmark = [pytest.mark.full, pytest.mark.xdist_group("docs")]

NOT_QUICK = {
    r"bench |--bench": "a benchmark",
    r"drill": "takes minutes",
    r"^nohup|^mpiexec|--smoke": "needs a cluster",
}
SMALL = {
    "train": {"steps": 4},
    "parallel": {"data": 1},
    "corpus": {"heldout_by": "original"},
    "model": {"context": 256},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The files that the docs speak of."""
    project = Project.create(tmp_path_factory.mktemp("docs"))
    project.cli("init")
    rows = ({"instruction": f"猫は{n}", "output": "犬"} for n in range(40))
    (project.folder / "talk.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    instruct = {"sources": [{"name": "talk", "path": "talk.jsonl"}], "train": {"steps": 2}}
    project.configure(name="mine", instruct=instruct, **SMALL)
    base = merge(CONFIG, SMALL)
    site = {"group": "hp250000", "volumes": ["/vol0004"], "python": sys.executable}
    for name, config in {
        "site": {"site": site},
        "sources": base | {"name": "other"},
        "stages": {"stages": ["normalize"]},
        "tokenizer": {"tokenizer": {"vocab_size": 350}},
        "light": base | {"name": "light"},
        "strict": base | {"name": "strict", "stages": ["normalize", "dedup", "pii"]},
    }.items():
        (project.folder / f"{name}.yaml").write_text(yaml.safe_dump(config))
    return project.folder


def in_order():
    """A chat needs the tuned run as the only one, and a comparison needs the others."""
    others = commands([page for page in PAGES if page != JOBS])
    return sorted(others, key=lambda command: "compare" in command)


@pytest.mark.parametrize("command", in_order())
def test_a_quick_command_works(folder, command):
    for pattern, reason in NOT_QUICK.items():
        if re.search(pattern, command):
            pytest.skip(reason)
    if "compare" in command:
        command = f"fugaku-llm run light.yaml; fugaku-llm run strict.yaml; {command}"
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", command.replace("| less", "| cat")],
        cwd=folder,
        env=os.environ | {"PATH": path},
        input="富士山とは？\n",
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
